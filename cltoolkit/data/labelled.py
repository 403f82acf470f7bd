"""Labelled images as plain arrays, and how they are cut into tasks."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from cltoolkit.data.benchmark import Split, Task

Normalisation = tuple[Sequence[float], Sequence[float]]  # each channel's mean and std, in the images' units


class Labelled(NamedTuple):
    images: np.ndarray  # (n, channels, height, width)
    labels: np.ndarray  # (n,) int64

    def subset(self, index: np.ndarray) -> "Labelled":
        return Labelled(np.ascontiguousarray(self.images[index]), self.labels[index])


Pair = tuple[Labelled, Labelled]  # training images, test images


def canonical(data: Labelled) -> Labelled:
    """Rows sorted by a hash of their pixels: one order whatever the source's, with the classes well mixed."""
    hashes = [hashlib.sha256(image.tobytes()).digest() for image in data.images]
    return data.subset(np.lexsort((data.labels, np.array(hashes, dtype="S32"))))


def hold_out(data: Labelled, share: float) -> Pair:
    """Set aside `share` of each class (at least one image) for testing. Pixels decide which, not names or order."""
    data = canonical(data)
    is_test = np.zeros(len(data.labels), dtype=bool)
    for label in np.unique(data.labels):
        rows = np.flatnonzero(data.labels == label)
        is_test[rows[: max(1, round(share * len(rows)))]] = True
    return data.subset(~is_test), data.subset(is_test)


def cut_task(name: str, pair: Pair, labels: Sequence[int], names: Sequence[str], scale: Normalisation) -> Task:
    """The task that tells these `labels` apart. `names` has one entry for each label of the whole data set."""
    mean, std = (torch.tensor(values, dtype=torch.float32, device="cpu").view(-1, 1, 1) for values in scale)
    local = np.full(len(names), -1, dtype=np.int64)
    local[list(labels)] = range(len(labels))
    chosen = (data.subset(local[data.labels] >= 0) for data in pair)
    train, test = (Split(torch.from_numpy(x), torch.from_numpy(local[y]), mean, std) for x, y in chosen)
    return Task(name, tuple(names[label] for label in labels), train, test)
