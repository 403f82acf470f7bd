"""Notebook 06: sums, intersections and principal angles."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.course import (
    Explorer,
    Mistake,
    attempt,
    choice,
    exercise,
    expect,
    expect_same_space,
    random_basis,
    slider,
)
from cltoolkit.course.comparison import CIFAR, TwoBenchmarks
from cltoolkit.course.explorer import having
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


def _at_angles(dim: int, rank: int, angles: Iterable[float], hidden: bool = True) -> tuple[Tensor, Tensor]:
    """P, and a Q that has a direction at each of these angles to it: as its columns, or else `hidden` among them."""
    room, radians = random_basis(dim, dim), torch.tensor(angles, dtype=torch.float64, device="cpu").deg2rad()
    P, count = room[:, :rank], len(radians)
    Q = room[:, :count] * radians.cos() + room.flip(1)[:, :count].flip(1) * radians.sin()
    return P @ random_basis(rank, rank), Q @ random_basis(count, count) if hidden else Q


def _pairs_of_spaces() -> Iterator[tuple[str, Tensor, Tensor]]:
    yield "spaces of 3 and 2 that share nothing", *_at_angles(9, 3, (61.3, 74.8))
    yield "spaces of 4 and 3 that share 2 directions", *_at_angles(9, 4, (0, 0, 52.6))
    yield "a Q that lies inside P", *_at_angles(7, 3, (0, 0))
    yield "a Q whose first column lies in P", *_at_angles(8, 3, (0, 48.2, 90), hidden=False)
    yield "spaces that miss each other by 4° and by 0.02°", *_at_angles(12, 5, (0, 0.02, 4, 70.5))
    yield "two lines", *_at_angles(2, 1, (33.3,))
    for dim, first, second in ((9, 2, 4), (6, 4, 5), (5, 5, 2), (40, 17, 17)):
        yield f"spaces of {first} and {second} in {dim} dimensions", random_basis(dim, first), random_basis(dim, second)


@exercise
def check_add(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    empty, plane = random_basis(5, 0), random_basis(5, 2)
    for case, P, Q in (*_pairs_of_spaces(), ("an empty P", empty, plane), ("an empty Q", plane, empty)):
        got, wanted, outside = attempt(answer, case, P, Q), subspace.add(P, Q), Q - P @ P.T @ Q
        mistakes = {
            "Q's columns overlap P's. Take away their part in P first.": torch.cat([P, Q], dim=1),
            "Q − PPᵀQ spans what is new, but is not orthonormal. Take its SVD.": torch.cat([P, outside], dim=1),
            "That is only what Q adds. Put P in front of it.": wanted[:, P.shape[1] :],
        }
        shape = tuple(getattr(got, "shape", ()))
        surplus = shape[1] - wanted.shape[1] if shape[:-1] == (len(P),) else 0
        if surplus > 0:
            raise Mistake(
                f"For {case}, you have {surplus} too many columns. What they share was counted twice. "
                "It leaves singular values of about 1e-16, so drop those below a fixed 1e-9."
            )
        if surplus < 0 and shape[1] >= P.shape[1]:
            raise Mistake(
                f"For {case}, you have {-surplus} too few columns. Even a near miss adds a direction, "
                "so cut only what is rounding: keep S > 1e-9."
            )
        expect_same_space(got, wanted, mistakes, case)
    return "You have met this before: it is how GPM extends M."


@exercise
def check_angles(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    same = random_basis(9, 6)
    for case, P, Q in (*_pairs_of_spaces(), ("two equal spaces", same * (1 + 1e-15), same)):
        wanted = subspace.principal_angles(P, Q)
        cosines = wanted.deg2rad().cos()
        mistakes = {
            "Those are the cosines. Take their arccos.": cosines,
            "Those are radians. Convert them with .rad2deg().": wanted.deg2rad(),
            "Those are 90° minus the angles. The singular values are cosines, not sines.": 90 - wanted,
            "Put the smallest angle first. It has the largest cosine.": wanted.flip(0),
            "You used the squared cosines. Take singular values, not eigenvalues.": cosines.square().acos().rad2deg(),
            "That is only the smallest angle. Return them all.": wanted[0],
        }
        got = attempt(answer, case, P, Q)
        if isinstance(got, Tensor | np.ndarray | list) and np.isnan(np.asarray(got, dtype=float)).any():
            raise Mistake(f"For {case}, you get NaN. Rounding can push a cosine just above 1, so clamp it at 1.")
        # The usual clamp just below 1 turns 0° into 0.03°, which is near enough.
        if np.shape(got) != wanted.shape or np.abs(np.asarray(got, dtype=float) - wanted.numpy()).max() > 0.1:
            expect(got, wanted, mistakes, case, tolerance=1e-4)
    return "Near 0° a cosine is too flat to trust, so `cl.subspace.principal_angles` uses the sines as well."
