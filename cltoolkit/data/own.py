"""Benchmarks from the user's own data. An entry point only lists each side's (input, label) for `_build`."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cltoolkit.checks import check_count, check_flag, check_name
from cltoolkit.data import labels as classes
from cltoolkit.data import layout, repeats, scales, tables
from cltoolkit.data.benchmark import Benchmark, Label, Reading, Split, Task
from cltoolkit.data.inputs import Decoder, File, Side, Size, guess_channels, naming, read_sides
from cltoolkit.data.labelled import Labelled, Normalisation, Pair, canonical, cut_tasks, hold_out, normalisation
from cltoolkit.data.labels import Groups, some

Tasks = int | Iterable[Iterable[Label]] | Mapping[Any, Any]  # how many, or the classes of each
ClassNames = Iterable[str] | Mapping[Any, Any]
ImageSize = int | tuple[int, int]  # a square's side, or height and width

DEFAULT_SIZE = 32  # for files
TEST_SHARE = 0.2  # of each class, where no test images are given
MAX_SIDE = 1024
MAX_BYTES = 2 * 10**9  # of all images together, after resizing
_FORM = "Each task is a pair (train, test), and each of those a torch data set or a pair (inputs, labels)."


def from_folder(
    path: str | os.PathLike[str],
    tasks: Tasks = 4,
    size: ImageSize | None = DEFAULT_SIZE,
    name: str | None = None,
    test: str | os.PathLike[str] | None = None,
) -> Benchmark:
    """A benchmark from `path/CLASS/*`, or from splits such as `path/train/CLASS/*` and `path/test/CLASS/*`.

    `tasks` is a number, and the classes are shared out in alphabetical order; or it lists each task's classes.
    Images are cropped about their centre and scaled to `size`. With no test folder, a fifth of a class is held out.
    If `test` names the test folder, `path` is the training folder.
    """
    root = Path(path).expanduser()
    listings = layout.list_classes(root, None if test is None else Path(test).expanduser())
    groups = classes.group_classes({title: title for title in listings[0]}, listings[-1], tasks)
    used = [title for group in groups.values() for title in group]
    sides = [[(file, title) for title in used for file in listing[title]] for listing in listings]
    return _build(name or root.resolve().name, "a folder of images", {"": sides}, groups, size)


def from_datasets(
    train: Any,
    test: Any = None,
    tasks: Tasks = 4,
    size: ImageSize | None = None,
    class_names: ClassNames | None = None,
    name: str = "own-datasets",
    channels: str | None = None,
) -> Benchmark:
    """A benchmark from torch data sets of (image, label), each image a PIL image, a tensor or an array.

    The images are stored as first read, so leave random augmentation out. They keep their size unless `size` is given.
    `class_names[label]` names a class. Data sets that name their own classes are matched by those names.
    `channels` is "first" or "last", for arrays whose shape leaves it open.
    """
    sides = [train] if test is None else [train, test]
    return _build(name, "torch data sets", {"": sides}, tasks, size, class_names, channels)


def from_arrays(
    images: Any,
    labels: Any,
    test_images: Any = None,
    test_labels: Any = None,
    tasks: Tasks = 4,
    size: ImageSize | None = None,
    class_names: ClassNames | None = None,
    name: str = "own-arrays",
    channels: str | None = None,
) -> Benchmark:
    """A benchmark from arrays or tensors of shape (n, h, w), (n, c, h, w) or (n, h, w, c), and a label per image.

    Feature vectors are (n, d): an array, a table or a sparse matrix. Labels are whole numbers or strings. The other
    arguments are those of `from_datasets`.
    """
    if (test_images is None) != (test_labels is None):
        raise ValueError("Give both test_images and test_labels, or neither.")
    columns = tables.columns_of(images)
    sides = [_Paired(x, y, columns) for x, y in ((images, labels), (test_images, test_labels)) if x is not None]
    return _build(name, "arrays", {"": sides}, tasks, size, class_names, channels, columns)


def from_tasks(
    tasks: Iterable[Any] | Mapping[str, Any],
    size: ImageSize | None = None,
    class_names: ClassNames | None = None,
    name: str = "own-tasks",
    channels: str | None = None,
    normalise: bool = True,
) -> Benchmark:
    """A benchmark from a pair (train, test) for each task, in this order. A dict also names the tasks.

    Each side is a torch data set or a pair (inputs, labels), of images or feature vectors. With None as test, a fifth
    of each class is held out. Equal labels in two tasks mean one class. `normalise=False` leaves the values as they
    are, as for a pretrained network. The other arguments are those of `from_datasets`.
    """
    check_flag("normalise", normalise)
    given = dict(tasks) if isinstance(tasks, Mapping) else {f"task {n}": task for n, task in enumerate(tasks, 1)}
    if not given:
        raise ValueError(f"There are no tasks. {_FORM}")
    parts = {}
    columns: tuple[str, ...] = ()
    for title, task in given.items():
        with naming(str(title)):
            if not isinstance(task, tuple | list) or len(task) != 2:
                raise ValueError(_FORM)
            columns = columns or (tables.columns_of(task[0][0]) if _is_arrays(task[0]) else ())
            parts[str(title)] = [_as_dataset(side, columns) for side in (task if task[1] is not None else task[:1])]
    source = "arrays" if isinstance(next(iter(parts.values()))[0], _Paired) else "torch data sets"
    made = _build(name, source, parts, None, size, class_names, channels, columns, normalise)

    called = {pair for task in made.tasks for pair in zip(task.labels, task.class_names, strict=True)}
    named = {(label, title) for label, title in called if title not in (str(label), str(classes.code(label)))}
    if len(named) > len(dict(named)):  # each task numbers its classes from 0, as ImageFolder does: only names tell
        made = replace(made, tasks=[replace(task, labels=()) for task in made.tasks])
    classes.check_spellings(label for task in made.tasks for label in task.own_labels)
    codes = (tuple(map(classes.code, task.own_labels)) for task in made.tasks)
    return replace(made, variant=repr([normalise, *codes]))


class _Paired:
    """Inputs and labels as a data set. They pair by position, whatever a pandas index says, and dicts by their keys."""

    def __init__(self, inputs: Any, labels: Any, columns: Sequence[str]) -> None:
        inputs, labels = (
            classes.column(tables.Rows.if_table(inputs, columns), "images"),
            classes.column(labels, "labels"),
        )
        if len(inputs) != len(labels):
            raise ValueError(f"There are {len(inputs)} images but {len(labels)} labels. Give one label per image.")
        keys = list(inputs) if isinstance(inputs, Mapping) else range(len(inputs))
        if isinstance(labels, Mapping) and set(labels) != set(keys):
            raise ValueError("labels is a dict whose keys are not the images'. Pass a list, in the images' order.")
        self.labels = [labels[key] for key in keys] if isinstance(labels, Mapping) else list(labels)
        inputs = inputs.values() if isinstance(inputs, Mapping) else inputs
        self.inputs = inputs if isinstance(inputs, tables.Rows) else list(inputs)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.inputs[index], self.labels[index]


def _is_arrays(side: Any) -> bool:
    """Whether it is (inputs, labels), and not a data set of two items (image, label)."""
    if not isinstance(side, tuple | list) or len(side) != 2:
        return False
    return not (isinstance(side[1], tuple | list) and side[1] and (np.ndim(side[1][0]) and np.size(side[1][0]) > 1))


def _as_dataset(side: Any, columns: tuple[str, ...]) -> Any:
    if _is_arrays(side):
        return _Paired(side[0], side[1], columns)
    if hasattr(side, "batch_sampler"):
        raise ValueError("This is a DataLoader, which may sample or drop items. Pass its .dataset.")
    if hasattr(side, "shape") or not isinstance(side, Sized):
        raise ValueError(f"A side is a lone {type(side).__name__}. {_FORM}")
    return side


class _Part(NamedTuple):
    """A training and a test set, and the tasks to cut from them."""

    pair: Pair  # its labels index `names`
    names: list[str]
    groups: Groups
    labels: dict[str, Label]  # the user's own, by name


def _build(
    name: str,
    source: str,
    given: Mapping[str, Sequence[Any]],  # the one or two sides of each part. A part with a title is one task.
    tasks: Tasks | None,
    size: ImageSize | None,
    class_names: ClassNames | None = None,
    channels: str | None = None,
    columns: tuple[str, ...] = (),
    normalise: bool = True,
) -> Benchmark:
    names = None if class_names is None else classes.names_by_label(class_names)
    datasets = [dataset for sides in given.values() for dataset in sides]
    words = ("the training set", "the test set")
    places = [f"{title}, {word}".lstrip(", ") for title, sides in given.items() for word in words[: len(sides)]]
    decode, has_pictures = _decoder_for(datasets, places, size, channels, columns)
    sides = read_sides(datasets, decode, places)
    if has_pictures and all((image == image[:1]).all() for images, _ in sides for image in images):
        sides = [(images[:, :1], labels) for images, labels in sides]
    first, are_vectors = sides[0][0], sides[0][0].dtype == np.float64
    for (images, _), place in zip(sides, places, strict=True):
        if images.shape[1:] != first.shape[1:]:
            here, there = (each.shape[1:2] if each.dtype == np.float64 else each.shape[1:] for each in (images, first))
            raise ValueError(
                f"In {place}: The inputs have the shape {here}, but the first have {there}. All tasks share one "
                "network: give them one number of channels or features, and pass size=32 if their sizes differ."
            )
    offsets, constant = np.zeros(1), np.zeros(1, bool)
    if are_vectors and normalise:
        training = [images for (images, _), place in zip(sides, places, strict=True) if place.endswith(words[0])]
        offsets, constant = tables.survey(training)

    parts = []
    for title, own in given.items():
        with naming(title):
            part = _divide(title, own, [sides.pop(0) for _ in own], first, names, tasks, offsets, columns)
        parts.append(part)
    scale: Normalisation = [0.0] * first.shape[1], [1.0] * first.shape[1]
    if normalise:
        mean, std = normalisation(np.concatenate([part.pair[0].images for part in parts]))
        scale = mean, np.where(constant, np.inf, std).tolist()  # a constant column says nothing, and so becomes 0
    made = [_flat(task) if are_vectors else task for part in parts for task in _cut(part, scale)]
    kept = tuple(offsets.tolist()) if offsets.any() else ()
    return Benchmark(
        name, made, source, Reading(decode.size is not None, channels, decode.depths.chosen, columns, kept)
    )


def _decoder_for(
    datasets: list[Any], places: list[str], size: ImageSize | None, channels: str | None, columns: tuple[str, ...]
) -> tuple[Decoder, bool]:
    """The decoder, and whether it will meet pictures. Each data set's first input shows that all will fit in memory."""
    if channels is not None:
        check_name("place for the channels", channels, ("first", "last"))
    samples = []
    for dataset, place in zip(datasets, places, strict=True):
        with naming(place):
            samples.append(_first_input(dataset, channels))
    size = DEFAULT_SIZE if size is None and any(isinstance(sample, File) for sample in samples) else size
    decode, needed = Decoder(None if size is None else _checked_size(size), 3, channels, columns), 0
    for dataset, place, sample in zip(datasets, places, samples, strict=True):
        with naming(f"{place}, row 0"):
            blank = decode.size and isinstance(sample, File)
            first = np.empty((3, *decode.size), np.uint8) if decode.size and blank else decode(sample)
        needed += len(dataset) * math.prod(first.shape) * min(first.itemsize, 4)
        if needed > MAX_BYTES or max(first.shape[1:]) > MAX_SIDE:
            raise ValueError(
                f"{sum(map(len, datasets)):,} inputs of shape {np.squeeze(first).shape} would take at least "
                f"{needed / 1e9:.1f} GB. The limits are {MAX_BYTES / 1e9:g} GB and {MAX_SIDE} pixels a side. "
                "Choose a smaller image size, or fewer inputs."
            )
    return decode, any(isinstance(sample, File | Image.Image) for sample in samples)


def _first_input(dataset: Any, channels: str | None) -> Any:
    if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and len(dataset)):
        raise ValueError("A data set must have a length, at least one item, and give (image, label) for an index.")
    if not isinstance(item := dataset[0], tuple | list) or len(item) < 2:
        raise ValueError(
            f"An item must be a pair (image, label), but the first is a {type(item).__name__}. "
            "Make a list of such pairs, or pass the images and the labels to from_arrays."
        )
    shape = () if isinstance(item[0], File | Image.Image) else tuple(np.shape(item[0]))
    if channels is None and len(shape) == 3 and not guess_channels(shape)[1]:
        raise ValueError(f"The shape {shape} does not tell where the channels are. Pass channels='first' or 'last'.")
    holder, index = classes.origins(dataset)[0]
    if getattr(getattr(holder, "loader", None), "__module__", "") == "torchvision.datasets.folder":
        with Image.open(holder.samples[index][0]) if hasattr(holder, "samples") else Image.new("L", (1, 1)) as picture:
            if picture.mode[0] in scales.FULL_SCALE or scales.is_deep_colour(picture):
                raise ValueError("ImageFolder cuts these files to 8 bits a value. Read them with from_folder.")
    return item[0]


def _checked_size(size: ImageSize) -> Size:
    height, width = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    for side in (height, width):
        check_count("The image size, in pixels a side,", side, 1, MAX_SIDE)
    return int(height), int(width)


def _divide(
    title: str,
    datasets: Sequence[Any],
    sides: list[Side],
    first: np.ndarray,
    class_names: Mapping[str, str] | None,
    tasks: Tasks | None,
    offsets: np.ndarray,
    columns: Sequence[str],
) -> _Part:
    """Name a part's classes, share them out, and bring both its sides into the first part's type and scale."""
    titles, called = classes.name_classes(datasets, [labels for _, labels in sides], class_names)
    names = list(dict.fromkeys([*titles.values(), *called[-1]]))  # an unused class may be on one side alone
    if tasks is None:  # the test side may lack a class
        groups = {title: classes.group_classes(titles, names, 1)["task 1"]}
    else:
        groups = classes.group_classes(titles, set(called[-1]), tasks)
    number = {name: index for index, name in enumerate(names)}
    data = [Labelled(x, np.array([number[c] for c in side])) for (x, _), side in zip(sides, called, strict=True)]
    if are_vectors := first.dtype == np.float64:
        if len(data) == 2:
            tables.warn_of_units(data[0], data[1], columns)
        data = [Labelled(np.subtract(x, offsets[:, None, None], out=x).astype(np.float32), y) for x, y in data]
    elif data[0].images.dtype != first.dtype:  # with one type, a task may well be brighter or darker than the first
        data[0] = Labelled(scales.like_training(first, data[0].images), data[0].labels)

    if len(data) == 2:
        test = data[1].images if are_vectors else scales.like_training(data[0].images, data[1].images)
        pair = canonical(data[0]), canonical(Labelled(test, data[1].labels))
    else:
        counts = np.bincount(data[0].labels)
        if lone := [name for group in groups.values() for name in group if counts[number[name]] < 2]:
            raise ValueError(f"Class {some(lone)} has one image, but needs one to train on and one to test. Add more.")
        pair = hold_out(data[0], TEST_SHARE, spread_copies=are_vectors)
    task_of = {number[name]: task for task, group in groups.items() for name in group}
    repeats.warn_of_repeats(pair, names, task_of, are_vectors)
    return _Part(pair, names, groups, {name: label for label, name in titles.items()})


def _cut(part: _Part, scale: Normalisation) -> list[Task]:
    number = {name: index for index, name in enumerate(part.names)}
    groups = {title: [number[name] for name in group] for title, group in part.groups.items()}
    tasks = cut_tasks(part.pair, groups, part.names, scale)
    return [replace(task, labels=tuple(part.labels[name] for name in task.class_names)) for task in tasks]


def _flat(task: Task) -> Task:
    train, test = (
        Split(x.images.flatten(1), x.labels, x.mean.flatten(), x.std.flatten()) for x in (task.train, task.test)
    )
    return replace(task, train=train, test=test)
