"""Benchmarks from the user's own images: a folder, torch data sets, or arrays."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cltoolkit.checks import check_count, check_name
from cltoolkit.data import folders, items, pixels
from cltoolkit.data.benchmark import Benchmark
from cltoolkit.data.folders import some
from cltoolkit.data.labelled import Labelled, Normalisation, canonical, cut_task, hold_out

Tasks = int | Sequence[Sequence[str | int]]  # how many, or the classes of each
ImageSize = int | tuple[int, int]  # a square's side, or height and width

DEFAULT_SIZE = 32
TEST_SHARE = 0.2  # of each class, where no test images are given
MAX_SIDE = 1024
MAX_BYTES = 2 * 10**9  # of all images together, after resizing


def from_folder(
    path: str | os.PathLike[str], tasks: Tasks = 4, size: ImageSize | None = DEFAULT_SIZE, name: str | None = None
) -> Benchmark:
    """A benchmark from `path/CLASS/*`, or from `path/train/CLASS/*` and `path/test/CLASS/*`.

    `tasks` is a number, and the classes are shared out in alphabetical order; or it lists each task's classes.
    Images are cropped about their centre and scaled to `size`. With no test folder, a fifth of a class is held out.
    """
    root, shape = Path(path).expanduser(), _checked_size(DEFAULT_SIZE if size is None else size)
    listings = folders.list_classes(root)
    groups = _group_classes(list(listings[0]), tasks, {})
    used = [class_name for group in groups for class_name in group]
    _check_limits(sum(len(listing[class_name]) for listing in listings for class_name in used), (3, *shape), 1)
    splits = _grey_if_colourless(folders.read_classes(listings, used, shape))
    return _assemble(name or root.resolve().name, splits, used, groups, "a folder of images")


def from_datasets(
    train: Any,
    test: Any = None,
    tasks: Tasks = 4,
    size: ImageSize | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "own-datasets",
) -> Benchmark:
    """A benchmark from torch data sets of (image, label), each image a PIL image, a tensor or an array.

    Every item is read once, so leave random augmentation out. Images keep their size unless `size` is given.
    `class_names[label]` names a class; by default it is `train.classes`, if there is one.
    """
    if class_names is None:
        class_names = getattr(train, "classes", None)
    datasets = [train] if test is None else [train, test]
    return _from_items(datasets, tasks, size, class_names, name, "torch data sets")


def from_arrays(
    images: Any,
    labels: Any,
    test_images: Any = None,
    test_labels: Any = None,
    tasks: Tasks = 4,
    size: ImageSize | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "own-arrays",
) -> Benchmark:
    """A benchmark from arrays or tensors of shape (n, h, w), (n, c, h, w) or (n, h, w, c), and a label per image.

    Labels are whole numbers or strings. The other arguments are those of `from_datasets`.
    """
    if (test_images is None) != (test_labels is None):
        raise ValueError("Give both test_images and test_labels, or neither.")
    datasets = []
    for x, y in [(images, labels)] + ([] if test_images is None else [(test_images, test_labels)]):
        if len(x) != len(y):
            raise ValueError(f"There are {len(x)} images but {len(y)} labels. Give one label per image.")
        datasets.append(list(zip(x, y, strict=True)))
    return _from_items(datasets, tasks, size, class_names, name, "arrays")


def _from_items(
    datasets: list[Any], tasks: Tasks, size: ImageSize | None, names: Sequence[str] | None, name: str, source: str
) -> Benchmark:
    shape = None if size is None else _checked_size(size)
    original = items.first_image(datasets)
    first = items.as_planes(original, shape)
    _check_limits(sum(map(len, datasets)), first.shape, first.itemsize)

    stacks, labels = items.read_items(datasets, shape, first)
    if len(labels) == 2:
        folders.check_same_classes(labels[0], labels[1], "the training set", "the test set")

    classes = sorted(set(labels[0]), key=lambda label: (label if isinstance(label, int) else 0, folders.natural(label)))
    place = {label: index for index, label in enumerate(classes)}
    splits = [Labelled(x, np.array([place[label] for label in y])) for x, y in zip(stacks, labels, strict=True)]
    titles = _name_classes(classes, names)
    groups = _group_classes(titles, tasks, dict(zip(classes, titles, strict=True)))
    return _assemble(
        name, _grey_if_colourless(splits) if items.is_picture(original) else splits, titles, groups, source
    )


def _name_classes(classes: list[str | int], names: Sequence[str] | None) -> list[str]:
    if names is not None and (bad := [c for c in classes if isinstance(c, int) and not 0 <= c < len(names)]):
        raise ValueError(f"class_names has {len(names)} entries, and none for label {some(bad)}. Name every label.")
    titles = [str(names[label] if names is not None and isinstance(label, int) else label) for label in classes]
    if repeated := [title for title, count in Counter(titles).items() if count > 1]:
        raise ValueError(f"Several classes are called {some(repeated)}. Pass class_names that differ.")
    return titles


def _checked_size(size: ImageSize) -> pixels.Size:
    height, width = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    for side in (height, width):
        check_count("The image size, in pixels a side,", side, 1, MAX_SIDE)
    return int(height), int(width)


def _check_limits(count: int, shape: Sequence[int], bytes_per_value: int) -> None:
    needed = count * math.prod(shape) * bytes_per_value
    if needed > MAX_BYTES or max(shape[1:]) > MAX_SIDE:
        raise ValueError(
            f"{count:,} images of {shape[1]}×{shape[2]} pixels would take {needed / 1e9:.1f} GB. The limits are "
            f"{MAX_BYTES / 1e9:g} GB and {MAX_SIDE} pixels a side. Choose a smaller image size, or fewer images."
        )


def _group_classes(names: list[str], tasks: Tasks, titles: dict[str | int, str]) -> list[list[str]]:
    """The class names of each task. `titles` lets `tasks` give a class by its label."""
    if isinstance(tasks, str) or not isinstance(tasks, Sequence):
        check_count("tasks", tasks)
        count = int(tasks)
        if len(names) < 2 * count:
            fix = f"Ask for at most {len(names) // 2} task(s), or add classes." if len(names) > 1 else "Add classes."
            raise ValueError(
                f"Too few classes: {count} task(s) need {2 * count}, two each, but found {len(names)}: "
                f"{some(names)}. {fix}"
            )
        return [[names[index] for index in part] for part in np.array_split(np.arange(len(names)), count)]
    groups = [
        [titles.get(c, str(c)) for c in group] if isinstance(group, list | tuple | range) else [] for group in tasks
    ]
    if not groups or any(len(group) < 2 for group in groups):
        raise ValueError(
            f"tasks must be a number, or a list of two or more classes for each task, but it is {tasks!r}."
        )
    for name, uses in Counter(name for group in groups for name in group).items():
        check_name("class", name, names)
        if uses > 1:
            raise ValueError(f"Class {name!r} is listed {uses} times in tasks. A class belongs to one task.")
    return groups


def _grey_if_colourless(splits: list[Labelled]) -> list[Labelled]:
    if all((image == image[:1]).all() for split in splits for image in split.images):
        return [Labelled(split.images[:, :1], split.labels) for split in splits]
    return splits


def _normalisation(images: np.ndarray) -> Normalisation:
    """Each channel's mean and std, summed in chunks, since a float64 copy would be eight times the images' size."""
    chunks = np.array_split(images, min(len(images), 1 + images.size // 2**22))
    count = images.size // images.shape[1]
    mean = sum(chunk.sum((0, 2, 3), dtype=np.float64) for chunk in chunks) / count
    std = np.sqrt(sum(((chunk - mean[:, None, None]) ** 2).sum((0, 2, 3)) for chunk in chunks) / count)
    return mean.tolist(), np.where(std > 0, std, 1).tolist()


def _assemble(name: str, splits: list[Labelled], names: list[str], groups: list[list[str]], source: str) -> Benchmark:
    members = [[names.index(class_name) for class_name in group] for group in groups]
    if len(splits) == 2:
        train, test = map(canonical, splits)
    else:
        counts = np.bincount(splits[0].labels)
        if lone := [names[label] for labels in members for label in labels if counts[label] < 2]:
            raise ValueError(f"Class {some(lone)} has one image, but needs one to train on and one to test. Add more.")
        train, test = hold_out(splits[0], TEST_SHARE)
    splits.clear()  # frees the unsorted copy
    scale = _normalisation(train.images)
    tasks = [cut_task(f"task {t}", (train, test), labels, names, scale) for t, labels in enumerate(members, start=1)]
    return Benchmark(name, tasks, source)
