"""Learning without Forgetting (Li and Hoiem, 2017): on the new images, old heads should answer as they used to."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import NonNegative, Positive
from cltoolkit.trainers import Method, TrainingTask


@dataclass
class LwF(Method):
    strength: NonNegative = 1.0  # λ
    temperature: Positive = 2.0  # τ

    def setup(self) -> None:
        self.seen = 0  # tasks

    def before_task(self, task: TrainingTask) -> None:
        self._teacher = copy.deepcopy(self.network).eval()
        self.seen = task.index + 1

    def trainable(self, task: TrainingTask) -> list[Any]:
        return [*super().trainable(task), *self.network.heads[: task.index].parameters()]

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        heads, features = self.network.heads, self.network.features(images, task.index)
        loss = F.cross_entropy(heads[task.index](features), labels)
        if task.index == 0:
            return loss
        with torch.no_grad():
            old_features = self._teacher.features(images, task.index)
            targets = [head(old_features) for head in self._teacher.heads[: task.index]]
        return loss + sum(self.distillation(heads[old](features), target) for old, target in enumerate(targets))

    def distillation(self, student: Tensor, teacher: Tensor) -> Tensor:
        """λ · KL(teacher ‖ student) on one head's softened logits, as a mean over the batch."""
        student, teacher = ((logits / self.temperature).log_softmax(1) for logits in (student, teacher))
        return self.strength * F.kl_div(student, teacher, reduction="batchmean", log_target=True)

    def stored_scalars(self) -> int:
        """The teacher that the next task will need."""
        parts = (*self.network.body.parameters(), *self.network.heads[: self.seen].parameters())
        return sum(parameter.numel() for parameter in parts)
