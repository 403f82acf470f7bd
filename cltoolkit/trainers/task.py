"""A task as a method meets it: on the run's device, with its validation images held out and no test images."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.data.benchmark import Batch, Split
from cltoolkit.devices import own_random_stream
from cltoolkit.settings import Settings

_SHIFT = 4  # pixels


@dataclass(frozen=True, eq=False)
class TrainingTask:
    index: int  # counted from 0
    train: Split
    validation: Split  # empty if there are too few images to hold any out
    settings: Settings

    @classmethod
    def cut(cls, images: Split, index: int, settings: Settings, seed: int, device: torch.device) -> "TrainingTask":
        with own_random_stream(torch.device("cpu"), seed, index, 0):
            order = torch.randperm(len(images), device="cpu")
        held_out = int(settings.validation * len(images))
        if held_out == 1:  # BatchNorm cannot normalise one image
            held_out = 0
        train, validation = images.subset(order[held_out:]), images.subset(order[:held_out])
        return cls(index, train.to(device), validation.to(device), settings)

    def batches(self) -> Iterator[Batch]:
        """One shuffled epoch of (images, labels)."""
        for images, labels in self.train.batches(self.settings.batch_size):
            yield self._augmented(images), labels

    def sample(self, count: int) -> Batch:
        """Up to `count` random training images, with their labels."""
        images, labels = self.train.sample(count)
        return self._augmented(images), labels

    def _augmented(self, images: Tensor) -> Tensor:
        if not self.settings.augment:
            return images
        (count, _, height, width), device = images.shape, images.device
        black = -self.train.mean / self.train.std
        padded = F.pad(images - black, (_SHIFT,) * 4) + black
        top, left = torch.randint(2 * _SHIFT + 1, (2, count, 1), device=device)
        rows, columns = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
        each = torch.arange(count, device=device)[:, None, None]
        shifted = padded[each, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
        return shifted.contiguous() if device.type == "mps" else shifted  # its BatchNorm fails with channels last
