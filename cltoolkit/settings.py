"""How a network is built and trained, whatever the method. A method's own settings are fields of the method."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from cltoolkit.checks import check_count, check_flag, check_name, check_number

Configurable = TypeVar("Configurable")


@dataclass(frozen=True)
class Settings:
    network: str = "mlp"
    widths: tuple[int, ...] = ()  # filters or units, layer by layer; empty for the network's own
    dropout: tuple[float, ...] = ()  # AlexNet's five rates; empty for the papers'
    norm: str = "stored"  # which statistics BatchNorm uses at test time: "stored", "batch" or "running"

    tasks: int | None = None  # how many of the benchmark's tasks to learn
    epochs: int = 5
    batch_size: int = 64
    augment: bool = False  # random shifts of up to 4 pixels, and left-right flips
    validation: float = 0.05  # the share of each task's training images that is held out

    optimizer: str = "sgd"
    lr: float = 0.1
    momentum: float = 0.0
    weight_decay: float = 0.0

    patience: int = 0  # divide the rate after this many epochs without a new best validation loss; 0 for never
    milestones: tuple[int, ...] = ()  # and after these epochs
    lr_divisor: float = 2.0
    min_lr: float = 1e-5  # stop once patience has brought the rate below this
    restore_best: bool = False  # end each task with the weights of its best validation loss

    def __post_init__(self) -> None:
        check_name("norm", self.norm, ("stored", "batch", "running"))
        check_name("optimizer", self.optimizer, ("sgd", "adam"))
        for name in ("widths", "dropout", "milestones"):
            if not isinstance(getattr(self, name), tuple):
                raise ValueError(
                    f"{name} must be a list of numbers in brackets, even of one, but it is {getattr(self, name)!r}."
                )
        for width in self.widths:
            check_count("each of widths", width, 1, 16384)
        for rate in self.dropout:
            check_number("each of dropout", rate, 0, 0.99)
        for epoch in self.milestones:
            check_count("each of milestones", epoch)
        if self.tasks is not None:
            check_count("tasks", self.tasks)
        check_count("epochs", self.epochs)
        check_count("batch_size", self.batch_size)
        check_count("patience", self.patience, 0)
        check_number("validation", self.validation, 0, 0.5)
        check_number("lr", self.lr, 0, above=True)
        check_number("momentum", self.momentum, 0, 0.999)
        check_number("weight_decay", self.weight_decay, 0)
        check_number("lr_divisor", self.lr_divisor, 1)
        check_number("min_lr", self.min_lr, 0)
        check_flag("augment", self.augment)
        check_flag("restore_best", self.restore_best)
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
    for field in fields(configurable) if is_dataclass(configurable) else ():
        value = getattr(configurable, field.name)
        found |= settings_of(value) if is_dataclass(value) else {field.name: plain(value)}
    return found


def with_settings(configurable: Configurable, values: Mapping[str, Any]) -> Configurable:
    """A copy that has taken from `values` whichever of its `settings_of` are there."""
    if not is_dataclass(configurable) or isinstance(configurable, type):
        return configurable
    changes = {}
    for field in fields(configurable):
        value = getattr(configurable, field.name)
        if is_dataclass(value):
            changes[field.name] = with_settings(value, values)
        elif field.name in values:
            changes[field.name] = plain(values[field.name])
    return replace(configurable, **changes)


def plain(value: Any) -> Any:
    """Arrays and tensors as Python's values, and lists as tuples, so that settings compare equal however given."""
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        value = value.tolist()
    return tuple(plain(item) for item in value) if isinstance(value, list | tuple) else value
