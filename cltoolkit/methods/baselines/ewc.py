"""Elastic Weight Consolidation (Kirkpatrick et al., 2017), with one anchor and the mean Fisher of all tasks."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.methods.baselines.penalty import Penalty, mean_gradient_size
from cltoolkit.models import Network
from cltoolkit.trainers import TrainingTask


@dataclass
class EWC(Penalty):
    strength: float = 30.0
    # The Fisher is "expected" over the network's own prediction, or "empirical": at the true label alone.
    fisher: Literal["expected", "empirical"] = "expected"

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        return super().loss(images, labels, task) + self.strength / 2 * self.stretch(self.importance, self.anchor)

    def after_task(self, task: TrainingTask) -> None:
        for mean, newest in zip(self.importance, self.fisher_of(self.network, task), strict=True):
            mean.lerp_(newest, 1 / (task.index + 1))
        super().after_task(task)

    def fisher_of(self, network: Network, task: TrainingTask) -> list[Tensor]:
        """F = the mean over images of Σ_c p_c (∇ log p_c)²."""
        images, labels = task.sample(self.importance_samples)
        return mean_gradient_size(network, images, labels, task.index, _SCORES[self.fisher], torch.square)


def _every_class(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return (logits.softmax(1).sqrt().detach() * logits.log_softmax(1)).unbind(1)  # √p, since it will be squared


def _true_class(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    return (F.cross_entropy(logits, labels, reduction="none"),)


_SCORES = {"expected": _every_class, "empirical": _true_class}
