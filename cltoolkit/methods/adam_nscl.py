"""Adam-NSCL (Wang, Li, Sun and Xu, 2021): what it adds to projecting Adam's update into a null space."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import NonNegative
from cltoolkit.methods.projection import Projection
from cltoolkit.trainers import TrainingTask


@dataclass
class AdamNSCL(Projection):
    """`lr` is the shared layers' rate from the second task on. `scale_step` divides it, so tune them together."""

    scale_step: bool = True  # divide the projector by its Frobenius norm, as the authors' code does
    first_lr: NonNegative = 1e-4  # the shared layers' rate on the first task
    head_lr: NonNegative = 1e-3
    norm_lr: NonNegative = 5e-4  # BatchNorm's scale and shift go on training,
    norm_penalty: NonNegative = 100.0  # held by an EWC penalty of this strength

    def setup(self) -> None:
        super().setup()
        if self.settings.optimizer != "adam":
            raise ValueError("Adam-NSCL needs optimizer='adam'. For projection under SGD, use 'gpm' or 'dualgpm'.")
        # Σ_j F_j (θ − θ_j)² is, but for a constant, one such term with the summed F and the F-weighted mean θ.
        self.fisher: Tensor | None = None
        self.anchor: Tensor | None = None

    def trainable(self, task: TrainingTask) -> list[Any]:
        network = self.network
        shared = [*network.shared_weights(), *([] if task.index else network.unprotectable)]
        return [
            {"params": shared, "lr": self.settings.lr if task.index else self.first_lr},
            {"params": network.norm_parameters(), "lr": self.norm_lr},
            {"params": list(network.heads[task.index].parameters()), "lr": self.head_lr, "weight_decay": 0.0},
        ]

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        return super().loss(images, labels, task) + self.norm_drift()

    def norm_drift(self) -> Tensor | float:
        """The EWC penalty on BatchNorm's scale and shift."""
        if self.fisher is None or self.anchor is None:
            return 0.0
        drift = torch.cat(list(self.network.norm_parameters())) - self.anchor
        return self.norm_penalty * (self.fisher * drift.square()).sum()

    def step_scale(self, name: str) -> float:
        free = self.memories[name].dim - self.memories[name].rank  # ‖UUᵀ‖ = √free
        return max(free, 1) ** -0.5 if self.scale_step else 1.0

    def after_task(self, task: TrainingTask) -> None:
        super().after_task(task)
        if not (parameters := self.network.norm_parameters()):
            return
        squares = []
        for images, _ in islice(task.batches(), -(-self.samples // self.settings.batch_size)):
            logits = self.network(images, task.index)
            gradients = torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), parameters)
            squares.append(len(images) * torch.cat(gradients).square())
        fisher, anchor = torch.stack(squares).mean(0), torch.cat(list(parameters)).detach()
        if self.fisher is not None and self.anchor is not None:
            total = self.fisher + fisher
            fisher, anchor = total, self.anchor.lerp(anchor, (fisher / total).nan_to_num(0.0))
        self.fisher, self.anchor = fisher, anchor

    def stored_scalars(self) -> int:
        return super().stored_scalars() + (0 if self.fisher is None else 2 * len(self.fisher))
