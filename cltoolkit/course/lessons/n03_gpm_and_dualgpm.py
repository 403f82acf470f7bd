"""Notebook 03: the threshold ε, and DualGPM's switch."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.course import (
    Explorer,
    Lesson,
    Mistake,
    attempt,
    choice,
    exercise,
    expect,
    expect_same_space,
    random_basis,
    slider,
)
from cltoolkit.course.comparison import BUNDLED, mark_trained, span
from cltoolkit.course.explorer import having
from cltoolkit.diagnostics import batch_gradients
from cltoolkit.experiments import study
from cltoolkit.experiments.studies import FINE_EPSILONS
from cltoolkit.memories import InputSummary
from cltoolkit.plots.shapes import draw_boxes, draw_cut, draw_image, frame_spectrum
from cltoolkit.results import Result
from cltoolkit.trainers import Trainer

SHEET = 8  # the leading SHEET × SHEET directions are shown
ROWS = 4  # of the gradient


def _nines(epsilon: Any) -> Any:
    """An axis on which 0.9, 0.99 and 0.999 are evenly spaced."""
    return -np.log10(np.maximum(1 - np.asarray(epsilon), 1e-4))


class EpsilonExplorer(Explorer):
    """The first layer after task 1: its spectrum, the directions that ε protects, and what they leave of a gradient.

    `runs` are whole runs at a constant ε. The button adds more, and the lines are the means of recorded ones.
    """

    size = (9.0, 4.6)
    method = "dualgpm"
    train_controls = ("epsilon",)

    def __init__(self, lesson: Lesson, trainer: Trainer, inputs: Tensor, *runs: Result) -> None:
        self.lesson, self.given, self.paused = lesson.quick, runs, trainer.result
        self.recorded = study("constant-epsilon", BUNDLED)
        self.epsilons = sorted({*FINE_EPSILONS, *(run.settings["epsilon"] for run in runs)})
        self.energies, self.directions = InputSummary(inputs.shape[1]).add(inputs).spectrum()
        weight = next(iter(trainer.network.layers.values())).weight
        self.shape = weight.shape[1:] if weight.ndim == 4 else trainer.benchmark.input_shape
        later = [index for index in (1, 2, 5, 10, 15) if index < len(trainer.benchmark)]
        self.gradients = {index: _first_layer_gradient(trainer, index) for index in later}
        # A direction's sign is free. Showing its largest entry as positive gives one picture on every machine.
        signs = self.directions.gather(0, self.directions.abs().argmax(0, keepdim=True)).sign()
        self.sheet = plots.mosaic((signs * self.directions).T.reshape(-1, *self.shape), SHEET, SHEET, signed=True)
        names = {f"task {index + 1} ({trainer.benchmark.tasks[index].name[:16]})": index for index in later}
        super().__init__(
            presets={"Protect little": {"epsilon": 0.7}, "Protect nearly all": {"epsilon": 0.999}},
            epsilon=slider("threshold ε", self.epsilons, start=0.97),
            task=choice("gradient of", names, start=later[len(later) // 2]),
        )

    def shown(self) -> list[Result]:
        return [self.paused, *self.given, *self.trained, *self.recorded]

    def frame(self, figure: plots.Picture) -> Any:
        layout: Any = [["spectrum", "directions", "gradient"], ["runs", "directions", "gradient"]]
        axes = figure.subplot_mosaic(layout, width_ratios=(0.95, 1.2, 0.9))
        frame_spectrum(axes["spectrum"], "The sample's energy, and the cut", len(self.energies))

        ticks = (0.5, 0.9, 0.99, 0.999)
        axes["runs"].set(xlabel="ε", ylabel="accuracy (%)", xlim=span(_nines(self.epsilons), 0.06, 0.06))
        axes["runs"].set_title(f"Whole runs on {self.lesson.benchmark}")
        scores = [score for run in (*self.given, *self.recorded) for score in _scores([run])]
        axes["runs"].set_ylim(min(scores) - 15, max(scores) + 6)  # with room for the legend
        axes["runs"].set_xticks(_nines(ticks), map(str, ticks))
        means = np.array([_scores(having(self.recorded, epsilon=epsilon)) for epsilon in FINE_EPSILONS])
        for line, colour in zip(means.T, (plots.FREE, plots.PROTECTED), strict=True):
            axes["runs"].plot(_nines(FINE_EPSILONS), line, color=colour, linewidth=1)
        for place in _draw_runs(axes["runs"], self.given):
            below: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top", "fontsize": 8}
            axes["runs"].annotate(f"{place[1]:.0f}", place, (0, -5), color=plots.PROTECTED, **below)
        axes["runs"].plot([], [], "o", color=plots.FREE, label="when just learned")
        axes["runs"].plot([], [], "s", color=plots.PROTECTED, label="at the end (ACC)")
        axes["runs"].legend(loc="lower right", borderaxespad=0, labelspacing=0.2, handletextpad=0)

        shown = min(SHEET**2, len(self.energies))
        axes["directions"].imshow(self.sheet, extent=(0, SHEET, 0, SHEET))
        axes["directions"].set(title="Protected directions", xlim=(0, SHEET), ylim=(0, SHEET), xticks=[])
        axes["directions"].set_xlabel(f"the strongest {shown}, in reading order")
        axes["gradient"].set(title="A new task's gradient", xlim=(0, 3), ylim=(0, ROWS))
        axes["gradient"].set_xticks((0.5, 1.5, 2.5), ("raw", "removed", "left"))
        axes["gradient"].set_xlabel(f"{ROWS} of its rows")
        axes["gradient"].tick_params(length=0)
        for name in ("directions", "gradient"):
            axes[name].set(aspect="equal", yticks=[], frame_on=False)
        return axes

    def draw(self, axes: Any, epsilon: float, task: int) -> str:
        count, dim = subspace.energy_cut(self.energies, epsilon), len(self.directions)
        shares = (self.energies / self.energies.sum()).numpy()
        draw_cut(axes["spectrum"], shares, count)

        full_rows, rest = divmod(min(count, SHEET**2), SHEET)
        top = SHEET - full_rows
        veil = [(rest, SHEET, top - 1, top), (0, SHEET, -1, top - 1)]  # over the free directions
        draw_boxes(axes["directions"], veil, facecolor="0.95", alpha=0.78, linewidth=0)
        axes["directions"].set_title(f"Protected: {count} of {dim} directions")

        raw, M = self.gradients[task], self.directions[:, :count]
        removed = raw @ M @ M.T
        left = float((raw - removed).norm() / raw.norm())
        parts = torch.stack([raw, removed, raw - removed], dim=1)[:ROWS] / raw[:ROWS].abs().amax(1)[:, None, None]
        sheet = plots.mosaic(parts.reshape(-1, *self.shape), 3, ROWS, signed=True, limit=1)
        draw_image(axes["gradient"], sheet, extent=(0, 3, 0, ROWS))
        axes["gradient"].set_title(f"Gradient left: {100 * left:.0f} %")

        axes["runs"].axvline(_nines(epsilon), ymin=0.3, color=plots.INK, linewidth=1, linestyle="--")
        if self.trained:
            mark_trained(axes["runs"], _draw_runs(axes["runs"], self.trained))
        caption = f"At ε = {epsilon:g}, task {task + 1} keeps {100 * left:.0f} % of its gradient's length."
        if not (runs := having(self.recorded, epsilon=epsilon)):
            return caption
        return caption + " Recorded runs learn each task to {:.1f} %, and end at {:.1f} %.".format(*_scores(runs))

    def settings(self, epsilon: float) -> dict[str, Any]:
        return {"epsilon": epsilon, "ramp": 0, "grr_batches": 1}  # no GRR is shown here, so we measure the least we may


def _scores(runs: Sequence[Result]) -> np.ndarray:
    """The mean accuracy of a task when just learned, and at the end."""
    return np.mean([(run.accuracy.diagonal().mean(), run.acc) for run in runs], axis=0)


def _draw_runs(axes: Any, runs: Sequence[Result]) -> np.ndarray:
    """Returns the place of each run's ACC."""
    places = _nines([run.settings["epsilon"] for run in runs])
    fresh, final = [run.accuracy.diagonal().mean() for run in runs], [run.acc for run in runs]
    axes.vlines(places, final, fresh, color=plots.WARNING)
    axes.plot(places, fresh, "o", color=plots.FREE, markersize=8)
    axes.plot(places, final, "s", color=plots.PROTECTED)
    return np.stack([places, final], axis=1)


@torch.enable_grad()
def _first_layer_gradient(trainer: Trainer, index: int) -> Tensor:
    """On one batch of a task that is still to come: (outputs, dim), with the longest rows first."""
    network = trainer.network
    images, labels = trainer.task(index).train.take(slice(trainer.settings.batch_size))
    with network.undisturbed(training=False):
        gradient = subspace.widen(next(iter(batch_gradients(network, images, labels, index).values())))
    return gradient[gradient.norm(dim=1).argsort(descending=True)]


class SwitchExplorer(Explorer):
    """Each layer's input space, split into protected and free, with the side that DualGPM stores outlined."""

    size = (9.0, 3.7)
    frame_controls = ("layer",)

    def __init__(self, gpm: Result, dualgpm: Result) -> None:
        self.gpm, self.dual = gpm, dualgpm
        self.dims = dualgpm.series("dims")[0].astype(int)
        self.source = plots.source_label([gpm, dualgpm])
        count = len(dualgpm.tasks)
        super().__init__(
            task=slider("after task", range(1, count + 1), start=(count + 1) // 2),
            layer=choice("layer", {name: index for index, name in enumerate(dualgpm.layers)}),
        )

    def frame(self, figure: plots.Picture, layer: int) -> Any:
        bars, lines = figure.subplots(1, 2, width_ratios=(1.1, 1))
        bars.set(xlim=(-0.01, 1.01), ylim=(len(self.dims) - 0.5, -0.5), title="Each layer's input space")
        bars.set_xticks((0, 0.5, 1), ("0", "d / 2", "d"))
        names = [f"{name}\nd = {dim}" for name, dim in zip(self.dual.layers, self.dims, strict=True)]
        bars.set_yticks(range(len(names)), names)
        bars.axvline(0.5, color=plots.MUTED, linestyle=":", linewidth=1)
        key = [
            Patch(color=plots.PROTECTED, label="protected"),
            Patch(color=plots.FREE, label="free"),
            Patch(fill=False, edgecolor=plots.INK, linewidth=2.5, label="stored by DualGPM"),
        ]
        bars.legend(handles=key, loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=3, columnspacing=1)

        lines.set(xlim=(0.5, len(self.dual.tasks) + 0.5), ylim=(0, self.dims[layer]), ylabel="basis vectors stored")
        lines.set_title(f"Layer {self.dual.layers[layer]}")
        lines.axhline(self.dims[layer] / 2, color=plots.MUTED, linestyle=":", linewidth=1, label="d / 2")
        for run in (self.gpm, self.dual):
            lines.plot([], [], **plots.method_style(run.method), label=run.method)
        lines.legend(loc="upper left")
        plots.task_axis(lines)
        return bars, lines

    def draw(self, axes: Any, task: int, layer: int) -> str:
        bars, lines = axes
        ranks, stored, places = self.dual.ranks[task - 1], self.dual.stored[task - 1], range(len(self.dims))
        share, switched = ranks / self.dims, stored < ranks
        bars.barh(places, share, 0.5, color=plots.PROTECTED)
        bars.barh(places, 1 - share, 0.5, left=share, color=plots.FREE)
        outline = {"fill": False, "edgecolor": plots.INK, "linewidth": 3, "zorder": 2}
        bars.barh(places, stored / self.dims, 0.5, left=share * switched, **outline)
        for place, rank, dim in zip(places, ranks, self.dims, strict=True):
            bars.text(0.015, place, rank, color="white", va="center", weight="bold")
            bars.text(0.985, place, dim - rank, color=plots.INK, va="center", ha="right", weight="bold")
        for run, size in ((self.gpm, 7), (self.dual, 4.5)):
            lines.plot(range(1, task + 1), run.stored[:task, layer], **plots.method_style(run.method), markersize=size)
        return (
            f"In {self.dual.layers[layer]}, GPM stores {self.gpm.stored[task - 1, layer]} vectors. DualGPM stores "
            f"{stored[layer]}: a basis of the {'free space M⊥' if switched[layer] else 'protected space M'}."
        )


def _spectra() -> Iterator[tuple[list[float], float]]:
    """Singular values and a threshold."""
    falling = [6, 4, 3, 2.5, 2, 1.5, 1, 0.8, 0.5, 0.2]
    for epsilon in (0.97, 0.9, 0.3, 0.7, 0.9999):
        yield falling, epsilon
    for length, scale, epsilon in ((3, 1, 0.8), (25, 1e-7, 0.9), (25, 1e5, 0.95), (300, 1, 0.99), (1, 2, 0.5)):
        yield [scale / place for place in range(1, length + 1)], epsilon
    yield [1] * 16, 0.25  # met exactly, and without rounding
    yield [2, 2, 2, 2, 0, 0], 1.0


@exercise
def check_directions_needed(answer: Callable[[Tensor, float], int]) -> str:
    for values, epsilon in _spectra():
        S = torch.tensor(values, dtype=torch.float64, device="cpu")
        wanted = subspace.energy_cut(S**2, epsilon)
        case = f"{len(S)} singular values from {S[0]:g} to {S[-1]:g}, and ε = {epsilon}"
        mistakes = {
            "Too few. The direction that crosses ε must be taken too, or you stay below ε.": wanted - 1,
            "One too many. Stop as soon as the share is ε or more: exactly ε is enough.": wanted + 1,
            "Energy is the square of a singular value. Square them first.": subspace.energy_cut(S, epsilon),
            "That is how many directions stay free. Count the protected ones.": len(S) - wanted,
            "ε is a share of the total energy, so compare with ε times the sum of the squares.": (
                int(((S**2).cumsum(0) < epsilon).sum()) + 1
            ),
        }
        got = attempt(answer, case, S, epsilon)
        got = got.squeeze() if isinstance(got, Tensor | np.ndarray) else got  # `nonzero` leaves an axis
        expect(got, wanted, {f"{hint} (With {case}.)": value for hint, value in mistakes.items()}, case)
    return "The library has the same rule as `cl.subspace.energy_cut`."


@exercise
def check_dual_project(answer: Callable[[Tensor, Tensor, bool], Tensor]) -> str:
    cases = ((7, 7, 2, 1), (4, 7, 5, 1), (9, 4, 2, 1e3), (1, 5, 1, 1), (20, 40, 20, 1e-4), (3, 6, 0, 1), (3, 6, 6, 1))
    for outputs, dim, rank, scale in cases:
        G, M = scale * torch.randn(outputs, dim, dtype=torch.float64, device="cpu"), random_basis(dim, rank)
        sides = (
            (M, False, "With M stored, you keep the protected part. It is the part to subtract (Eq. 3)."),
            (
                subspace.complement(M),
                True,
                "With M⊥ stored, you subtract the free part. It is the part to keep (Eq. 4).",
            ),
        )
        for held, is_free, slip in sides:
            mistakes = {
                slip: G @ M @ M.T,
                "Those are the rows' coordinates in the basis. Multiply by held.T to get their shadow.": G @ held,
            }
            if outputs == dim:
                mistakes["You projected G's columns. Project its rows: put `held` on the right."] = G - M @ M.T @ G
            case = f"G of shape {tuple(G.shape)}, held of shape {tuple(held.shape)} and is_free={is_free}"
            expect(attempt(answer, case, G, held, is_free), G - G @ M @ M.T, mistakes, case, tolerance=1e-5 * scale)
    return "Either side gives the same gradient, so the network cannot tell which is stored."


@exercise
def check_smaller_side(answer: Callable[[Tensor, bool], tuple[Tensor, bool]]) -> str:
    sizes = [(dim, count) for dim in (8, 7, 5, 2, 1) for count in range(dim + 1)] + [(101, 50), (101, 51)]
    for is_free, (dim, count) in product((False, True), sizes):
        held, switches = random_basis(dim, count), count > dim - count
        case = f"{count} columns in {dim} dimensions and is_free={is_free}"
        got = attempt(answer, case, held, is_free)
        if not isinstance(got, tuple | list) or len(got) != 2 or np.ndim(got[1]) or got[1] not in (True, False):
            raise Mistake("Return two things: the basis, and then True or False, for whether it spans the free space.")
        other = subspace.complement(held)
        if count == dim - count:
            slip = "At a tie there is nothing to gain, so Algorithm 1 does not switch."
        elif switches and is_free:
            slip = "The switch works both ways: a basis of M⊥ that is too large turns back into one of M."
        else:
            slip = f"For {case}, you chose the larger side. Compare k with d − k, which here is {dim - count}."
        expect_same_space(got[0], other if switches else held, {slip: held if switches else other}, case)
        if got[1] != (is_free != switches):
            raise Mistake(f"For {case}, the basis is right, but the flag must flip exactly when the basis does.")
    return "That is lines 8 to 10 and 14 to 16 of API Algorithm 1."
