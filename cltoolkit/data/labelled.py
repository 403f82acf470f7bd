"""Labelled images as plain arrays, and how they are cut into tasks."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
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


def pixel_hashes(images: np.ndarray) -> np.ndarray:
    return np.array([hashlib.sha256(image.tobytes()).digest() for image in images], dtype="S32")


def canonical(data: Labelled) -> Labelled:
    """Rows sorted by a hash of their pixels: one order whatever the source's, with the classes well mixed."""
    return data.subset(np.lexsort((data.labels, pixel_hashes(data.images))))


def hold_out(data: Labelled, share: float, spread_copies: bool = False) -> Pair:
    """Set aside `share` of each class (at least one image) for testing. Pixels decide which, not names or order.

    Copies of a picture stay on one side. Equal rows of a table are separate cases, so `spread_copies` parts them.
    """
    data = canonical(data)
    hashes, seen = pixel_hashes(data.images), Counter[bytes]()
    for row, digest in enumerate(hashes.tolist() if spread_copies else ()):
        if seen[digest]:
            hashes[row] = hashlib.sha256(digest + b"%d" % seen[digest]).digest()
        seen[digest] += 1
    order, sizes = np.lexsort((hashes, data.labels)), np.bincount(data.labels)
    place_in_class = order.argsort() - (sizes.cumsum() - sizes)[data.labels]
    is_test = place_in_class < np.maximum(1, np.rint(share * sizes))[data.labels]
    return data.subset(~is_test), data.subset(is_test)


def few(train: Labelled, test: Labelled, per_class: tuple[int, int]) -> Pair:
    """Up to so many training and test images of each class, all different. The two sides may be one pool.

    Of rows in canonical order, the test side takes the first, as `hold_out` does, and the training side the last.
    """
    used: set[bytes] = set()

    def pick(data: Labelled, count: int, step: int) -> Labelled:
        hashes, room = pixel_hashes(data.images), dict.fromkeys(data.labels.tolist(), count)
        chosen = []
        for row in range(len(hashes))[::step]:
            if room[data.labels[row]] and hashes[row] not in used:
                used.add(hashes[row])
                room[data.labels[row]] -= 1
                chosen.append((room[data.labels[row]], row))
        # The classes take turns, since BatchNorm may normalise a test batch by its own statistics.
        return data.subset(np.array([row for _, row in sorted(chosen)], dtype=np.int64))

    test = pick(test, per_class[1], 1)
    return pick(train, per_class[0], -1), test


def normalisation(images: np.ndarray) -> Normalisation:
    """Each channel's mean and std, summed in chunks, since a float64 copy would be eight times the images' size."""
    chunks = np.array_split(images, min(len(images), 1 + images.size // 2**22))
    count = images.size // images.shape[1]
    mean = sum(chunk.sum((0, 2, 3), dtype=np.float64) for chunk in chunks) / count
    std = np.sqrt(sum(((chunk - mean[:, None, None]) ** 2).sum((0, 2, 3)) for chunk in chunks) / count)
    return mean.tolist(), np.where(std > 0, std, 1).tolist()


def cut_tasks(
    pair: Pair, groups: Mapping[str, Sequence[int]], names: Sequence[str], scale: Normalisation
) -> list[Task]:
    """For each group of labels, the task that tells them apart. `names` has an entry for each label of the data."""
    mean, std = (torch.tensor(values, dtype=torch.float32, device="cpu").view(-1, 1, 1) for values in scale)
    task_of, local = np.full((2, len(names)), len(groups), dtype=np.int64)  # an unused class comes after all tasks
    for number, labels in enumerate(groups.values()):
        task_of[list(labels)], local[list(labels)] = number, range(len(labels))

    def splits(data: Labelled) -> list[Split]:
        ends = np.bincount(task_of[data.labels], minlength=len(groups) + 1).cumsum()
        parts = map(data.subset, np.split(task_of[data.labels].argsort(kind="stable"), ends)[: len(groups)])
        return [Split(torch.from_numpy(x), torch.from_numpy(local[y]), mean, std) for x, y in parts]

    sides = zip(groups.items(), *map(splits, pair), strict=True)
    return [Task(name, tuple(names[label] for label in labels), train, test) for (name, labels), train, test in sides]
