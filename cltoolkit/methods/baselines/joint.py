"""Joint training: all tasks at once. It is no continual learner, but what one would hope to match."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

import torch

from cltoolkit.trainers import Method, Step, TrainingTask, fit


class Joint(Method):
    """All the training happens in the first task's turn. Later turns only test, so BWT means nothing here."""

    def setup(self) -> None:
        self.images = self.scalars = 0

    def learn(self, task: TrainingTask) -> None:
        if task.index > 0:
            return
        self._tasks = [self.task_at(index) for index in range(self.settings.tasks or len(self.network.heads))]
        fit(self, task)
        self.images = sum(len(each.train) for each in self._tasks)
        self.scalars = self.images * (task.train.images[0].numel() + 2)  # pixels, label and task

    def trainable(self, task: TrainingTask) -> list[Any]:
        return list(self.network.parameters())

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        """Every task's batches, shuffled together. A batch holds one task, as it will at test time."""
        streams = [each.batches() for each in self._tasks]
        counts = [-(-len(each.train) // self.settings.batch_size) for each in self._tasks]
        turns = [index for index, count in enumerate(counts) for _ in range(count)]
        for turn in torch.randperm(len(turns), device="cpu").tolist():
            if batch := next(streams[turns[turn]], None):  # a last batch of one image has joined the one before
                yield *batch, self._tasks[turns[turn]]

    def watched_loss(self, task: TrainingTask) -> float:
        return fmean(Method.watched_loss(self, each) for each in self._tasks if len(each.validation))

    def stored_scalars(self) -> int:
        return self.scalars

    def stored_image_count(self) -> int:
        return self.images
