"""Explorers that show the bundled benchmark, and can switch to recorded CIFAR-100 runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.course.controls import choice
from cltoolkit.course.explorer import Explorer
from cltoolkit.course.lesson import BENCHMARKS
from cltoolkit.results import Result

BUNDLED, CIFAR = BENCHMARKS["quick"], BENCHMARKS["laptop"]


class TwoBenchmarks(Explorer):
    """Adds the menu `benchmark`, whose value `frame` and `draw` are given. The button trains on the bundled data."""

    frame_controls: tuple[str, ...] = ("benchmark",)

    def __init__(
        self,
        bundled: Iterable[Result],
        cifar: Iterable[Result],
        presets: Mapping[str, Mapping[str, Any]] | None = None,
        **controls: Any,
    ) -> None:
        self.runs = {BUNDLED: list(bundled), CIFAR: list(cifar)}
        menu = choice("data", {"Fashion-MNIST": BUNDLED, "CIFAR-100 (recorded)": CIFAR})
        super().__init__(presets, **controls, benchmark=menu)

    @property
    def source(self) -> str:  # type: ignore[override]
        benchmark = self.controls["benchmark"].value
        return plots.source_label([*self.runs[benchmark], *self.trained_on(benchmark)])

    def trained_on(self, benchmark: str) -> list[Result]:
        return self.trained if benchmark == BUNDLED else []

    def _train(self) -> None:
        self.set(benchmark=BUNDLED)
        super()._train()


def having(runs: Iterable[Result], **settings: Any) -> list[Result]:
    """The runs with these settings."""
    return [run for run in runs if all(run.settings.get(name) == value for name, value in settings.items())]


def mark_trained(axes: Axes, points: Iterable[tuple[float, float]]) -> None:
    """Stars for the student's own runs. One beyond the limits stands at the edge, with its true place beside it."""
    for point in points:
        x, y = np.clip(point[0], *axes.get_xlim()), np.clip(point[1], *axes.get_ylim())
        axes.plot(x, y, "*", color=plots.INK, markersize=11, clip_on=False)
        if (x, y) != tuple(point):
            axes.annotate(f"({point[0]:.3g}, {point[1]:.3g})", (x, y), (7, 4), textcoords="offset points", fontsize=8)


def span(values: Iterable[float], below: float = 0.1, above: float = 0.1) -> tuple[float, float]:
    """Axis limits around `values`, with these shares of their range to spare."""
    found = list(values)
    low, high = min(found), max(found)
    width = (high - low) or abs(high) or 1.0
    return low - below * width, high + above * width
