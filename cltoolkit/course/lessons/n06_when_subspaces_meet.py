"""Notebook 06: sums, intersections and principal angles."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.course import Explorer, Mistake, choice, exercise, expect, expect_same_space, random_basis, slider
from cltoolkit.course.comparison import CIFAR, TwoBenchmarks, having
from cltoolkit.course.sketch import Sketch, direction
from cltoolkit.experiments import study
from cltoolkit.results import Result

TOLERANCES = (0, 1, 2, 5, 10, 15, 20, 30, 45, 60)
EXACT = 1e-6  # degrees: an angle below this is rounding
_LINES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))


class MeetingExplorer(Explorer):
    """A plane P, and a line or a plane Q to turn against it."""

    size = (9.0, 3.9)
    source = "live: cl.subspace at every move"

    def __init__(self) -> None:
        self.P = torch.eye(3, dtype=torch.float64, device="cpu")[:, :2]
        super().__init__(
            presets={"A near miss": {"rank": 1, "tilt": 5, "angle": 0}},
            rank=choice("Q is", {"a plane": 2, "a line": 1}),
            turn=slider("turn", range(0, 181, 10), start=20, form="{}°"),
            tilt=slider("tilt", (0, 1, 2, *range(5, 91, 5)), start=40, form="{}°"),
            angle=slider("tolerance", TOLERANCES, form="{}°"),
        )

    def frame(self, figure: plots.Picture) -> Any:
        space, angles = figure.subplots(1, 2, width_ratios=(1.5, 1))
        sketch = Sketch(space, height=1.3)
        sketch.space(self.P, plots.PROTECTED)
        space.set_title("P (blue), Q (orange) and what they share (dark red)")
        angles.set(xlim=(-0.6, 1.6), ylim=(0, 100), yticks=range(0, 91, 15), ylabel="degrees", title="Principal angles")
        angles.set_xticks((0, 1), ("first", "second"))
        angles.plot([], [], "--", color=plots.INK, linewidth=1, label="tolerance")
        angles.legend(loc="upper left", borderaxespad=0)
        return sketch, angles

    def draw(self, axes: Any, rank: int, turn: int, tilt: int, angle: int) -> str:
        sketch, bars = axes
        Q = torch.tensor(np.stack([direction(turn, tilt), direction(turn + 90, 0)][:rank], axis=1), device="cpu")
        shared, total = subspace.intersect(self.P, Q, angle), subspace.add(self.P, Q, angle)
        count = shared.shape[1]
        sketch.space(Q, plots.FREE)
        sketch.text(1.42 * Q[:, 0].numpy(), "Q", plots.FREE, weight="bold", fontsize=11)
        if count == 2:
            sketch.space(shared, plots.SHARED, radius=1.1)
        elif count:
            sketch.line(-1.25 * shared[:, 0], 1.25 * shared[:, 0], plots.SHARED, width=3.5)

        angles = subspace.principal_angles(self.P, Q).tolist()
        for place, value in enumerate(angles):
            colour, role = (plots.SHARED, "shared") if place < count else (plots.FREE, "new")
            bars.bar(place, value, 0.6, color=colour)
            bars.text(place, value + 2, f"{value:.0f}°: {role}", ha="center", color=colour, weight="bold")
        bars.axhline(angle, color=plots.INK, linestyle="--", linewidth=1)
        return f"dim (P ∩ Q) + dim (P + Q) = {count} + {total.shape[1]}, and dim P + dim Q = 2 + {rank}"


class AngleExplorer(TwoBenchmarks):
    """The principal angles between a task's own space and the history, in a run that measured "angles"."""

    size = (9.0, 3.8)

    def __init__(self, run: Result) -> None:
        cifar = study("interference", CIFAR)
        super().__init__(
            [run],
            cifar,
            {"Exact, as in the paper": {"angle": 0}},
            angle=slider("tolerance", TOLERANCES, start=15, form="{}°"),
            task=slider("task", range(2, min(len(run.tasks), len(cifar[0].tasks)) + 1)),
        )

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        angles, counts = figure.subplots(1, 2, width_ratios=(1.15, 1))
        layers = self.runs[benchmark][0].layers
        angles.set(xlim=(0, 100), ylim=(-2, 92), yticks=range(0, 91, 15), ylabel="angle to the history (degrees)")
        angles.set(xlabel="the task's directions, nearest first (%)", title="Principal angles")
        for index, name in enumerate(layers):
            angles.plot([], [], linestyle=_LINES[index % len(_LINES)], color=f"C{index}", label=name)
        angles.legend(loc="upper left", borderaxespad=0.2, labelspacing=0.2)
        counts.set(xlim=(0, 100), ylim=(len(layers) - 0.5, -0.5), yticks=range(len(layers)), yticklabels=layers)
        counts.set(xlabel="the task's directions (%)", title="Shared, or new")
        return angles, counts

    def draw(self, axes: Any, angle: int, task: int, benchmark: str) -> str:
        lines, counts = axes
        layers = [np.array(each) for each in self.runs[benchmark][0].tasks[task - 1]["angles"]]
        shared = [int((angles <= angle + EXACT).sum()) for angles in layers]
        lines.axhspan(-2, angle, color=plots.SHARED, alpha=0.12, linewidth=0)
        for index, (angles, count) in enumerate(zip(layers, shared, strict=True)):
            edges, share = np.linspace(0, 100, len(angles) + 1), 100 * count / len(angles)
            style: dict[str, Any] = {"linestyle": _LINES[index % len(_LINES)], "color": f"C{index}", "linewidth": 1.6}
            lines.step(edges, np.append(angles, angles[-1]), where="post", **style)
            counts.barh(index, (share, 100 - share), 0.4, left=(0, share), color=(plots.SHARED, plots.FREE))
            counts.text(0.5, index - 0.23, f"{count} shared", color=plots.SHARED, fontsize=8.5)
            counts.text(100, index - 0.23, f"{len(angles) - count} new", ha="right", fontsize=8.5)
        total = sum(map(len, layers))
        return f"Within {angle}°, task {task} shares {sum(shared)} of its {total} directions with the history."


class SpacesExplorer(TwoBenchmarks):
    """I and R over the tasks, in `gpm+sd` runs at several angles."""

    size = (9.0, 3.6)

    def __init__(self, runs: Iterable[Result]) -> None:
        bundled = list(runs)
        angles = [run.settings["angle"] for run in bundled]
        super().__init__(bundled, study("angles", CIFAR), angle=slider("tolerance", angles, start=15, form="{:g}°"))

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        run = self.runs[benchmark][0]
        panels = figure.subplots(1, len(run.layers), sharey=True)
        for axes, name, dim in zip(panels, run.layers, run.series("dims")[0], strict=True):
            axes.set(xlim=(1, len(run.tasks)), ylim=(0, 100), title=f"{name}, d = {dim:.0f}")
            plots.task_axis(axes)
        panels[0].set_ylabel("share of the input space (%)")
        key = {"I: shared": plots.SHARED, "R: the rest of the history": plots.RESIDUAL, "free": plots.FAINT}
        handles = [Patch(color=colour, label=label) for label, colour in key.items()]
        figure.legend(handles=handles, loc="outside upper center", ncols=3)
        return panels

    def draw(self, panels: Any, angle: float, benchmark: str) -> str:
        (run,) = having(self.runs[benchmark], angle=angle)
        shared, residual, dims = (run.series(name) for name in ("shared", "residual", "dims"))
        parts = 100 * np.stack([shared, residual, dims - shared - residual]) / dims  # (3, tasks, layers)
        for layer, axes in enumerate(panels):
            colours = (plots.SHARED, plots.RESIDUAL, plots.FAINT)
            axes.stackplot(range(1, len(run.tasks) + 1), parts[..., layer], colors=colours, linewidth=0)
        left = ", ".join(f"{count:.0f} in {name}" for count, name in zip(residual[-1], run.layers, strict=True))
        return f"At {angle:g}°, the directions left in R at the end: {left}."


def _overlapping(dim: int, first: int, second: int, shared: int) -> tuple[Tensor, Tensor]:
    """Bases of two spaces that have `shared` directions in common, none of which is a column."""
    common = random_basis(dim, shared)
    columns = [torch.cat([common, random_basis(dim, rank - shared)], dim=1) for rank in (first, second)]
    P, Q = (subspace.orthonormalise(each) @ random_basis(each.shape[1], each.shape[1]) for each in columns)
    return P, Q


@exercise
def check_add(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    for first, second, shared in ((3, 2, 0), (4, 3, 2), (3, 2, 2), (0, 2, 0)):
        P, Q = _overlapping(9, first, second, shared)
        got, outside = answer(P.clone(), Q.clone()), Q - P @ P.T @ Q
        if shared and getattr(got, "shape", None) == (9, first + second):
            raise Mistake("Shared directions were counted twice. Drop those whose singular value is only rounding.")
        mistakes = {
            "Q's columns overlap P's. Take away their part in P first.": torch.cat([P, Q], dim=1),
            "Q − PPᵀQ spans what is new, but is not orthonormal. Take its SVD.": torch.cat([P, outside], dim=1),
            "That is only what Q adds. Put P in front of it.": subspace.add(P, Q)[:, first:],
        }
        expect_same_space(got, subspace.add(P, Q), mistakes, f"spaces of {first} and {second} that share {shared}")
    return "You have met this before: it is how GPM extends M."


@exercise
def check_angles(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    for first, second in ((3, 2), (2, 4), (1, 1)):
        P, Q = random_basis(9, first), random_basis(9, second)
        wanted = subspace.principal_angles(P, Q)
        mistakes = {
            "Those are the cosines. Take their arccos.": wanted.deg2rad().cos(),
            "Those are radians. Convert them with .rad2deg().": wanted.deg2rad(),
            "Those are 90° minus the angles. The singular values are cosines, not sines.": 90 - wanted,
        }
        expect(answer(P, Q), wanted, mistakes, f"spaces of {first} and {second}", tolerance=1e-3)
    P = random_basis(9, 6)
    if torch.as_tensor(answer(P * (1 + 1e-15), P)).isnan().any():
        raise Mistake("For two equal spaces you get NaN. Rounding can push a cosine just above 1, so clamp it.")
    return "Near 0° a cosine is too flat to trust, so `cl.subspace.principal_angles` uses the sines as well."
