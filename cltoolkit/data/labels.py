"""Labels and classes: what each is called, which are the same on both sides, and which make each task."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from cltoolkit.checks import check_count, check_name
from cltoolkit.data.benchmark import Label

Groups = dict[str, list[str]]  # a task's name -> its classes' names


def natural(name: object) -> tuple[list[object], str]:
    """A sort key that ignores case and puts 2 before 10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def in_order(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (0 if isinstance(label, str) else label, natural(label)))


def some(names: Sequence[object], most: int = 5) -> str:
    shown = (str(name) if str(name).isdigit() else repr(name) for name in names[:most])
    return ", ".join(shown) + (f" and {len(names) - most} more" if len(names) > most else "")


def as_label(label: Any) -> Label:
    """A label as Python's own value, of the type that it was given in."""
    if hasattr(label, "reshape") and math.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, list | tuple) and len(label) == 1:
        return as_label(label[0])
    if isinstance(label, str | bytes):
        return label.decode() if isinstance(label, bytes) else str(label)  # HDF5 files give bytes
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return label
    if isinstance(label, Integral):
        return int(label)
    raise ValueError(
        f"A label must be one whole number or a string, but it is {label!r}. "
        "If it is one-hot, take its argmax. If it is missing, leave its input out."
    )


def code(label: Label) -> str | int:
    """What 1, 1.0 and True have in common."""
    return label if isinstance(label, str) else int(label)


def check_spellings(labels: Iterable[Label]) -> None:
    """Refuse labels such as 1 and "1", or "cat" and "Cat ". Single letters may differ in their case alone."""
    first: dict[str, Label] = {}
    for label in labels:
        text = unicodedata.normalize("NFC", str(code(label)).strip())
        text = {"true": "1", "false": "0"}.get(text.casefold(), text.casefold() if len(text) > 1 else text)
        if (other := first.setdefault(re.sub(r"^0*(\d+)(\.0*)?$", r"\1", text), label)) != label:
            raise ValueError(
                f"The labels {other!r} and {label!r} look like one class, written in two ways. "
                "Write it alike everywhere, or give the two classes names that differ more."
            )


def column(values: Any, argument: str) -> Any:
    """A table's only column, since a loop over a table gives its headings. An iterator becomes a list."""
    if not hasattr(values, "columns"):
        return list(values) if isinstance(values, Iterator) else values
    if values.shape[1] != 1:
        raise ValueError(f"{argument} is a table of {values.shape[1]} columns. Pass one column, or a list.")
    return values[values.columns[0]]


def names_by_label(names: Any) -> dict[str, str]:
    """From a list or array of names, or a dict or Series either way round. Labels become text, as in JSON."""
    names = column(names, "class_names")
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise ValueError(f"class_names must be a list in the labels' order, or a dict, but it is {names!r}.")
    pairs = list(names.items() if hasattr(names, "items") else enumerate(_plain(names)))
    if all(isinstance(key, str) and isinstance(value, Integral) for key, value in pairs):
        pairs = [(label, name) for name, label in pairs]
    return {str(label): name.decode() if isinstance(name, bytes) else str(name) for label, name in pairs}


def name_classes(
    datasets: Sequence[Any], labels: list[list[Label]], names: Mapping[str, str] | None
) -> tuple[dict[Label, str], list[list[str]]]:
    """The name of each training label, in the labels' order, and the name of each item's class on each side.

    Each ImageFolder numbers its own classes, so wherever data sets know their classes' names, those count.
    """
    called = [_class_of_each(dataset, found) for dataset, found in zip(datasets, labels, strict=True)]
    if called[0]:
        name_of = dict(zip(labels[0], called[0], strict=True))
        if len(set(zip(labels[0], called[0], strict=True))) > len(name_of):  # its own parts disagree
            name_of = {name: name for name in called[0]}
            labels = [list(called[0]), *labels[1:]]
        label_of = {name: label for label, name in name_of.items()}
        if len(labels) > 1 and called[1]:
            labels = [labels[0], [label_of.get(name, name) for name in called[1]]]
        names = names or _own_names(datasets[0]) | {str(code(label)): name for label, name in name_of.items()}

    train, test = in_order(set(labels[0])), in_order(set(labels[-1]))
    check_spellings(train)
    if names is not None and (bad := [c for c in train if not isinstance(c, str) and str(code(c)) not in names]):
        raise ValueError(
            f"class_names has {len(names)} entries, and none for label {some(bad)}. A list counts from 0; "
            "for other labels, pass a dict from label to name."
        )
    known, words = names or {}, {label for label in train if isinstance(label, str)}
    are_codes = words <= set(known) and not words <= set(known.values())

    def title(label: Label) -> str:
        if isinstance(label, str) and not are_codes:  # it is a name already
            return label
        return known.get(str(code(label)), str(label if isinstance(label, bool) else code(label)))

    titles = {label: title(label) for label in train}
    if repeated := [name for name, count in Counter(titles.values()).items() if count > 1]:
        raise ValueError(f"Several classes are called {some(repeated)}. Pass class_names that differ.")
    spelt = as_in_training(set(titles.values()), set(map(title, test)))
    every = {label: spelt[title(label)] for label in test} | titles
    return titles, [[every[label] for label in side] for side in labels]


def origins(dataset: Any) -> list[tuple[Any, int]]:
    """For each item, the data set that holds it and its index there. `random_split` makes Subsets."""
    if not _own_names(dataset):
        if type(dataset).__getitem__ is Subset.__getitem__:
            inner = origins(dataset.dataset)
            return [inner[index] for index in dataset.indices]
        if type(dataset).__getitem__ is ConcatDataset.__getitem__:
            return [origin for part in dataset.datasets for origin in origins(part)]
    return [(dataset, index) for index in range(len(dataset))]


def _class_of_each(dataset: Any, labels: Sequence[Label]) -> list[str]:
    """Each item's class, or nothing unless all are known."""
    places = origins(dataset)
    names = {key: _own_names(holder) for key, holder in {id(holder): holder for holder, _ in places}.items()}
    found = []
    for (holder, index), label in zip(places, labels, strict=False):
        transformed = getattr(holder, "target_transform", None) and hasattr(holder, "targets")
        if str(code(label)) not in names[id(holder)] or (transformed and as_label(holder.targets[index]) != label):
            return []  # the user has numbered the classes anew
        found.append(names[id(holder)][str(code(label))])
    return found


def _own_names(dataset: Any) -> dict[str, str]:
    classes, numbers = getattr(dataset, "classes", None), getattr(dataset, "class_to_idx", None)
    listed = names_by_label(classes) if hasattr(classes, "__getitem__") else {}
    numbered = names_by_label(numbers) if isinstance(numbers, dict) else {}
    return numbered if set(listed.values()) <= set(numbered.values()) else listed  # `classes` may have been renamed


def as_in_training(train: Collection[str], test: Collection[str]) -> dict[str, str]:
    """Each test class's name, in the letter case that the training side gives it."""
    unmatched = {name.casefold(): name for name in train if name not in test}
    return {name: name if name in train else unmatched.pop(name.casefold(), name) for name in test}


def check_same_classes(train: Iterable[str], test: Iterable[str], only: Collection[str] | None = None) -> None:
    one, other = ({name for name in side if only is None or name in only} for side in (train, test))
    sides = (("the training set", one - other), ("the test set", other - one))
    if gaps := [f"only {side} has {some(in_order(extra))}" for side, extra in sides if extra]:
        raise ValueError(
            f"Training and test images must have the same classes, but {' and '.join(gaps)}. "
            "Add or rename classes, or list in tasks only those that both have."
        )


def group_classes(titles: Mapping[Label, str], test_names: Iterable[str], tasks: Any) -> Groups:
    """The tasks that `tasks` asks for. `titles` has the training classes' names, in order, by label."""
    names = list(titles.values())
    tasks = dict(tasks.items()) if hasattr(tasks, "items") and not hasattr(tasks, "columns") else _plain(tasks)
    if not isinstance(tasks, list | dict):
        check_count("tasks", tasks)
        check_same_classes(names, test_names)
        return _numbered(_shared_out(names, tasks))

    known = set(names)
    by_label = {str(label): title for label, title in titles.items() if str(label) not in known}

    def titled(group: Any) -> list[str]:
        members = _plain(group)
        if not isinstance(members, list) or len(members) < 2 or any(isinstance(_plain(c), list) for c in members):
            members = []
        return [titles.get(c, by_label.get(c, str(c))) for c in map(_plain, members)]

    groups = {name: titled(group) for name, group in _by_name(tasks).items()}
    if not groups or not all(groups.values()):
        raise ValueError(
            f"tasks must be a number, or a list of two or more classes for each task, but it is {tasks!r}."
        )
    uses = Counter(name for group in groups.values() for name in group)
    check_same_classes(names, test_names, only=uses)
    for name, count in uses.items():
        if name not in known:
            check_name("class", name, names)
        if count > 1:
            raise ValueError(f"Class {name!r} is listed {count} times in tasks. A class belongs to one task.")
    return groups


def _shared_out(names: list[str], count: int) -> list[list[str]]:
    if len(names) < 2 * count:
        fix = f"Ask for at most {len(names) // 2} task(s), or add classes." if len(names) > 1 else "Add classes."
        raise ValueError(
            f"Too few classes: {count} task(s) need {2 * count}, two each, but found {len(names)}: {some(names)}. {fix}"
        )
    return [[names[index] for index in part] for part in np.array_split(np.arange(len(names)), count)]


def _by_name(tasks: list[Any] | Mapping[Any, Any]) -> dict[str, Any]:
    if isinstance(tasks, list):
        return _numbered(tasks)
    if not any(isinstance(_plain(value), list) for value in tasks.values()):  # class -> task
        members: dict[Any, list[Any]] = {}
        for name, task in tasks.items():
            members.setdefault(task, []).append(name)
        tasks = members
    if all(isinstance(key, Integral) for key in tasks):
        return _numbered(tasks[key] for key in sorted(tasks))
    return {str(key): group for key, group in tasks.items()}


def _numbered(groups: Iterable[Any]) -> dict[str, Any]:
    return {f"task {number}": group for number, group in enumerate(groups, start=1)}


def _plain(value: Any) -> Any:
    """A container as a list or a dict, and a NumPy or torch scalar as Python's."""
    if hasattr(value, "columns"):
        raise ValueError("tasks is a table, whose rows or columns might be the tasks. Pass a list for each task.")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return in_order(value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else value
