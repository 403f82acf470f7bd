"""Adaptive Group Sparsity (Jung et al., 2020): hold whole nodes that old tasks use, and keep the others for later."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cltoolkit.checks import NonNegative, PositiveShare, Share
from cltoolkit.methods.baselines.nodes import Nodes, measure_activity, restart_if_harmless
from cltoolkit.trainers import Method, Step, TrainingTask


def shrink(rows: Tensor, amount: Tensor) -> Tensor:
    """Shorten each row by its `amount`, but not past zero: the proximal step of a penalty on its length."""
    lengths = rows.norm(dim=1)
    return rows * ((lengths - amount).clamp_min(0) / lengths.clamp_min(1e-30))[:, None]


@dataclass
class AGSCL(Method):
    strength: NonNegative = 1.0  # λ, on the drift of important nodes
    sparsity: NonNegative = 0.5  # μ, on the size of free nodes
    fading: PositiveShare = 0.9  # η: what is left of a node's importance a task later
    revival: Share = 0.3  # ρ: the share of free nodes that start afresh after a task

    def setup(self) -> None:
        self._layers = Nodes.of(self.network)
        weights = self.network.shared_weights()
        self.importance = [weight.new_zeros(len(weight)) for weight in weights]  # Ω; a node is free while it is 0
        self.heard = [weight.new_zeros(weight.shape[1], dtype=torch.bool) for weight in weights]  # inputs ever non-zero

    @torch.no_grad()
    def before_task(self, task: TrainingTask) -> None:
        self._anchor = [nodes.read() for nodes in self._layers]  # w*
        self._allowed = [
            (omega == 0)[:, None] | heard for omega, heard in zip(self.importance, self.heard, strict=True)
        ]

    def trainable(self, task: TrainingTask) -> list[Any]:
        return [*super().trainable(task), *(self.network.norm_parameters() if task.index else [])]

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.step()
        for nodes, allowed in zip(self._layers, self._allowed, strict=True):
            nodes.keep_only(allowed)  # nothing may lead from a free node into an important one

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        yield from super().epoch_batches(task, epoch, optimizer)
        self.proximal_step(optimizer.param_groups[0]["lr"])

    @torch.no_grad()
    def proximal_step(self, lr: float) -> None:
        for nodes, omega, anchor in zip(self._layers, self.importance, self._anchor, strict=True):
            centre = anchor * (omega > 0)[:, None]  # free nodes shrink to zero, and important ones to where they were
            amount = lr * torch.where(omega > 0, self.strength * omega, self.sparsity)
            nodes.write(centre + shrink(nodes.read() - centre, amount))

    @torch.no_grad()
    def after_task(self, task: TrainingTask) -> None:
        activity, heard, heard_by_head = measure_activity(self.network, self._layers, task)
        self.importance = [self.fading * old + new for old, new in zip(self.importance, activity, strict=True)]
        self.heard = [old | new for old, new in zip(self.heard, heard, strict=True)]
        self.network.heads[task.index].get_parameter("weight").mul_(heard_by_head)
        for nodes, inputs in zip(self._layers, self.heard, strict=True):
            nodes.keep_only(inputs[None])
        for nodes, omega in zip(self._layers, self.importance, strict=True):
            chosen = (omega == 0) & (torch.rand(len(omega), device="cpu") < self.revival).to(omega.device)
            if chosen.any():
                restart_if_harmless(self.network, nodes, chosen, task)
        self.record(free_nodes=[int((omega == 0).sum()) for omega in self.importance])

    def stored_scalars(self) -> int:
        return sum(
            nodes.read().numel() + len(omega) for nodes, omega in zip(self._layers, self.importance, strict=True)
        )
