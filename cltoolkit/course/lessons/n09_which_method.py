"""Notebook 09: the families of continual-learning methods, side by side."""

from collections import Counter
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from torch import Tensor

from cltoolkit import plots
from cltoolkit.course import Explorer, Mistake, attempt, choice, exercise, expect, slider
from cltoolkit.course.comparison import CIFAR, span
from cltoolkit.experiments import presets, recorded
from cltoolkit.experiments.records import SEEDS
from cltoolkit.experiments.studies import timings
from cltoolkit.plots.charts import draw_matrix
from cltoolkit.results import Result

FAMILIES = {
    family: tuple(name for name, row in presets.NAMED.items() if row.family == family) for family in presets.FAMILIES
}


def relative_times(runs: list[Result]) -> list[float]:
    """Their method's time as a multiple of DualGPM's, from runs of three tasks on an idle machine."""
    seconds = {method: run.seconds for method, run in timings().items()}
    return [seconds[method] / seconds["dualgpm"] for method in {run.method for run in runs} & seconds.keys()]


_COSTS: dict[str, tuple[str, Callable[[list[Result]], list[float]]]] = {
    "BWT": ("BWT (further right: less forgotten)", lambda runs: [run.bwt for run in runs]),
    "memory": ("numbers kept at the end, in millions", lambda runs: [run.memory[-1] / 1e6 for run in runs]),
    "time": ("time ÷ DualGPM's, for three tasks on an idle machine", relative_times),
}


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
        self.costs = {
            cost: {method: measure(runs) for method, runs in self.runs.items()} for cost, (_, measure) in _COSTS.items()
        }
        self.source = plots.source_label(run for runs in self.runs.values() for run in runs)
        self.source += "; hollow: stores images"
        super().__init__(
            family=choice("show", FAMILIES.keys(), start="penalties and distillation"),
            method=choice("beside", self.runs.keys(), start="dualgpm"),
            cost=choice("against", _COSTS.keys()),
            seed=slider("its seed", SEEDS),
        )

    def frame(self, figure: plots.Picture, cost: str) -> Any:
        scores, matrix = figure.subplots(1, 2, width_ratios=(3, 2))
        points = np.array([self._centre(method, cost) for method in self.runs])
        scores.plot(*points.T, ".", color=plots.FAINT, markersize=7)
        if cost == "memory":
            scores.set_xscale("symlog", linthresh=0.1, linscale=0.5)
            scores.set(xticks=(0, 0.1, 1, 10, 100), xticklabels=("0", "0.1", "1", "10", "100"), xlim=(-0.03, 3000))
        else:
            scores.set(xlim=span(np.concatenate([*self.costs[cost].values()]), 0.06, 0.33))
        scores.set(xlabel=_COSTS[cost][0], ylabel="ACC (%)", ylim=span(points[:, 1]))
        scores.set_title("Bars: the range over seeds. Faint dots: all the other methods")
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
            height = min(y, height - gap)  # so that no two names overlap
            weight = "bold" if name == method else "normal"
            scores.text(column, height, f"  {name}", va="center", color=plots.INK, weight=weight)
            costs, accuracies = self.costs[cost][name], [run.acc for run in self.runs[name]]
            left, right, low, high = min(costs), max(costs), min(accuracies), max(accuracies)
            scores.plot([left, right, np.nan, x, x], [y, y, np.nan, low, high], color=style["color"], linewidth=1)
            face = "white" if self.runs[name][0].stored_images.any() else style["color"]
            scores.plot(x, y, **style, markersize=8, markerfacecolor=face, markeredgewidth=1.6)
            scores.plot([x, column], [y, height], color=plots.FAINT, linewidth=0.7, zorder=1)

        runs = self.runs[method]
        run = runs[min(seed, len(runs) - 1)]
        frame = matrix.images[0]
        matrix.imshow(run.accuracy, cmap=frame.cmap, norm=frame.norm, extent=frame.get_extent())
        matrix.set_title(f"{method}, seed {run.seed}" + (" (the only one recorded)" if len(runs) == 1 else ""))
        images = f", with {run.stored_images[-1]:,} images" if run.stored_images.any() else ""
        kept = f"{run.memory[-1] / 1e6:.2f} M numbers kept{images}"
        return f"That run: ACC {run.acc:.1f} %, BWT {run.bwt:+.1f}, {kept}."

    def _centre(self, method: str, cost: str) -> tuple[float, float]:
        """ACC is that of all seeds, whichever the cost."""
        return fmean(self.costs[cost][method]), fmean(run.acc for run in self.runs[method])


@exercise
def check_fisher(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    for count, outputs, dim, scale in ((9, 3, 5, 1), (4, 4, 4, 30), (1, 2, 6, 1), (150, 7, 2, 0.1), (3, 1, 1, 1)):
        deltas, X = (torch.randn(count, width, dtype=torch.float64, device="cpu") for width in (outputs, dim))
        deltas, case = scale * deltas, f"deltas of shape {(count, outputs)} and X of shape {(count, dim)}"
        each = deltas[:, :, None] * X[:, None, :]  # (images, outputs, d)
        wanted = each.square().mean(0)
        mistakes = {
            "You squared the batch's mean gradient, in which signs cancel. Square first.": each.mean(0).square(),
            "You squared the sum of the gradients, in which signs cancel. Square first.": each.sum(0).square() / count,
            "That is the sum over the images. Take their mean.": wanted * count,
            "That is the mean gradient itself. Square each image's.": each.mean(0),
            "That is the transpose. Like the weight, it has a row for each output.": wanted.T,
            "You squared only δ. Square x too.": deltas.square().T @ X / count,
            "You squared only x. Square δ too.": deltas.T @ X.square() / count,
            "That is the variance. Do not subtract the mean.": each.var(0, correction=0),
            "You averaged δ² and x² apart. Multiply them image by image, and then average.": (
                deltas.square().mean(0).outer(X.square().mean(0))
            ),
        }
        expect(attempt(answer, case, deltas, X), wanted, mistakes, case)
    return "One matrix product gives every image's squared gradient, without ever forming one."


Offer = Callable[[list[str], int, str, int], object]  # (buffer, size, item, seen)


@exercise
def check_reservoir(answer: Offer) -> str:
    # In a short stream an error of one stands out. A long one shows a chance that has been rounded or capped.
    for size, count, trials in ((4, 6, 1500), (1, 3, 800), (12, 48, 120), (3, 400, 30)):
        stream = [f"item {seen}" for seen in range(1, count + 1)]
        stayed: Counter[str] = Counter()
        for _ in range(trials):
            kept = _filled(answer, size, stream)
            if len(set(kept).intersection(stream)) < size:
                raise Mistake(f"The buffer should hold {size} different items of the stream, but it holds {kept}.")
            stayed.update(kept)
        _expect_fair(np.array([stayed[item] for item in stream]) / trials, size, trials)
    _filled(answer, 3, ["the same item"] * 5)
    return "Every item has the same chance, and you never had to know how many were coming."


def _filled(answer: Offer, size: int, stream: list[str]) -> list[str]:
    buffer: list[str] = []
    for seen, item in enumerate(stream, 1):
        answer(buffer, size, item, seen)
        if len(buffer) != min(seen, size):
            raise Mistake(
                f"With size {size} and seen = {seen}, the buffer should hold {min(seen, size)}, but yours holds "
                f"{len(buffer)}. Change it in place: append while there is room, and after that only replace."
            )
    return buffer


def _expect_fair(chances: np.ndarray, size: int, trials: int) -> None:
    """`chances` is the share of the trials in which each item stayed. Neighbours in a long stream are pooled."""
    count = len(chances)
    fair, groups = size / count, np.array_split(chances, min(count, 6))
    found = np.array([group.mean() for group in groups])
    allowed = 4.5 * np.sqrt(fair * (1 - fair) / (trials * len(groups[-1])))  # standard errors, so luck fails no one
    if np.abs(found - fair).max() <= allowed:
        return
    opening = f"With room for {size} of {count} items, each should stay with chance {fair:.3f}."
    if abs(found[-1] - fair) <= allowed / 2:
        raise Mistake(f"{opening} Yours range from {found.min():.3f} to {found.max():.3f}. Evict a random one of all.")
    raise Mistake(
        f"{opening} Yours favours {'late' if found[-1] > fair else 'early'} ones: the newest stay with "
        f"{found[-1]:.3f}. An item gets in with chance size / seen. Mind the ends: torch.randint(n, ()) and "
        "random.randrange(n) stop at n − 1, but random.randint(0, n) includes n."
    )
