"""What a run measured, and its file format (docs/reference.md)."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cltoolkit import migrate
from cltoolkit.checks import check_name, counted
from cltoolkit.settings import WITHOUT_BATCH_NORM, plain
from cltoolkit.storage import FileFormatError, check_header, header, write_or_rescue

FORMAT_VERSION = 1
_RAGGED = {"accuracy", "validation", "spectrum", "angles"}  # their lengths vary, so they make no table
_FIELDS = {
    "method": str,
    "benchmark": str,
    "scale": str,
    "seed": int,
    "settings": dict,
    "layers": list,
    "parameters": int,
    "provenance": dict,
    "tasks": list,
}


@dataclass(frozen=True, repr=False)
class Result:
    """One run. Arrays have a row for each finished task, and accuracies are in per cent."""

    method: str
    benchmark: str
    scale: str
    seed: int
    settings: dict[str, Any]
    layers: list[str]  # the names of the shared layers, in the order of the per-layer columns
    parameters: int  # in the network before the first task, with all its heads
    provenance: dict[str, Any]  # versions, commit, device and a fingerprint of the data
    tasks: list[dict[str, Any]]  # what was measured at each task; `series` reads it
    origin: str = field(default="live", compare=False)  # or "recorded" (shipped), or "saved" (from a user's file)

    def __repr__(self) -> str:
        planned = self.settings.get("tasks") or len(self.tasks)
        count = ("" if len(self.tasks) == planned else f"{len(self.tasks)} of ") + counted(planned, "task")
        scores = f": ACC {self.acc:.1f} %, BWT {self.bwt:+.1f}" if self.tasks else ""
        if self.class_incremental_acc is not None:
            scores += f" with the task given; ACC {self.class_incremental_acc:.1f} % without"
        if share := self.provenance.get("held_share"):
            scores += f"; {share:.0%} of the network cannot be protected, and is held after task 1"
        scale = f"{self.scale} preset of {self.provenance['preset']}" if "preset" in self.provenance else self.scale
        label = self.method + "".join(f" {name}={self.settings[name]}" for name in self.provenance.get("chosen", ()))
        return f"{label} on {self.benchmark} ({self.origin}, {scale}, seed {self.seed}, {count}){scores}"

    @property
    def accuracy(self) -> np.ndarray:
        """(T, T) test accuracy: row = after task, column = tested task. NaN where a task had not been met."""
        return self._matrix("accuracy")

    @property
    def validation_accuracy(self) -> np.ndarray:
        """The same on the held-out training images. Tune on this."""
        return self._matrix("validation")

    @property
    def acc(self) -> float:
        return average_accuracy(self.accuracy)

    @property
    def bwt(self) -> float:
        return backward_transfer(self.accuracy)

    @property
    def statistics(self) -> str | None:
        """Which statistics BatchNorm was tested with: the setting `norm`, or None if the network has no BatchNorm."""
        return None if self.settings.get("network") in WITHOUT_BATCH_NORM else self.settings.get("norm")

    @property
    def class_incremental_acc(self) -> float | None:
        """ACC when the task is not given, if the run was asked for it and has finished. All other scores give it."""
        scores = self.tasks[-1].get("class_incremental") if self.tasks else None
        return None if scores is None else float(np.mean(scores))

    @property
    def validation_acc(self) -> float:
        return average_accuracy(self.validation_accuracy)

    @property
    def validation_bwt(self) -> float:
        return backward_transfer(self.validation_accuracy)

    @property
    def ranks(self) -> np.ndarray:
        """(T, layers) protected dimensions after each task; zero for a method that protects none."""
        return self._counts("ranks")

    @property
    def stored(self) -> np.ndarray:
        """(T, layers) basis vectors held after each task; zero for a method that keeps no basis, such as OWM."""
        return self._counts("stored")

    @property
    def grr(self) -> np.ndarray:
        """(T, layers) gradient retention ratio as each task's training began."""
        return self.series("grr")

    @property
    def agrr(self) -> np.ndarray:
        """(T,) its mean over the layers."""
        return self.grr.mean(axis=1)

    @property
    def memory(self) -> np.ndarray:
        """(T,) numbers kept after each task: the method's store, and the parameters it added (API Table 3)."""
        return self.series("store") + self.series("added_parameters")

    @property
    def stored_images(self) -> np.ndarray:
        """(T,) training images kept after each task. `memory` includes their pixels."""
        return np.array([task.get("stored_images", 0) for task in self.tasks], dtype=int)

    @property
    def capacity(self) -> np.ndarray:
        """(T,) the network's size after each task, in per cent of its first size (API Table 2)."""
        return 100 * (1 + self.series("added_parameters") / self.parameters)

    @property
    def seconds(self) -> float:
        """The wall-clock time of the whole run."""
        return float(sum(self.series(f"seconds_{stage}").sum() for stage in ("before", "train", "after", "test")))

    @property
    def measurements(self) -> list[str]:
        """The names that `series` knows for this run."""
        return sorted({name for task in self.tasks for name in task} - _RAGGED)

    def series(self, name: str) -> np.ndarray:
        """One measurement over the tasks: (T,) or (T, layers), with NaN where it was not taken."""
        check_name(f"measurement of this {self.method} run", name, self.measurements)
        values = [task.get(name) for task in self.tasks]
        try:
            missing = np.full(max(np.shape(np.array(value)) for value in values), np.nan)
            return np.array([missing if value is None else value for value in values], dtype=float)
        except (TypeError, ValueError):
            raise ValueError(f"{name!r} is not a table of numbers. Read it task by task from result.tasks.") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        content = json.dumps(self.to_dict(), separators=(",", ":"), default=repr) + "\n"
        write_or_rescue(Path(path).expanduser(), content.encode())

    def to_dict(self) -> dict[str, Any]:
        return {**header("result", FORMAT_VERSION), **{name: getattr(self, name) for name in _FIELDS}}

    @classmethod
    def from_dict(cls, content: Any, source: object = "This", origin: str = "saved") -> "Result":
        check_header(content, "result", FORMAT_VERSION, source)
        for name, kind in _FIELDS.items():
            if not isinstance(content.get(name), kind):
                raise FileFormatError(f"{source} is damaged: {name!r} is missing or is not a {kind.__name__}.")
        for count, task in enumerate(content["tasks"], 1):
            rows = [task.get("accuracy"), task.get("validation", [None] * count)] if isinstance(task, dict) else [None]
            for row, allowed in zip(rows, (int | float, int | float | None), strict=False):
                if (
                    not isinstance(row, list)
                    or len(row) != count
                    or not all(isinstance(value, allowed) for value in row)
                ):
                    raise FileFormatError(f"{source} is damaged: task {count} does not hold {count} accuracies.")
        values = {name: content[name] for name in _FIELDS}
        settings = {name: plain(value) for name, value in content["settings"].items()}
        values["settings"], values["tasks"] = migrate.result(settings, content["tasks"])
        return cls(**values, origin=origin)

    def _matrix(self, name: str) -> np.ndarray:
        matrix = np.full((len(self.tasks), len(self.tasks)), np.nan)
        for row, task in enumerate(self.tasks):
            matrix[row, : row + 1] = np.array(task.get(name), dtype=float)  # None becomes NaN
        return matrix

    def _counts(self, name: str) -> np.ndarray:
        rows = [task.get(name, [0] * len(self.layers)) for task in self.tasks]
        return np.array(rows, dtype=int).reshape(len(self.tasks), len(self.layers))


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open a file written by `Result.save`."""
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path} is not a cltoolkit result, or is damaged: it is not JSON ({error}).") from None
    return Result.from_dict(content, path)


def tested_differently(runs: Iterable[Result]) -> bool:
    """Whether their BatchNorm statistics differ in kind. Whatever shows such runs together must say so."""
    return len({run.statistics for run in runs} - {None}) > 1


def average_accuracy(accuracy: np.ndarray) -> float:
    """ACC (API Eq. 12): the mean accuracy over all tasks, once the last is learned."""
    return float(accuracy[-1].mean()) if len(accuracy) else float("nan")


def backward_transfer(accuracy: np.ndarray) -> float:
    """BWT (API Eq. 12): the mean change on each earlier task since it was learned. Zero if there is none."""
    return float((accuracy[-1] - accuracy.diagonal())[:-1].mean()) if len(accuracy) > 1 else 0.0
