"""What a torch data set's labels mean. Each ImageFolder numbers its own classes, so two of them may disagree."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset, Subset

from cltoolkit.data.classes import Label, names_by_label
from cltoolkit.data.depth import FULL_SCALE
from cltoolkit.data.items import as_label


def on_one_numbering(datasets: list[Any], labels: list[list[Label]]) -> tuple[list[list[Label]], dict[str, str] | None]:
    """Labels that mean the same in every data set, and their names if the training set has any.

    They are the training set's own labels, unless its parts disagree. Then they are the names.
    """
    called = [_class_of_each(dataset, found) for dataset, found in zip(datasets, labels, strict=True)]
    if not called[0]:
        return labels, None
    name_of = dict(zip(labels[0], called[0], strict=True))
    if len(set(zip(labels[0], called[0], strict=True))) > len(name_of):
        return [list(names or found) for names, found in zip(called, labels, strict=True)], None
    if called[-1]:
        label_of = {name: label for label, name in name_of.items()}
        pairs = zip(labels[-1], called[-1], strict=True)
        labels = [*labels[:-1], [c if name_of.get(c) == name else label_of.get(name, name) for c, name in pairs]]
    return labels, _own_names(datasets[0]) | {str(label): name for label, name in name_of.items()}


def warn_if_clipped(dataset: Any) -> None:
    """torchvision's loader makes white of every value above 255, before we can see it."""
    from PIL import Image

    holder, index = _origins(dataset)[0]
    if getattr(getattr(holder, "loader", None), "__module__", "") == "torchvision.datasets.folder" and (
        samples := getattr(holder, "samples", None)
    ):
        with Image.open(samples[index][0]) as picture:
            if picture.mode[0] in FULL_SCALE:
                warnings.warn(
                    "These files have more than 8 bits a value, and ImageFolder rounds them and clips them to the "
                    "range 0 to 255. Read them with from_folder.",
                    stacklevel=3,
                )


def _class_of_each(dataset: Any, labels: Sequence[Label]) -> list[str]:
    """Each item's class, or nothing unless all are known."""
    origins = _origins(dataset)
    names = {key: _own_names(holder) for key, holder in {id(holder): holder for holder, _ in origins}.items()}
    found = []
    for (holder, index), label in zip(origins, labels, strict=True):
        transformed = getattr(holder, "target_transform", None) and hasattr(holder, "targets")
        if str(label) not in names[id(holder)] or (transformed and as_label(holder.targets[index]) != label):
            return []  # the user has numbered the classes anew
        found.append(names[id(holder)][str(label)])
    return found


def _origins(dataset: Any) -> list[tuple[Any, int]]:
    """For each item, the data set that holds it and its index there. `random_split` makes Subsets."""
    if not _own_names(dataset):
        if type(dataset).__getitem__ is Subset.__getitem__:
            inner = _origins(dataset.dataset)
            return [inner[index] for index in dataset.indices]
        if type(dataset).__getitem__ is ConcatDataset.__getitem__:
            return [origin for part in dataset.datasets for origin in _origins(part)]
    return [(dataset, index) for index in range(len(dataset))]


def _own_names(dataset: Any) -> dict[str, str]:
    classes, numbers = getattr(dataset, "classes", None), getattr(dataset, "class_to_idx", None)
    listed = names_by_label(classes) if hasattr(classes, "__getitem__") else {}
    numbered = names_by_label(numbers) if isinstance(numbers, dict) else {}
    return numbered if set(listed.values()) <= set(numbered.values()) else listed  # `classes` may have been renamed
