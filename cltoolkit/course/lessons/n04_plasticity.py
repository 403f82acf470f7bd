"""Notebook 04: the gradient retention ratio, and what it predicts."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.course import Lesson, attempt, exercise, expect, random_basis, slider
from cltoolkit.course.comparison import (
    BUNDLED,
    CIFAR,
    TRAINED_KEY,
    TwoBenchmarks,
    mark_trained,
    span,
)
from cltoolkit.course.controls import Row
from cltoolkit.course.explorer import having
from cltoolkit.experiments import study
from cltoolkit.plots.charts import MEASURES
from cltoolkit.plots.shapes import draw_bars, draw_cut, frame_spectrum
from cltoolkit.results import Result

# What AGRR is set against in API Fig. 3 and 11: an axis label, and the value for each task.
OUTCOMES: dict[str, Callable[[Result], np.ndarray]] = {
    "mean length of the projected gradient": MEASURES["gradient"][1],
    "accuracy when just learned (%)": MEASURES["newest"][1],
}


class RetentionExplorer(TwoBenchmarks):
    """From ε to the cut, to what each layer keeps of the gradient, to what the task then learns.

    `sweep` holds runs at several constant ε and seeds, and `spectra` is a run that measured "spectrum".
    """

    size = (9.0, 4.6)
    frame_controls = ("benchmark", "task")
    method = "dualgpm"
    train_controls = ("epsilon",)

    def __init__(self, lesson: Lesson, sweep: Iterable[Result], spectra: Result) -> None:
        self.lesson = lesson
        self.spectra = {BUNDLED: spectra, CIFAR: study("retention", CIFAR)[0]}
        bundled, cifar = list(sweep), study("epsilon", CIFAR)
        self.length = max(2, min(len(run.tasks) for run in bundled))
        epsilons = sorted({run.settings["epsilon"] for run in (*bundled, *cifar)})
        super().__init__(
            bundled,
            cifar,
            epsilon=slider(
                "threshold ε",
                epsilons,
                start=min((run.settings["epsilon"] for run in bundled), key=lambda each: abs(each - 0.97)),
            ),
            task=slider("learning task", range(2, self.length + 1)),
        )

    def frame(self, figure: plots.Picture, benchmark: str, task: int) -> Any:
        (spectrum, kept), scatters = figure.subplots(2, 2)
        task = min(task, len(self.runs[benchmark][0].tasks))
        runs, layers = self.runs[benchmark], self.runs[benchmark][0].layers
        frame_spectrum(spectrum, f"1. The cut, in layer {layers[1]} after task 1", len(self._shares(benchmark)))

        kept.set(title=f"2. What is kept of task {task}'s gradient", ylabel="GRR", ylim=(0, 1))
        kept.set(xlim=(-0.6, len(layers) - 0.4), xticks=range(len(layers)), xticklabels=layers)
        kept.bar(range(len(layers)), 1, 0.6, color=plots.FAINT, alpha=0.5)

        titles = ("3. How far it moves", "4. How well it learns")
        for axes, title, (label, outcome) in zip(scatters, titles, OUTCOMES.items(), strict=True):
            points = _points(runs, outcome, task)
            axes.plot(*points.T, "o", color=plots.MUTED, alpha=0.5, label="one run")
            axes.set(xlabel=f"AGRR before task {task}", ylabel=textwrap.fill(label, 20))
            axes.set(xlim=(0, 1.15 * points[:, 0].max()), ylim=span(points[:, 1], 0.25, 0.25))
            axes.set_title(f"{title} (correlation {np.corrcoef(points.T)[0, 1]:.2f})")
        scatters[0].plot([], [], "o", color=plots.FREE, markersize=8, label="this ε, each seed")
        scatters[0].plot([], [], **TRAINED_KEY)
        scatters[0].legend(loc="upper left", borderaxespad=0, handletextpad=0, labelspacing=0.2)
        return spectrum, kept, scatters

    def draw(self, axes: Any, epsilon: float, task: int, benchmark: str) -> str:
        spectrum, kept, scatters = axes
        shares = self._shares(benchmark)
        count = subspace.energy_cut(torch.tensor(shares, device="cpu"), epsilon)
        draw_cut(spectrum, shares, count)

        task = min(task, len(self.runs[benchmark][0].tasks))
        for panel, outcome in zip(scatters, OUTCOMES.values(), strict=True):
            mark_trained(panel, _points(self.trained_on(benchmark), outcome, task))
        runs = [*self.runs[benchmark], *self.trained_on(benchmark)]
        chosen = [run for run in having(runs, epsilon=epsilon) if len(run.tasks) >= task]
        if not chosen:
            return f"ε = {epsilon:g} protects {count} directions here. There is no run at this ε on these data."
        grr = np.array([run.grr[task - 1] for run in chosen])  # (seeds, layers)
        draw_bars(kept, grr.mean(0), plots.FREE)
        kept.vlines(range(grr.shape[1]), grr.min(0), grr.max(0), color=plots.INK)
        kept.axhline(grr.mean(), color=plots.INK, linestyle="--", linewidth=1)
        kept.text(-0.57, grr.mean() + 0.02, "AGRR", fontsize=8)

        for panel, outcome in zip(scatters, OUTCOMES.values(), strict=True):
            panel.plot(*_points(chosen, outcome, task).T, "o", color=plots.FREE, markersize=8, zorder=1.5)
        accuracy = [run.accuracy[task - 1, task - 1] for run in chosen]
        return (
            f"ε = {epsilon:g} protects {count} directions here. AGRR is {grr.mean():.2f}, and task {task} reaches "
            f"{np.mean(accuracy):.1f} % ({min(accuracy):.1f} to {max(accuracy):.1f} over the seeds)."
        )

    def settings(self, epsilon: float) -> dict[str, Any]:
        return {"epsilon": epsilon, "ramp": 0, "tasks": self.length}

    def rows(self) -> list[Row]:
        """With the place of each star."""
        rows = super().rows()
        for row, run in zip(rows, self.trained, strict=True):
            for task in range(2, len(run.tasks) + 1):
                row[f"AGRR {task}"] = round(run.agrr[task - 1], 3)
                row[f"task {task} reaches"] = round(run.accuracy[task - 1, task - 1], 1)
        return rows

    def _shares(self, benchmark: str) -> np.ndarray:
        return np.array(self.spectra[benchmark].tasks[0]["spectrum"][1])


def _points(runs: list[Result], outcome: Callable[[Result], np.ndarray], task: int) -> np.ndarray:
    """NaN for a run that ended before this task."""
    points = [(run.agrr[task - 1], outcome(run)[task - 1]) if task <= len(run.tasks) else (np.nan,) * 2 for run in runs]
    return np.array(points).reshape(-1, 2)


def _rows_and_bases() -> Iterator[tuple[str, Tensor, Tensor]]:
    sizes = ((5, 8, 3), (6, 6, 2), (4, 7, 0), (3, 5, 5), (1, 3, 1), (40, 25, 19))
    for (count, dim, rank), scale in zip(sizes, (1, 50, 1, 1, 1, 1e-4), strict=True):
        rows = scale * torch.randn(count, dim, dtype=torch.float64, device="cpu")
        yield f"shape {(count, dim)} and {rank} protected directions", rows, random_basis(dim, rank)


@exercise
def check_retention(answer: Callable[[Tensor, Tensor], float]) -> str:
    for case, G, M in _rows_and_bases():
        removed = G @ M @ M.T
        kept = G - removed
        wanted, free = kept.norm() / G.norm(), 1 - M.shape[1] / len(M)
        mistakes = {
            "That is the share that is removed. GRR is the share that is kept.": removed.norm() / G.norm(),
            "That is the ratio of energies. Take lengths: no squares.": wanted**2,
            "Lengths at right angles do not add up: the kept share is not 1 minus the removed one.": (
                1 - removed.norm() / G.norm()
            ),
            "That is the length of what is kept. Divide it by the length of G.": kept.norm(),
            "The ratio is upside down. GRR is at most 1.": 1 / wanted,
            "You averaged over the rows. Take one norm of the whole matrix.": (kept.norm(dim=1) / G.norm(dim=1)).mean(),
            "That is the spectral norm. Use .norm(), over all entries.": (
                torch.linalg.norm(kept, 2) / torch.linalg.norm(G, 2)
            ),
            "That counts the free directions. GRR depends on the gradient too.": free,
        }
        expect(attempt(answer, case, G, M), wanted, mistakes, case)
    return "It is 1 when nothing is protected, and 0 when the layer is full."


@exercise
def check_retention_of_each(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    for case, X, M in _rows_and_bases():
        free = X - X @ M @ M.T
        wanted, protected = free.norm(dim=1) / X.norm(dim=1), (X @ M).norm(dim=1) / X.norm(dim=1)
        mistakes = {
            "That is one ratio for the whole batch. Take a norm for each row, with dim=1.": free.norm() / X.norm(),
            "You took the norms down the columns. Each input is a row: dim=1.": free.norm(dim=0) / X.norm(dim=0),
            "That is each input's protected share. Keep the free part.": protected,
            "Lengths at right angles do not add up: the free share is not 1 minus the protected one.": 1 - protected,
            "Those are ratios of energies. Take lengths: no squares.": wanted**2,
            "Those are the free parts' lengths. Divide each by its input's.": free.norm(dim=1),
            "You divided by the length of the whole batch. Each input has its own.": free.norm(dim=1) / X.norm(),
        }
        expect(attempt(answer, case, X, M), wanted, mistakes, case)
    return "No label and no backward pass was needed."
