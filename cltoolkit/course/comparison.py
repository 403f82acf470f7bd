"""Explorers that show the bundled benchmark, and can switch to recorded CIFAR-100 runs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.course.controls import choice
from cltoolkit.course.explorer import Explorer
from cltoolkit.course.lesson import BENCHMARKS
from cltoolkit.results import Result

BUNDLED, CIFAR = BENCHMARKS["quick"], BENCHMARKS["laptop"]
DATA_NAMES = {BUNDLED: "Fashion-MNIST", CIFAR: "CIFAR-100"}
_STAR: dict[str, Any] = {"marker": "*", "linestyle": "", "color": plots.INK, "markersize": 11}
TRAINED_KEY = {**_STAR, "label": "trained by you"}  # for a legend: `axes.plot([], [], **TRAINED_KEY)`
_TOUCHING = 16  # pixels


class TwoBenchmarks(Explorer):
    """Adds the menu `benchmark`, whose value `frame` and `draw` are given. The button trains on the bundled data."""

    frame_controls: tuple[str, ...] = ("benchmark",)
    train_view = MappingProxyType({"benchmark": BUNDLED})

    def __init__(
        self,
        bundled: Iterable[Result],
        cifar: Iterable[Result],
        presets: Mapping[str, Mapping[str, Any]] | None = None,
        **controls: Any,
    ) -> None:
        self.runs = {BUNDLED: list(bundled), CIFAR: list(cifar)}
        self.given = self.runs[BUNDLED]
        menu = choice("data", {DATA_NAMES[BUNDLED]: BUNDLED, f"{DATA_NAMES[CIFAR]} (recorded)": CIFAR})
        super().__init__(presets, **controls, benchmark=menu)

    def shown(self) -> list[Result]:
        benchmark = self.controls["benchmark"].value
        return [*self.runs[benchmark], *self.trained_on(benchmark)]

    def trained_on(self, benchmark: str) -> list[Result]:
        return self.trained if benchmark == BUNDLED else []


def mark_trained(axes: Axes, points: Iterable[Iterable[float]]) -> None:
    """Stars for the student's own runs, numbered as in the table. Stars that touch share a label.

    One beyond the limits stands at the edge, and its label says so. One at NaN is left out, and keeps its number.
    """
    true = np.array([tuple(point) for point in points]).reshape(-1, 2)
    if not len(true):
        return
    shown = true.clip(*np.sort([axes.get_xlim(), axes.get_ylim()]).T)
    axes.plot(*shown.T, **_STAR, clip_on=False)
    on_screen = axes.transData.transform(shown)
    labels: dict[int, list[str]] = defaultdict(list)
    for index in np.flatnonzero(np.isfinite(true).all(axis=1)).tolist():
        beyond = (shown[index] != true[index]).any()
        touching = (other for other in labels if math.dist(on_screen[other], on_screen[index]) < _TOUCHING)
        labels[next(touching, index)].append(f"{index + 1} (off the scale)" if beyond else f"{index + 1}")
    for index, words in labels.items():
        side = -1 if on_screen[index, 0] > axes.bbox.x0 + 0.7 * axes.bbox.width else 1
        style: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "bottom", "weight": "bold", "fontsize": 8}
        style["bbox"] = {"boxstyle": "square, pad=0.12", "facecolor": plots.INK, "linewidth": 0}  # unlike other labels
        axes.annotate(", ".join(words), shown[index], (7 * side, 5), textcoords="offset points", color="white", **style)


def span(values: Iterable[float], below: float = 0.1, above: float = 0.1) -> tuple[float, float]:
    """Axis limits around `values`, with these shares of their range to spare."""
    found = list(values)
    low, high = min(found), max(found)
    width = (high - low) or abs(high) or 1.0
    return low - below * width, high + above * width
