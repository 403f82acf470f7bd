"""Classes by name: what they are called, which are the same on both sides, and which make each task."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from cltoolkit.checks import check_count, check_name

Label = str | int
Groups = dict[str, list[str]]  # a task's name -> its classes' names


def natural(name: object) -> tuple[list[object], str]:
    """A sort key that ignores case and puts 2 before 10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def in_order(labels: Iterable[Any]) -> list[Any]:
    return sorted(labels, key=lambda label: (label if isinstance(label, Integral) else 0, natural(label)))


def some(names: Sequence[object], most: int = 5) -> str:
    shown = (str(name) if str(name).isdigit() else repr(name) for name in names[:most])
    return ", ".join(shown) + (f" and {len(names) - most} more" if len(names) > most else "")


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


def name_classes(labels: list[list[Label]], names: Mapping[str, str] | None) -> list[dict[Label, str]]:
    """For the training side and then the test side, each label's name, in the labels' order."""
    train, test = in_order(set(labels[0])), in_order(set(labels[-1]))
    if names is not None and (bad := [c for c in train if isinstance(c, int) and str(c) not in names]):
        raise ValueError(
            f"class_names has {len(names)} entries, and none for label {some(bad)}. A list counts from 0; "
            "for other labels, pass a dict from label to name."
        )
    names, words = names or {}, {label for label in train if isinstance(label, str)}
    are_codes = words <= set(names) and not words <= set(names.values())  # otherwise a string is a name already
    titles, test_titles = (
        {c: names.get(str(c), str(c)) if are_codes or isinstance(c, int) else c for c in side} for side in (train, test)
    )
    if repeated := [title for title, count in Counter(titles.values()).items() if count > 1]:
        raise ValueError(f"Several classes are called {some(repeated)}. Pass class_names that differ.")
    spelt = as_in_training(set(titles.values()), set(test_titles.values()))
    return [titles, {label: spelt[title] for label, title in test_titles.items()}]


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

    by_label = {str(label): title for label, title in titles.items() if str(label) not in names}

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
        tasks = {task: [c for c in tasks if tasks[c] == task] for task in tasks.values()}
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
