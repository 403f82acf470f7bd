"""Experience replay with a reservoir (ER-Res; Chaudhry et al., 2019): every batch is half old images."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.methods.baselines.replay import Replay
from cltoolkit.trainers import Step, TrainingTask


@dataclass
class ER(Replay):
    clip: float = 0.0

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        for images, labels in task.batches():
            yield images, labels, task
            if epoch == 1:  # so that each image is offered once
                self.buffer.offer(images, labels, task.index)

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        images, labels, origins = self.joined(images, labels, task.index)
        return F.cross_entropy(self.network(images, task.index, origins), labels)

    def joined(self, images: Tensor, labels: Tensor, task: int) -> list[Tensor]:
        """The batch and as many stored images again, with their labels and tasks."""
        new = [images, labels, torch.full_like(labels, task)]
        if not len(self.buffer):
            return new
        return [torch.cat(pair) for pair in zip(new, self.buffer.draw(len(images)), strict=True)]
