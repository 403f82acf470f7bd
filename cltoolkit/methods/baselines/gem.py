"""Gradient Episodic Memory (Lopez-Paz and Ranzato, 2017) and its averaged form (Chaudhry et al., 2019).

A few stored images of each task correct the gradient, and are not in the loss.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import NonNegative, Several
from cltoolkit.methods.baselines.clipping import trained_by
from cltoolkit.methods.baselines.replay import Replay
from cltoolkit.trainers import TrainingTask

_MAX_SWEEPS = 500


@dataclass
class Episodic(Replay):
    def setup(self) -> None:
        super().setup()
        tasks = len(self.network.heads)
        if self.buffer_size < 2 * tasks:
            raise ValueError(f"Each of the {tasks} tasks needs two stored images. Raise buffer_size to {2 * tasks}.")
        self.kept: list[int] = []  # how many images each old task has in the buffer

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        """What to step by, in place of the batch's flat gradient."""
        raise NotImplementedError

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.kept:
            parameters = trained_by(optimizer)
            gradient = self.corrected(_flat([each.grad for each in parameters], parameters), parameters)
            for parameter, part in zip(parameters, gradient.split([each.numel() for each in parameters]), strict=True):
                parameter.grad = part.view_as(parameter)
        super().step(optimizer)

    def after_task(self, task: TrainingTask) -> None:
        images, labels = task.train.sample(self.buffer_size // len(self.network.heads))
        self.buffer.append(images, labels, task.index)
        self.kept.append(len(images))


def flat_gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    """One vector over the body and all heads. It leaves the parameters' own `grad` alone."""
    return _flat(torch.autograd.grad(loss, parameters, allow_unused=True), parameters)


def _flat(gradients: Iterable[Tensor | None], parameters: list[Tensor]) -> Tensor:
    pairs = zip(gradients, parameters, strict=True)
    return torch.cat([(torch.zeros_like(each) if part is None else part).flatten() for part, each in pairs])


@dataclass
class GEM(Episodic):
    """No step may raise the loss on any task's stored images."""

    reference_batch: Several | None = None  # images behind each old task's gradient; None for all that it has
    margin: NonNegative = 0.5  # γ: in a conflict, at least this much of each old task's gradient is added
    ridge: NonNegative = 1e-3  # keeps the dual problem well posed when two tasks' gradients are parallel

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        memories = zip(*(column.split(self.kept) for column in self.buffer.columns[:2]), strict=True)
        old = []
        for task, (images, labels) in enumerate(memories):
            chosen = torch.randperm(len(images), device="cpu")[: self.reference_batch].to(images.device)
            old.append(flat_gradient(F.cross_entropy(self.network(images[chosen], task), labels[chosen]), parameters))
        return nearest_harmless(gradient, torch.stack(old), self.margin, self.ridge)


def nearest_harmless(gradient: Tensor, old: Tensor, margin: float = 0.0, ridge: float = 0.0) -> Tensor:
    """The vector nearest to g with Rg ≥ 0, where R is `old`: (tasks, parameters). It is g + Rᵀv, for some v ≥ γ."""
    slope = subspace.widen(old @ gradient).numpy()
    if not (slope < 0).any():
        return gradient
    curvature = subspace.widen(old @ old.T).numpy() + ridge * np.eye(len(old))
    # Minimise ½ vᵀ(RRᵀ + ridge)v + (Rg)ᵀv one unknown at a time. With one unknown a task, no solver is needed.
    v = np.full(len(old), float(margin))
    for _ in range(_MAX_SWEEPS):
        before = v.copy()
        for i in np.flatnonzero(curvature.diagonal() > 0):
            v[i] = max(margin, v[i] - (curvature[i] @ v + slope[i]) / curvature[i, i])
        if np.abs(v - before).max() <= 1e-10 * v.max():
            break
    return gradient + torch.from_numpy(v).to(old.dtype).to(old.device) @ old


@dataclass
class AGEM(Episodic):
    """One constraint, from a random batch of all the stored images."""

    clip: float = 0.0
    reference_batch: Several = 256

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        images, labels, origins = self.buffer.draw(self.reference_batch)
        loss = F.cross_entropy(self.network(images, len(self.kept), origins), labels)
        return without_conflict(gradient, flat_gradient(loss, parameters))


def without_conflict(gradient: Tensor, reference: Tensor) -> Tensor:
    """g − (gᵀr / rᵀr) r if gᵀr < 0, and otherwise g."""
    return gradient - (gradient @ reference).clamp_max(0) / (reference @ reference).clamp_min(1e-30) * reference
