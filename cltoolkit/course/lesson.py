"""A notebook's top cell: its scale and its device, and a watch on the cells that are interrupted."""

import ast
import os
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from IPython import get_ipython

from cltoolkit.checks import check_name
from cltoolkit.devices import choose_device, why_no_gpu
from cltoolkit.experiments import prepare, run
from cltoolkit.experiments.job import MethodLike
from cltoolkit.results import Result
from cltoolkit.trainers import Trainer

Value = TypeVar("Value")

BENCHMARKS = {"quick": "rotated-fashion", "laptop": "split-cifar100", "paper": "split-cifar100"}


@dataclass(frozen=True)
class Lesson:
    """`cl.run` and `cl.prepare`, with the notebook's benchmark, scale and device filled in."""

    scale: str
    device: torch.device
    shortened: bool = False  # under test

    @property
    def benchmark(self) -> str:
        return BENCHMARKS[self.scale]

    @property
    def quick(self) -> "Lesson":
        """The same at `quick` scale, for side experiments and for an explorer's button."""
        return replace(self, scale="quick")

    def run(self, method: MethodLike, benchmark: Any = None, **settings: Any) -> Result:
        return run(method, benchmark or self.benchmark, self.scale, device=self.device, **self._fitted(settings))

    def prepare(self, method: MethodLike, benchmark: Any = None, **settings: Any) -> Trainer:
        return prepare(method, benchmark or self.benchmark, self.scale, device=self.device, **self._fitted(settings))

    def size(self, full: Value, shortened: Value) -> Value:
        """For a loop written by hand: `full`, or under test `shortened`."""
        return shortened if self.shortened else full

    def _fitted(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Under test, one epoch; and a few tasks, unless the notebook asks for a number."""
        if not self.shortened:
            return settings
        return {"tasks": 4 if self.scale == "quick" else 2, **settings, "epochs": 1}


def start(scale: str = "quick", device: str = "auto") -> Lesson:
    """Choose for the whole notebook. CLTOOLKIT_SCALE and CLTOOLKIT_DEVICE, which scripts set, take precedence."""
    scale = os.environ.get("CLTOOLKIT_SCALE") or scale
    check_name("scale", scale, BENCHMARKS)
    chosen = choose_device(device := os.environ.get("CLTOOLKIT_DEVICE") or device)
    lesson = Lesson(scale, chosen, os.environ.get("CLTOOLKIT_SHORTENED") == "1")
    torch.manual_seed(0)
    if shell := get_ipython():
        _Interrupts.watch(shell)
    place = f"on {chosen}" + (f", since {why_no_gpu()}" if device == "auto" and chosen.type == "cpu" else "")
    print(
        f"Scale {scale}: {lesson.benchmark}, {place}."
        + (" Runs are shortened for testing." if lesson.shortened else "")
    )
    return lesson


class _Interrupts:
    """After an interrupt, a cell's names hold half of its work. A later cell that reads them says so."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.before: dict[str, Any] = {}
        self.unfinished: dict[str, Any] = {}  # what a stopped cell left under each name

    @classmethod
    def watch(cls, shell: Any) -> None:
        """Once for each kernel, however often the top cell is run."""
        if not any(isinstance(getattr(each, "__self__", None), cls) for each in shell.events.callbacks["pre_run_cell"]):
            watcher = cls(shell)
            shell.events.register("pre_run_cell", watcher.before_a_cell)
            shell.events.register("post_run_cell", watcher.after_a_cell)

    def before_a_cell(self, cell: Any) -> None:
        self.before = dict(self.shell.user_ns)
        self.unfinished = {name: value for name, value in self.unfinished.items() if self.before.get(name) is value}
        if self.unfinished and (names := sorted(self._inherited(cell.raw_cell) & self.unfinished.keys())):
            print(
                f"The cell that makes {', '.join(names)} was stopped before its end. Run it again, and then this one."
            )

    def after_a_cell(self, outcome: Any) -> None:
        before, self.before = self.before, {}
        if isinstance(error := outcome.error_in_exec, KeyboardInterrupt):
            changed = {name: value for name, value in self.shell.user_ns.items() if before.get(name) is not value}
            self.unfinished |= {name: value for name, value in changed.items() if not _is_code(value)}
            if not hasattr(error, "__notes__"):  # `cl.run` adds its own, since it may have a checkpoint to go on from
                print("Stopped. Run this cell again, and it starts afresh.")

    def _inherited(self, source: str) -> set[str]:
        """The names that a cell reads, and does not set itself."""
        try:
            names = [
                each for each in ast.walk(ast.parse(self.shell.transform_cell(source))) if isinstance(each, ast.Name)
            ]
        except SyntaxError:
            return set()
        return {each.id for each in names} - {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _is_code(value: object) -> bool:
    """A module, a function or a class is whole as soon as it has its name."""
    return hasattr(value, "__name__")
