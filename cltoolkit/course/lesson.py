"""A notebook's top cell: its scale and its device."""

import os
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from IPython import get_ipython

from cltoolkit.checks import check_name
from cltoolkit.course.interrupts import Interrupts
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
        Interrupts.watch(shell)
    place = f"on {chosen}" + (f", since {why_no_gpu()}" if device == "auto" and chosen.type == "cpu" else "")
    print(
        f"Scale {scale}: {lesson.benchmark}, {place}."
        + (" Runs are shortened for testing." if lesson.shortened else "")
    )
    return lesson
