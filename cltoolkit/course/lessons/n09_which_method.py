"""Notebook 09: the families of continual-learning methods, side by side."""

from collections.abc import Callable
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from torch import Tensor

from cltoolkit import plots
from cltoolkit.course import Explorer, Mistake, choice, exercise, expect, slider
from cltoolkit.course.comparison import CIFAR, span
from cltoolkit.experiments import recorded
from cltoolkit.plots.accuracy import draw_matrix
from cltoolkit.results import Result

FAMILIES = {
    "references": ("finetune", "joint"),
    "penalties and distillation": ("ewc", "mas", "afec", "ags-cl", "lwf"),
    "replay": ("er", "gem", "a-gem"),
    "soft projection": ("owm", "rgo", "fs-dgpm", "connector"),
    "hard projection": ("gpm", "dualgpm", "adam-nscl", "gpm+sd"),
    "private parameters": ("api", "trgp", "trgp+sd"),
}
_COSTS: dict[str, tuple[str, Callable[[Result], float]]] = {
    "BWT": ("BWT (further right: less forgotten)", lambda run: run.bwt),
    "memory": ("numbers kept at the end, in millions", lambda run: run.memory[-1] / 1e6),
    "time": ("minutes on one busy core (only the seeds run on one type of processor)", lambda run: run.seconds / 60),
}


def on_one_processor(runs: list[Result]) -> list[Result]:
    """The records come from two processors, and only times from the same one can be compared."""
    return [run for run in runs if run.provenance["hardware"] == _usual_processor()]


@cache
def _usual_processor() -> str:
    return str(recorded("joint", CIFAR)[0].provenance["hardware"])


@plots.drawing()
def family_diagram() -> plots.Picture:
    """Two quadratic losses over two weights, and where each family's steps lead."""
    old, new, goal = np.diag([0.12, 6.0]), np.array([[1.0, -0.35], [-0.35, 1.0]]), np.array([2.2, 1.6])
    spring = np.diag([0.7, 3.0])  # a diagonal guess at the old loss, and not quite right

    def path(gradient: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        points = [np.zeros(2)]
        for _ in range(300):
            points.append(points[-1] - 0.05 * gradient(points[-1]))
        return np.array(points)

    paths = {
        "Fine-tuning: follow the new loss": ("finetune", path(lambda w: new @ (w - goal))),
        "Penalty: a spring to the old weights": ("ewc", path(lambda w: new @ (w - goal) + spring @ w)),
        "Replay: descend both losses": ("er", path(lambda w: new @ (w - goal) + old @ w)),
        "Projection: move along the valley": ("dualgpm", path(lambda w: new @ (w - goal) * (1, 0))),
    }
    figure, panels = plots.new_figure(2, 2, size=(8.0, 5.4))
    for axes, (title, (method, points)) in zip(panels.flat, paths.items(), strict=True):
        _contours(axes, old, np.zeros(2), plots.PROTECTED)
        _contours(axes, new, goal, plots.FREE)
        axes.plot(*points.T, color=plots.INK, marker="o", markevery=[0], markerfacecolor="white")
        axes.plot(*points[-1], **plots.method_style(method) | {"markersize": 9})
        axes.set(title=title, xlim=(-1.6, 4.4), ylim=(-0.8, 2.9), aspect="equal", xticks=[], yticks=[])
    panels[1, 0].set(xlabel="weight 1", ylabel="weight 2")
    panels[0, 0].text(-1.5, -0.72, "low loss on the old task", color=plots.PROTECTED)
    panels[0, 0].text(-1.5, 2.3, "low loss on the new task", color=plots.FREE)
    figure.note("a sketch: gradient descent on two weights, from the old task's solution (○)")
    return figure


def _contours(axes: Axes, curvature: np.ndarray, centre: np.ndarray, colour: str) -> None:
    values, directions = np.linalg.eigh(curvature)
    angle = float(np.degrees(np.arctan2(directions[1, 0], directions[0, 0])))
    for radius in (0.4, 0.8, 1.2):
        width, height = 2 * radius / np.sqrt(values)
        axes.add_patch(Ellipse(tuple(centre), width, height, angle=angle, color=colour, alpha=0.13, linewidth=0))


class MethodExplorer(Explorer):
    """Recorded runs of every method: ACC against one of its costs, beside any one run's accuracy matrix."""

    size = (9.0, 4.4)
    frame_controls = ("cost",)

    def __init__(self) -> None:
        self.runs = {method: recorded(method, CIFAR) for family in FAMILIES.values() for method in family}
        self.source = plots.source_label(run for runs in self.runs.values() for run in runs)
        self.source += "; bars: range over seeds; hollow: stores images"
        super().__init__(
            family=choice("show", FAMILIES.keys(), start="penalties and distillation"),
            method=choice("beside", self.runs.keys(), start="dualgpm"),
            cost=choice("against", _COSTS.keys()),
            seed=slider("its seed", (0, 1, 2)),
        )

    def frame(self, figure: plots.Picture, cost: str) -> Any:
        scores, matrix = figure.subplots(1, 2, width_ratios=(3, 2))
        points = np.array([self._centre(method, cost) for method in self.runs])
        scores.plot(*points.T, ".", color=plots.FAINT, markersize=7)
        if cost == "memory":
            scores.set_xscale("symlog", linthresh=0.1, linscale=0.5)
            scores.set(xticks=(0, 0.1, 1, 10, 100), xticklabels=("0", "0.1", "1", "10", "100"), xlim=(-0.03, 3000))
        else:
            scores.set(xlim=span(np.concatenate([self._costs(method, cost) for method in self.runs]), 0.06, 0.33))
        scores.set(xlabel=_COSTS[cost][0], ylabel="ACC (%)", ylim=span(points[:, 1]))
        scores.set_title("Faint dots: all the other methods")
        figure.colorbar(draw_matrix(matrix, np.full((20, 20), np.nan)), label="test accuracy (%)", shrink=0.75)
        matrix.set_title(" ")
        return scores, matrix

    def draw(self, panels: Any, family: str, method: str, cost: str, seed: int) -> str:
        scores, matrix = panels
        names = list(dict.fromkeys((*FAMILIES[family], method)))
        centres = {name: self._centre(name, cost) for name in names}
        gap, height = 0.05 * np.ptp(scores.get_ylim()), np.inf
        column = (scores.transAxes + scores.transData.inverted()).transform((0.8, 0))[0]  # where the names stand
        for name in sorted(names, key=lambda name: -centres[name][1]):
            (x, y), style = centres[name], plots.method_style(name)
            costs, accuracies = self._costs(name, cost), [run.acc for run in self.runs[name]]
            left, right, low, high = min(costs), max(costs), min(accuracies), max(accuracies)
            scores.plot([left, right, np.nan, x, x], [y, y, np.nan, low, high], color=style["color"], linewidth=1)
            face = "white" if self.runs[name][0].stored_images.any() else style["color"]
            scores.plot(x, y, **style, markersize=8, markerfacecolor=face, markeredgewidth=1.6)
            height = min(y, height - gap)  # so that no two names overlap
            weight = "bold" if name == method else "normal"
            scores.plot([x, column], [y, height], color=plots.FAINT, linewidth=0.7, zorder=1)
            scores.text(column, height, f"  {name}", va="center", color=plots.INK, weight=weight)

        runs = self.runs[method]
        run = runs[min(seed, len(runs) - 1)]
        frame = matrix.images[0]
        matrix.imshow(run.accuracy, cmap=frame.cmap, norm=frame.norm, extent=frame.get_extent())
        matrix.set_title(f"{method}, seed {run.seed}" + " (the only one recorded)" * (len(runs) == 1))
        images = f", with {run.stored_images[-1]:,} images" * bool(run.stored_images.any())
        kept = f"{run.memory[-1] / 1e6:.2f} M numbers kept{images}"
        return f"That run: ACC {run.acc:.1f} %, BWT {run.bwt:+.1f}, {kept}."

    def _costs(self, method: str, cost: str) -> list[float]:
        runs = on_one_processor(self.runs[method]) if cost == "time" else self.runs[method]
        return [_COSTS[cost][1](run) for run in runs]

    def _centre(self, method: str, cost: str) -> tuple[float, float]:
        """ACC is that of all seeds, whichever the cost."""
        return fmean(self._costs(method, cost)), fmean(run.acc for run in self.runs[method])


@exercise
def check_fisher(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    for count in (9, 1):
        deltas, X = (torch.randn(count, width, dtype=torch.float64, device="cpu") for width in (3, 5))
        each = deltas[:, :, None] * X[:, None, :]
        mistakes = {
            "You squared the batch's mean gradient, in which signs cancel. Square first.": each.mean(0).square(),
            "That is the sum over the images. Take their mean.": each.square().sum(0),
            "That is the mean gradient itself. Square each image's.": each.mean(0),
        }
        expect(answer(deltas, X), each.square().mean(0), mistakes, f"{count} images")
    return "One matrix product gives every image's squared gradient, without ever forming one."


@exercise
def check_reservoir(answer: Callable[[list[int], int, int, int], object]) -> str:
    size, count, trials = 4, 16, 1500
    stayed = np.zeros(count)
    for _ in range(trials):
        buffer: list[int] = []
        for item in range(count):
            answer(buffer, size, item, item + 1)
        if len(buffer) != size:
            raise Mistake(f"After {count} items the buffer should hold {size}, but yours holds {len(buffer)}.")
        stayed[buffer] += 1 / trials
    early, late, fair = stayed[:size].mean(), stayed[-size:].mean(), size / count
    if np.abs(stayed - fair).max() > 0.06:  # over five standard errors
        favoured = "late" if late > early else "early"
        raise Mistake(
            f"Every item should stay with chance {fair:.2f}. Yours favours {favoured} ones: "
            f"the first stay with {early:.2f}, and the last with {late:.2f}."
        )
    return "Every item has the same chance, and you never had to know how many were coming."
