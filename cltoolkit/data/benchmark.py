"""What a benchmark is: a sequence of tasks, each with its own classes and a training and a test split."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Batch = tuple[Tensor, Tensor]  # normalised float images (n, channels, height, width), and labels (n,)
Label = str | int | float  # as the user gave it; True and False count as numbers
_VALUES_AT_ONCE = 2**17  # small batches are normalised several at a time, which saves more calls than arithmetic


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images, kept compact and normalised one batch at a time."""

    images: Tensor  # (n, channels, height, width), usually uint8; or feature vectors, (n, d)
    labels: Tensor  # (n,) int64, counted from 0 within the task
    mean: Tensor  # (channels, 1, 1) or (d,), float32, in the units of `images`
    std: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def to(self, device: torch.device) -> "Split":
        return Split(*(tensor.to(device) for tensor in (self.images, self.labels, self.mean, self.std)))

    def subset(self, index: Tensor | slice) -> "Split":
        return replace(self, images=self.images[index], labels=self.labels[index])

    def take(self, index: Tensor | slice = slice(None)) -> Batch:
        """The chosen images (all, by default), ready for a network."""
        return (self.images[index] - self.mean).div_(self.std), self.labels[index]

    def sample(self, count: int) -> Batch:
        """Up to `count` different images, drawn at random."""
        return self.take(self._shuffled()[:count])

    def batches(self, size: int, shuffle: bool = True) -> Iterator[Batch]:
        """One pass. A last batch of one joins the batch before it, since BatchNorm cannot normalise it alone."""
        order = self._shuffled() if shuffle else None
        at_once = size * max(1, _VALUES_AT_ONCE // (size * math.prod(self.images.shape[1:])))
        for start, stop in _stretches(len(self), at_once, size > 1):
            images, labels = self.take(slice(start, stop) if order is None else order[start:stop])
            for first, last in _stretches(stop - start, size, size > 1):
                yield images[first:last], labels[first:last]

    def _shuffled(self) -> Tensor:
        # Drawn on the CPU, so that one seed gives one order on every device.
        return torch.randperm(len(self), device="cpu").to(self.labels.device)


def _stretches(length: int, size: int, without_single: bool) -> Iterator[tuple[int, int]]:
    starts = [start for start in range(0, length, size) if not (without_single and 0 < start == length - 1)]
    return pairwise([*starts, length])


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    class_names: tuple[str, ...]
    train: Split
    test: Split
    labels: tuple[Label, ...] = ()  # each class's label in the user's data, where that is not its name

    @property
    def own_labels(self) -> tuple[Label, ...]:
        return self.labels or tuple(map(str, self.class_names))


@dataclass(frozen=True)
class Reading:
    """How the user's inputs became a benchmark's, so that a trained model reads later ones alike."""

    resizes: bool = True
    channels: str | None = None  # "first" or "last", if the user said
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)  # black and white of deep images
    columns: tuple[str, ...] = ()  # of a table of features
    offsets: tuple[float, ...] = ()  # taken off its columns before they became float32, if any needed that


class Outline(NamedTuple):
    """What a network needs to know of its benchmark. It holds no image, and a checkpoint stores it."""

    shape: tuple[int, ...]
    bytes: bool  # whether the inputs are uint8
    range: tuple[float, float]  # of the first task's training inputs
    reading: dict[str, Any]  # the fields of a `Reading`
    tasks: list[tuple[str, tuple[Label, ...], Tensor, Tensor]]  # each one's name, labels, mean and std

    @property
    def class_counts(self) -> tuple[int, ...]:
        return tuple(len(labels) for _, labels, _, _ in self.tasks)

    def probe(self) -> Tensor:
        """A fixed batch of noise that a network can take for inputs: within their range, if they are not normalised."""
        (_, _, mean, std), random, shape = self.tasks[0], np.random.RandomState(0), (11, *self.shape)
        as_given = not mean.any() and bool((std == 1).all())
        return torch.from_numpy(random.uniform(*self.range, shape) if as_given else random.randn(*shape)).float()


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Tasks in the order they are learned. All images have one shape, and all tensors are on the CPU."""

    name: str
    tasks: Sequence[Task]
    source: str = ""  # where the images came from, for the record of a run; never a path
    reading: Reading = field(default_factory=Reading)
    variant: str = ""  # whatever else changes a result, beside the inputs and their places in each task

    def __len__(self) -> int:
        return len(self.tasks)

    def __repr__(self) -> str:
        return f"Benchmark({self.name!r}: {len(self)} tasks, {self.input_kind} of shape {self.input_shape})"

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        """(channels, height, width), or (d,) for feature vectors."""
        return tuple(self.tasks[0].train.images.shape[1:])

    @property
    def input_kind(self) -> str:
        return "vectors" if len(self.input_shape) == 1 else "images"

    @cached_property
    def class_counts(self) -> tuple[int, ...]:
        return tuple(len(task.class_names) for task in self.tasks)

    @cached_property
    def outline(self) -> Outline:
        inputs = self.tasks[0].train.images
        extremes = float(inputs.min()), float(inputs.max())
        tasks = [(task.name, task.own_labels, task.train.mean, task.train.std) for task in self.tasks]
        return Outline(self.input_shape, inputs.dtype == torch.uint8, extremes, asdict(self.reading), tasks)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every image and label, in order."""
        digest = hashlib.sha256(self.variant.encode())
        for task in self.tasks:
            for split in (task.train, task.test):
                digest.update(split.images.contiguous().numpy().data)
                digest.update(split.labels.contiguous().numpy().data)
        return digest.hexdigest()[:16]
