"""How a network is built and trained, whatever the method. A method's own settings are fields of the method."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, is_dataclass, replace
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import torch

from cltoolkit.checks import Count, NonNegative, Positive, check_annotated, whole, within

Configured = TypeVar("Configured")

WITHOUT_BATCH_NORM = ("mlp", "lenet", "plain-lenet")  # the networks in which `norm` changes nothing


class Configurable:
    """A method, or a part of one. It notes which arguments it was given, so that no preset replaces them."""

    _given: frozenset[str] = frozenset()

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        if (arguments or keywords) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments. Make it a @dataclass, and its fields are settings.")
        # `dataclasses.replace` passes every field, so its arguments are not the user's choices.
        if sys._getframe(1).f_globals.get("__name__") != "dataclasses":
            positional = list(inspect.signature(cls.__init__).parameters)[1 : len(arguments) + 1]
            object.__setattr__(made, "_given", frozenset([*positional, *keywords]))
        return made

    def __post_init__(self, *unused: object) -> None:
        _check_fields(self)


@dataclass(frozen=True)
class Settings:
    network: str = "mlp"
    widths: tuple[Annotated[int, whole(1, 16384)], ...] = ()  # filters or units by layer; empty for the usual ones
    dropout: tuple[Annotated[float, within(0, 0.99)], ...] = ()  # AlexNet's five rates; empty for the papers'
    norm: Literal["stored", "refreshed", "batch", "running"] = "stored"  # BatchNorm's statistics at test time

    tasks: Count | None = None  # how many of the benchmark's tasks to learn
    epochs: Count = 5
    batch_size: Count = 64
    augment: bool = False  # random shifts of up to 4 pixels, and left-right flips
    validation: Annotated[float, within(0, 0.5)] = 0.05  # the share of each task's training images that is held out

    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Positive = 0.1
    momentum: Annotated[float, within(0, 0.999)] = 0.0
    weight_decay: NonNegative = 0.0

    # The rate is divided after this many epochs without a new best validation loss. 0 means never.
    patience: Annotated[int, whole(0)] = 0
    milestones: tuple[Count, ...] = ()  # it is also divided after each of these epochs
    lr_divisor: Annotated[float, within(1)] = 2.0
    min_lr: NonNegative = 1e-5  # stop once patience has brought the rate below this
    restore_best: bool = False  # end each task with the weights of its best validation loss

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum is a setting of SGD, and Adam would ignore it. Pass momentum=0.")
        if (self.patience or self.restore_best) and not self.validation:
            raise ValueError(
                "patience and restore_best watch the validation loss, but validation is 0. "
                "Raise it, or pass patience=0 and restore_best=False."
            )


def settings_of(configurable: object) -> dict[str, Any]:
    """The fields of a dataclass by name. A field that is itself a dataclass gives its own fields instead."""
    found: dict[str, Any] = {}
    for field in _fields(configurable):
        value = getattr(configurable, field.name)
        found |= settings_of(value) if is_dataclass(value) else {field.name: plain(value)}
    return found


def chosen_in(configurable: object) -> set[str]:
    """Which of its `settings_of` the user chose: by an argument, by a change, or in a class of their own."""
    chosen: set[str] = set()
    for field in _fields(configurable):
        value = getattr(configurable, field.name)
        owner = next(kind for kind in type(configurable).__mro__ if field.name in inspect.get_annotations(kind))
        if is_dataclass(value):
            chosen |= chosen_in(value)
        elif not is_ours(owner) or field.name in getattr(configurable, "_given", ()) or plain(value) != field.default:
            chosen.add(field.name)
    return chosen


def with_settings(configurable: Configured, values: Mapping[str, Any]) -> Configured:
    """A copy that has taken from `values` whichever of its `settings_of` are there."""
    if not is_dataclass(configurable) or isinstance(configurable, type):
        return configurable
    changes = {}
    for field in _fields(configurable):
        value = getattr(configurable, field.name)
        if is_dataclass(value):
            changes[field.name] = with_settings(value, values)
        elif field.name in values:
            changes[field.name] = plain(values[field.name])
    return replace(configurable, **changes)


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cltoolkit"


def _check_fields(configurable: object) -> None:
    """By the bounds that our classes declare. A subclass that gives a field another default keeps its bounds."""
    for kind in filter(is_ours, type(configurable).__mro__):
        for name, annotation in inspect.get_annotations(kind).items() if is_dataclass(kind) else ():
            check_annotated(name, getattr(configurable, name), annotation)


def _fields(configurable: Any) -> list[Field[Any]]:
    every = fields(configurable) if is_dataclass(configurable) else ()
    return [field for field in every if field.metadata.get("setting", True)]


def plain(value: Any) -> Any:
    """Arrays and tensors as Python's values, and lists as tuples, so that settings compare equal however given."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        value = value.tolist()
    return tuple(plain(item) for item in value) if isinstance(value, list | tuple) else value
