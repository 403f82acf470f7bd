"""Notebook 13: five other methods that grow a network, beside API."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from cltoolkit import plots
from cltoolkit.course import Explorer, attempt, choice, exercise, expect, slider
from cltoolkit.course.comparison import CIFAR, span
from cltoolkit.experiments import study
from cltoolkit.experiments.studies import timings
from cltoolkit.figures.published import published_table
from cltoolkit.results import Result

GROWERS = ("rcl", "den", "apd", "ccll", "rkr", "api")

_FROZEN: dict[str, Any] = {"facecolor": plots.PROTECTED, "edgecolor": "white", "label": "shared, and frozen"}
_MOVING: dict[str, Any] = {
    "facecolor": plots.FREE,
    "edgecolor": "white",
    "hatch": "//",
    "label": "shared, and still learning",
}
_ADDED: dict[str, Any] = {"facecolor": plots.ADDED, "edgecolor": "white", "hatch": "..", "label": "added for task 2"}
_SPARSE = [(4.6 + x / 2, y / 2, 0.5, 0.5, _ADDED, "") for x, y in ((0, 4), (1, 1), (3, 5), (4, 2), (5, 0), (2, 3))]
_WIDER = [(2.5, -0.7, 3.7, 0.7, _ADDED, ""), (5.5, 0, 0.7, 3, _ADDED, "")]
# Each layer as a formula, and as blocks: (left, bottom, width, height, look, name). Rows are outputs.
_LAYERS: dict[str, tuple[str, list[tuple[Any, ...]]]] = {
    "RCL": ("more units; a search says how many", [(2.5, 0, 3, 3, _FROZEN, "W"), *_WIDER]),
    "DEN": ("more units, where the loss stays high", [(2.5, 0, 3, 3, _MOVING, "W"), *_WIDER]),
    "APD": ("diag(σ(m)) S + a sparse A", [(0, 0, 0.5, 3, _ADDED, "m"), (0.8, 0, 3, 3, _MOVING, "S"), *_SPARSE]),
    "CCLL": (
        "W, then a small filter and a gate",
        [(1.5, 0, 3, 3, _FROZEN, "W"), (5.2, 0, 0.9, 3, _ADDED, "3×3"), (6.6, 0, 0.5, 3, _ADDED, "g")],
    ),
    "RKR": (
        "diag(f) (W + (L R)ᵀ)",
        [
            (0, 0, 0.5, 3, _ADDED, "f"),
            (0.8, 0, 3, 3, _FROZEN, "W"),
            (4.5, 0, 0.7, 3, _ADDED, "Rᵀ"),
            (5.4, 2.3, 3, 0.7, _ADDED, "Lᵀ"),
        ],
    ),
    "API": (
        "W + V Bᵀ, with W's steps projected",
        [(0.8, 0, 3, 3, _MOVING, "W"), (4.5, 0, 0.7, 3, _ADDED, "V"), (5.4, 2.3, 3, 0.7, _ADDED, "Bᵀ")],
    ),
}


@plots.drawing()
def layer_diagram() -> plots.Picture:
    figure, panels = plots.new_figure(3, 2, size=(9.0, 4.2))
    for axes, (name, (formula, blocks)) in zip(panels.flat, _LAYERS.items(), strict=True):
        for left, bottom, width, height, look, symbol in blocks:
            axes.add_patch(Rectangle((left, bottom), width, height, **look))
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(left + width / 2, bottom + height / 2, symbol, ha="center", va="center", bbox=backing, size=9)
        if "+" in formula:
            axes.text(4.15, 1.5, "+", ha="center", va="center", size=13)
        axes.set(xlim=(-0.1, 8.5), ylim=(-0.9, 3.1), aspect="equal")
        axes.set_title(f"{name}\n{formula}", size=10)
        axes.axis("off")
    figure.legend(handles=[Patch(**look) for look in (_FROZEN, _MOVING, _ADDED)], loc="outside upper center", ncols=3)
    figure.note("a sketch of one layer as task 2 trains it; a row is an output, and a column an input")
    return figure


def minutes(run: Result) -> np.ndarray:
    """(T,) all the time up to each task but testing. So searches, extra phases and memory updates count."""
    return np.cumsum(sum(run.series(f"seconds_{stage}") for stage in ("before", "train", "after"))) / 60


def _timed(run: Result) -> np.ndarray:
    return np.full(len(run.tasks), minutes(timings()[run.method])[-1])


_COSTS: dict[str, tuple[str, Callable[[Result], np.ndarray]]] = {
    "capacity": ("capacity (% of the first network)", lambda run: run.capacity),
    "memory": ("numbers kept beyond the first network, in millions", lambda run: run.memory / 1e6),
    "time": ("minutes to train the first three tasks, on an idle machine", _timed),
}
_PUBLISHED = {"CIFAR100-sup": (2, "cifar100-sup"), "CIFAR-100": (8, CIFAR), "Mini-ImageNet": (8, "split-miniimagenet")}


class GrowthExplorer(Explorer):
    """Each method's accuracy against one of its costs as the tasks come, beside a table of the API paper."""

    size = (9.0, 4.2)
    frame_controls = ("cost", "table")

    def __init__(self) -> None:
        self.runs = {run.method: run for run in study("growers", CIFAR)}
        self.acc = {method: np.nanmean(run.accuracy, axis=1) for method, run in self.runs.items()}
        self.costs = {cost: {name: how(run) for name, run in self.runs.items()} for cost, (_, how) in _COSTS.items()}
        self.source = f"left: {plots.source_label(self.runs.values())}. Right: published"
        super().__init__(
            tasks=slider("tasks learned", range(5, 21), start=20),
            cost=choice("against", _COSTS.keys()),
            table=choice("published on", _PUBLISHED.keys()),
        )

    def frame(self, figure: plots.Picture, cost: str, table: str) -> Axes:
        ours, theirs = figure.subplots(1, 2, width_ratios=(3, 2))
        ours.set(xlabel=_COSTS[cost][0], ylabel="ACC so far (%)", title="Ours: a narrow AlexNet on Split CIFAR-100")
        ours.set_xlim(span(np.concatenate([*self.costs[cost].values()]), 0.04, 0.12))
        ours.set_ylim(span(np.concatenate([acc[4:] for acc in self.acc.values()])))
        number, benchmark = _PUBLISHED[table]
        rows = [row for row in published_table("api", number) if row.benchmark == benchmark]
        for row in rows:
            point = row.value("capacity"), row.value("acc")
            theirs.plot(*point, **plots.method_style(row.method), markersize=8)
            theirs.annotate(row.method, point, (7, 0), textcoords="offset points", va="center")
        theirs.set(xlabel="capacity (%)", ylabel="ACC (%)", title=f"API Table {number}: {table}")
        theirs.set_xlim(span((row.value("capacity") for row in rows), 0.1, 0.25))
        return ours

    def draw(self, axes: Axes, tasks: int, cost: str, table: str) -> str:
        costs = {method: spent[tasks - 1] for method, spent in self.costs[cost].items()}
        for method, spent in costs.items():
            axes.plot(*(point := (spent, self.acc[method][tasks - 1])), **plots.method_style(method), markersize=9)
            beside = (-8, -13) if method == "dualgpm" else (7, 0)  # CCLL lies just to its right
            axes.annotate(method, point, beside, textcoords="offset points", va="center")
        best, cheapest = max(GROWERS, key=lambda name: self.acc[name][tasks - 1]), min(GROWERS, key=costs.__getitem__)
        return (
            f"After {tasks} tasks, of the six that grow, {best} has the best ACC ({self.acc[best][tasks - 1]:.1f} %), "
            f"and {cheapest} has the lowest {cost} ({costs[cheapest]:.3g}). This is one seed."
        )


@exercise
def check_rectified(answer: Callable[..., Any]) -> str:
    for count, dim, outputs, rank in ((5, 4, 4, 2), (3, 6, 2, 1), (1, 3, 7, 3)):
        shapes = ((count, dim), (outputs, dim), (dim, rank), (rank, outputs), (outputs,))
        X, W, L, R, f = (torch.randn(shape, dtype=torch.float64, device="cpu") for shape in shapes)
        shared, own = X @ W.T, X @ L @ R
        mistakes = {
            "You left out f, which scales each output.": shared + own,
            "You left out the correction L R.": shared * f,
            "You left out the shared weight W. The correction is added to it.": own * f,
            "f scales the whole output, and you scaled only the correction.": shared + own * f,
            "f scales the whole output, and you scaled only W's part.": shared * f + own,
            "f multiplies the outputs. It is not a bias.": shared + own + f,
            "That has a column for each input. Like X, it should have a row for each.": ((shared + own) * f).T,
        }
        if dim == outputs:
            mistakes["L R is (d, outputs), so its transpose is what adds to W."] = X @ (W + L @ R).T * f
            mistakes["f scales the outputs, and you scaled the inputs."] = (X * f) @ (W.T + L @ R)
        case = f"X of shape {(count, dim)} and W of shape {(outputs, dim)}"
        expect(attempt(answer, case, X, W, L, R, f), (shared + own) * f, mistakes, case)
    return "With R = 0 and f = 1 this is the plain layer, which is where task 1 starts."


@exercise
def check_capacity(answer: Callable[..., Any]) -> str:
    for shapes, heads, rank, tasks in (([(8, 30), (5, 8)], 70, 2, 6), ([(3, 3)], 0, 1, 1), ([(9, 4)] * 3, 11, 5, 20)):
        body = sum(outputs * dim for outputs, dim in shapes)
        factors, scales = rank * sum(map(sum, shapes)), sum(outputs for outputs, _ in shapes)
        size, each = body + heads, factors + scales
        mistakes = {
            "That is the growth alone. A network that has not grown is at 100.": 100 * tasks * each / size,
            "That is a ratio. Give it in per cent.": 1 + tasks * each / size,
            "Task 1 has an L, an R and an f too.": 100 + 100 * (tasks - 1) * each / size,
            "You left out f: one more number for each output.": 100 + 100 * tasks * factors / size,
            "The heads are part of the first network.": 100 + 100 * tasks * each / body,
            "That is one task's share. Every task keeps its own.": 100 + 100 * each / size,
            "L R is never stored, only its two thin factors.": 100 + 100 * tasks * (body + scales) / size,
        }
        case = f"shapes {shapes}, {heads} numbers in the heads, rank {rank} and {tasks} task(s)"
        expect(attempt(answer, case, shapes, heads, rank, tasks), 100 + 100 * tasks * each / size, mistakes, case)
    return "A correction costs the sum of a layer's sides, and the layer their product. So wide networks grow least."
