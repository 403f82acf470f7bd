"""The three `quick` benchmarks, cut from the bundled sample of Fashion-MNIST (see bundled/README.md)."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from importlib import resources
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import check_count
from cltoolkit.data.benchmark import Benchmark, Split, Task

CLASS_NAMES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
SOURCE = "bundled sample of Fashion-MNIST"
MEAN, STD = 73.0, 90.0  # of the full training set, on its 0..255 scale
TRAIN_IMAGES, TEST_IMAGES = 2000, 1000  # per task, in the rotated and the permuted benchmark


@cache
def fashion_sample() -> Task:
    """The whole sample as one ten-class task: 6,000 training and 2,000 test images of 28×28 pixels."""
    mean, std = (torch.full((1, 1, 1), value, dtype=torch.float32, device="cpu") for value in (MEAN, STD))
    with (resources.files("cltoolkit.data") / "bundled" / "fashion_sample.npz").open("rb") as file:
        arrays = {name: torch.from_numpy(array) for name, array in np.load(file).items()}
    train, test = (
        Split(arrays[f"{split}_images"][:, None], arrays[f"{split}_labels"].long(), mean, std)
        for split in ("train", "test")
    )
    return Task("Fashion-MNIST", CLASS_NAMES, train, test)


def rotated_fashion(length: int = 20) -> Benchmark:
    """Ten classes at 14×14, turned further in each task: 180° over the whole benchmark."""
    return Benchmark("rotated-fashion", _MadeOnDemand(partial(_rotated_task, length=length), length), SOURCE)


def permuted_fashion(length: int = 20) -> Benchmark:
    """Ten classes at 14×14, with the pixels shuffled in another fixed way in each task."""
    return Benchmark("permuted-fashion", _MadeOnDemand(_permuted_task, length), SOURCE)


def split_fashion() -> Benchmark:
    """Five tasks of two classes each, at 28×28."""
    sample = fashion_sample()

    def pair(split: Split, index: int) -> Split:
        chosen = split.subset(split.labels // 2 == index)
        return Split(chosen.images, chosen.labels % 2, chosen.mean, chosen.std)

    names = [CLASS_NAMES[start : start + 2] for start in range(0, 10, 2)]
    tasks = [Task(" or ".join(two), two, pair(sample.train, i), pair(sample.test, i)) for i, two in enumerate(names)]
    return Benchmark("split-fashion", tasks, SOURCE)


@lru_cache(maxsize=20)  # one benchmark's worth: turning a task's images takes as long as learning them
def _rotated_task(index: int, length: int) -> Task:
    degrees = 180 * index / length
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], dtype=torch.float64, device="cpu")
    with torch.device("cpu"):
        grid = F.affine_grid(turn, [1, 1, 28, 28], align_corners=False)

    def rotate(images: Tensor) -> Tensor:  # the images pose as channels of one picture, to share the grid
        return _halved(F.grid_sample(images.double().transpose(0, 1), grid, align_corners=False).transpose(0, 1))

    return _transformed_task(f"{degrees:g}°", index, rotate)


@lru_cache(maxsize=20)
def _permuted_task(index: int) -> Task:
    order = torch.from_numpy(np.random.RandomState(index).permutation(14 * 14))  # NumPy keeps this stream fixed
    return _transformed_task(
        f"shuffle {index + 1}", index, lambda images: _halved(images).flatten(1)[:, order].view(-1, 1, 14, 14)
    )


def _halved(images: Tensor) -> Tensor:
    # The offset keeps exact halves from rounding differently on different processors.
    return F.avg_pool2d(images.double(), 2).add_(1e-6).round_().to(torch.uint8)


def _transformed_task(name: str, index: int, transform: Callable[[Tensor], Tensor]) -> Task:
    def cut(split: Split, count: int) -> Split:
        start = index * count % len(split)  # neighbouring tasks see different garments
        chosen = split.subset(slice(start, start + count))
        return Split(transform(chosen.images), chosen.labels, chosen.mean, chosen.std)

    sample = fashion_sample()
    return Task(name, CLASS_NAMES, cut(sample.train, TRAIN_IMAGES), cut(sample.test, TEST_IMAGES))


class _MadeOnDemand(Sequence[Task]):
    """Tasks built when asked for, so that a long benchmark takes no more memory than a short one."""

    def __init__(self, make: Callable[[int], Task], length: int) -> None:
        check_count("length", length)
        self._make, self._indices = make, range(length)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._make(i) for i in self._indices[index]]
        return self._make(self._indices[index])
