"""Notebook 05: API's added channels, and the rule that hands them out."""

import math
from collections.abc import Callable
from decimal import Decimal
from itertools import cycle, pairwise
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.checks import counted
from cltoolkit.course import Lesson, attempt, exercise, expect, expect_same_space, random_basis, slider
from cltoolkit.course.comparison import (
    BUNDLED,
    CIFAR,
    DATA_NAMES,
    TRAINED_KEY,
    TwoBenchmarks,
    mark_trained,
    span,
)
from cltoolkit.course.explorer import having
from cltoolkit.devices import own_random_stream
from cltoolkit.experiments import recorded, study
from cltoolkit.figures.diagrams import layer_diagram as layer_diagram
from cltoolkit.methods import added_channels
from cltoolkit.models import build_network
from cltoolkit.plots.shapes import draw_bars, draw_boxes
from cltoolkit.results import Result
from cltoolkit.settings import Settings, with_settings

PAPER = {"The paper's values": {"rho": 0.5, "K": 10}}
IMAGE_SHAPES = {BUNDLED: (1, 14, 14), CIFAR: (3, 32, 32)}  # so that a recorded run's layers are known without its data
_OLD_SHOWN, _NEW_SHOWN, _ROWS_SHOWN = 8, 20, 4  # columns and rows of a weight
_SHORTFALL = to_rgba(plots.ADDED, 0.35)


class ShortfallExplorer(TwoBenchmarks):
    """API Eq. 11 at one moment of an API run: each layer's GRR, and the columns that its shortfall buys."""

    size = (9.0, 3.9)

    def __init__(self, run: Result) -> None:
        cifar = recorded("api", CIFAR)[0]
        self.shapes = {each.benchmark: _weight_shapes(each) for each in (run, cifar)}
        length = min(len(run.tasks), len(cifar.tasks))
        super().__init__(
            [run],
            [cifar],
            {**PAPER, "Generous": {"rho": 0.8, "K": 20}},
            rho=slider("target ρ", [round(0.05 * step, 2) for step in range(21)], start=0.5),
            K=slider("K", (0, 2, 5, 10, 15, 20), start=10),
            task=slider("before task", range(2, length + 1), start=min(4, length)),
        )

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        bars, weights = figure.subplots(1, 2, width_ratios=(1, 1.25))
        layers = self.runs[benchmark][0].layers
        bars.set(ylim=(0, 1.12), yticks=np.linspace(0, 1, 5), xlim=(-0.6, len(layers) - 0.2))
        bars.set_title("Each layer's GRR before it grows (grr_before)")
        bars.set_xticks(range(len(layers)), layers)
        key = [Patch(color=plots.FREE, label="GRR"), Patch(color=_SHORTFALL, label="shortfall below ρ")]
        bars.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2)

        weights.set(title="The right-hand edge of each weight", xlim=(-_OLD_SHOWN, _NEW_SHOWN + 9), xticks=[])
        weights.set(ylim=(len(layers) - 0.5, -0.5), yticks=range(len(layers)), yticklabels=layers, frame_on=False)
        weights.tick_params(length=0)
        key = [Patch(color=plots.PROTECTED, label="original columns"), Patch(color=plots.ADDED, label="new columns")]
        weights.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2)
        return bars, weights

    def draw(self, axes: Any, rho: float, K: float, task: int, benchmark: str) -> str:
        bars, weights = axes
        grr = self.runs[benchmark][0].series("grr_before")[task - 1]
        draw_bars(bars, np.maximum(grr, rho), _SHORTFALL)
        draw_bars(bars, grr, plots.FREE)
        for place, value in enumerate(grr):
            bars.text(place, 1.03, _exact_enough(value, rho, K), ha="center", weight="bold")
        bars.axhline(rho, color=plots.INK, linestyle="--", linewidth=1.2)
        bars.text(len(grr) - 0.45, rho + 0.03, "ρ", weight="bold", fontsize=11)

        total, half, old, new = 0, min(0.3, 0.07 * len(grr)), [], []
        for place, (value, (outputs, channels, *kernel)) in enumerate(zip(grr, self.shapes[benchmark], strict=True)):
            added = added_channels(value, rho, K)
            total += added * (outputs * int(np.prod(kernel)) + channels)  # the new weights, and B
            rows = list(pairwise(np.linspace(place - half, place + half, _ROWS_SHOWN + 1)))
            old += [(column, column + 1, *row) for column in range(-min(channels, _OLD_SHOWN), 0) for row in rows]
            new += [(column, column + 1, *row) for column in range(added) for row in rows]
            weights.text(added + 0.5, place, f"+{counted(added, 'channel' if kernel else 'input')}", va="center")
        for cells, colour in ((old, plots.PROTECTED), (new, plots.ADDED)):
            draw_boxes(weights, cells, facecolor=colour, edgecolor="white", linewidth=0.5)
        share = 100 * total / self.runs[benchmark][0].parameters
        return f"Task {task} would add {total:,} parameters: {share:.1f} % of the original network."


def _exact_enough(grr: float, rho: float, K: float) -> str:
    """Three decimals, or more if Eq. 11 worked by hand would round the other way."""
    wanted = added_channels(grr, rho, K)
    texts = (f"{grr:.{places}f}" for places in range(3, 9))

    def by_hand(text: str) -> int:
        """In exact decimals, where 10 × (0.3 − 0.25) is a half. In floats it is just less."""
        return max(0, math.floor(Decimal(str(K)) * (Decimal(str(rho)) - Decimal(text)) + Decimal("0.5")))

    return next((text for text in texts if by_hand(text) == wanted), str(grr))


def _weight_shapes(run: Result) -> list[torch.Size]:
    with own_random_stream(torch.device("cpu")):
        network = build_network(with_settings(Settings(), run.settings), IMAGE_SHAPES[run.benchmark], [1])
    return [layer.weight.shape for layer in network.layers.values()]


class BudgetExplorer(TwoBenchmarks):
    """Recorded API runs over ρ and K: accuracy against memory (API Fig. 6), and the channels that were added.

    The controls offer whatever is recorded. Where a setting has several seeds, it shows their mean.
    """

    size = (9.0, 4.4)
    method = "api"
    train_controls = ("rho", "K")

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        bundled, cifar = study("growth", BUNDLED), study("growth", CIFAR)
        self.rhos, self.Ks = (sorted({run.settings[name] for run in (*bundled, *cifar)}) for name in ("rho", "K"))
        self.fixed = {BUNDLED: recorded("dualgpm", BUNDLED), CIFAR: recorded("dualgpm", CIFAR)[:1]}  # the same seeds
        rho, K = min(self.rhos, key=lambda rho: abs(rho - 0.5)), min(self.Ks, key=lambda K: abs(K - 10))
        controls = {"rho": slider("target ρ", self.rhos, start=rho, always=True), "K": slider("K", self.Ks, start=K)}
        super().__init__(bundled, cifar, PAPER if (rho, K) == (0.5, 10) else None, **controls)

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        layout: Any = [["trade", "channels"], ["trade", "history"]]
        trade, channels, history = figure.subplot_mosaic(layout, width_ratios=(1.15, 1)).values()
        runs, fixed = self.runs[benchmark], self.fixed[benchmark]
        for K, marker, style in zip(self.Ks, cycle("o^sv"), cycle((":", "-", "--"))):
            groups = list(filter(None, (having(runs, rho=rho, K=K) for rho in self.rhos)))
            line = np.array([_mean(group, _point) for group in groups]).reshape(-1, 2).T
            trade.plot(*line, marker + style, color=plots.ADDED, alpha=0.7, linewidth=1, label=f"K = {K:g}, ρ rising")
            lowest, highest = ([end(run.acc for run in group) for group in groups] for end in (min, max))
            trade.vlines(line[0], lowest, highest, color=plots.ADDED, alpha=0.3, linewidth=1)
        trade.plot(*_mean(fixed, _point), "D", color=plots.PROTECTED, label="dualgpm")
        trade.plot([], [], **TRAINED_KEY)
        memory, accuracy = zip(*map(_point, [*runs, *fixed]), strict=True)
        trade.set(xlim=span(memory), ylim=span(accuracy, 0.3, 0.3), title="Accuracy against memory", ylabel="ACC (%)")
        trade.set_xlabel("memory, mean over the tasks (thousand numbers)")
        trade.legend(loc="lower right", borderaxespad=0, labelspacing=0.2)

        layers, most = runs[0].layers, max(_channels(run).max() for run in runs)
        channels.set(title="Channels added over all tasks", xlim=(-0.6, len(layers) - 0.4), ylim=(0, 1.2 * most + 1))
        channels.set_xticks(range(len(layers)), layers)

        tasks = np.arange(1, len(fixed[0].tasks) + 1)
        history.plot(tasks, _mean(fixed, lambda run: run.memory) / 1000, color=plots.PROTECTED, label="dualgpm")
        history.fill_between([], [], color=plots.ADDED, linewidth=0, alpha=0.8, label="api: added parameters")
        history.fill_between([], [], color=plots.MUTED, linewidth=0, alpha=0.3, label="api: bases")
        history.set(xlim=(1, tasks[-1]), ylim=(0, 1.3 * max(run.memory.max() for run in runs) / 1000))
        history.set(title="Memory", ylabel="thousand numbers")
        history.legend(loc="upper left", borderaxespad=0, labelspacing=0.1, fontsize=8)
        plots.task_axis(history)
        return trade, channels, history

    def draw(self, axes: Any, rho: float, K: float, benchmark: str) -> str:
        trade, channels, history = axes
        runs, opening = having(self.runs[benchmark], rho=rho, K=K), f"{DATA_NAMES[benchmark]}, ρ = {rho:g}, K = {K:g}"
        mark_trained(trade, map(_point, self.trained_on(benchmark)))
        if not runs:
            return f"{opening}: no run is recorded."
        memory, accuracy = _mean(runs, _point)
        trade.plot(memory, accuracy, "o", markersize=14, markerfacecolor="none", markeredgewidth=2, color=plots.INK)
        added = _mean(runs, _channels)
        draw_bars(channels, added, plots.ADDED)
        for place, count in enumerate(added):
            channels.text(place, count, f"{count:.0f}", ha="center", va="bottom")
        bases, whole = _mean(runs, lambda run: (run.series("store"), run.memory)) / 1000
        tasks = np.arange(1, len(bases) + 1)
        history.fill_between(tasks, bases, color=plots.MUTED, linewidth=0, alpha=0.3)
        history.fill_between(tasks, bases, whole, color=plots.ADDED, linewidth=0, alpha=0.8)
        bwt, capacity = _mean(runs, lambda run: (run.bwt, run.capacity[-1]))
        return (
            f"{opening}: ACC {accuracy:.1f} % (DualGPM {_mean(self.fixed[benchmark], _point)[1]:.1f}), BWT {bwt:+.1f}, "
            f"memory {memory:.0f} thousand, final size {capacity:.0f} %."
        )


def _point(run: Result) -> tuple[float, float]:
    return float(run.memory.mean() / 1000), run.acc


def _channels(run: Result) -> np.ndarray:
    return np.nansum(run.series("added_channels"), axis=0)


def _mean(runs: list[Result], measure: Callable[[Result], Any]) -> np.ndarray:
    return np.mean([measure(run) for run in runs], axis=0)


@exercise
def check_grow_free(answer: Callable[[Tensor, int], Tensor]) -> str:
    for dim, rank, extra in ((6, 2, 3), (5, 0, 2), (9, 4, 1), (4, 3, 0), (3, 3, 18)):
        free, case = random_basis(dim, rank), f"{rank} free directions of {dim}, and {extra} new"
        wanted = torch.block_diag(free, torch.eye(extra, dtype=torch.float64, device="cpu"))
        mistakes = {
            "Rows of zeros are right for M. Here they would leave the new coordinates out of the free space, and so "
            "protected. Give each a column of its own.": subspace.embed(free, extra),
            "The new coordinates come last, so the identity goes at the bottom right.": wanted.roll(extra, 0),
            "Those are only the new directions. What was free stays free.": wanted[:, rank:],
        }
        expect_same_space(attempt(answer, case, free, extra), wanted, mistakes, case)
    return "Even a full layer, with no free direction at all, gets `extra` of them."


@exercise
def check_channels(answer: Callable[[float, float, float], int]) -> str:
    cases: list[tuple[float, float, float]] = [(grr, 0.5, 10) for grr in (0.12, 0.28, 0.9, 0.25, 0.47, 0.5, 0.53)]
    cases += [(0.0, 0.7, 15), (0.125, 0.75, 4), (0.3, 0.0, 10), (0.1, 0.9, 0), (0.03, 1.0, 40), (0.21, 0.3, 7.5)]
    for grr, rho, K in cases:
        wanted, shortfall = added_channels(grr, rho, K), K * (rho - grr)
        mistakes = {
            "A layer above the target gets nothing. It never shrinks: clip at 0.": min(round(shortfall), -1),
            "Channels are whole. Add 0.5, then take the floor.": shortfall,
            "You rounded up, as the authors' code does. Eq. 11 rounds to the nearest.": np.ceil(shortfall),
            "You rounded down (Python's `round` does so at 2.5). Add 0.5, then take the floor.": np.floor(shortfall),
            "The shortfall is ρ − GRR, with its sign.": added_channels(rho, grr, K),
        }
        case = f"GRR {grr}, ρ = {rho} and K = {K}"
        expect(attempt(answer, case, grr, rho, K), wanted, mistakes, case)
    return "The library has it as `cl.added_channels`."
