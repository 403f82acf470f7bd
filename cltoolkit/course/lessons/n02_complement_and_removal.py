"""Notebook 02: API Theorems 3 and 4."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from cltoolkit import plots, subspace
from cltoolkit.course import Explorer, Mistake, attempt, choice, exercise, expect_same_space, random_basis, slider
from cltoolkit.course.sketch import Sketch, direction

ZERO = 1e-9  # a singular value below this is rounding
NAMES = ("u₁", "u₂", "u₃")
_EMPTY_SLICE = "If you count from the end, mind that [:, -0:] is everything and [:, :-0] is nothing."


def _frame_values(axes: Axes, title: str) -> None:
    axes.set(xlim=(-0.6, 2.6), ylim=(0, 1.3), yticks=(0, 0.5, 1), title=title, xlabel="column of U")
    axes.set_xticks(range(3), NAMES)


def _draw_values(axes: Axes, values: np.ndarray, colours: list[str], roles: list[str]) -> None:
    axes.bar(range(3), values, width=0.6, color=colours)
    for place, (value, colour, role) in enumerate(zip(values, colours, roles, strict=True)):
        axes.text(place, value + 0.03, f"{role}\n{value:.2f}", ha="center", va="bottom", color=colour, weight="bold")


def _full_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """U, and a singular value for each of its three columns."""
    U, values, _ = np.linalg.svd(matrix)
    return U, np.pad(values, (0, 3 - len(values)))


class ComplementExplorer(Explorer):
    """A line or a plane to turn, and the U of its basis's full SVD."""

    size = (9.0, 3.8)
    source = "live: an SVD at every move"

    def __init__(self) -> None:
        super().__init__(
            turn=slider("turn", range(0, 361, 10), start=20, form="{}°"),
            tilt=slider("tilt", range(0, 91, 5), start=15, form="{}°"),
            rank=choice("M is", {"a plane": 2, "a line": 1}),
        )

    def frame(self, figure: plots.Picture) -> Any:
        space, values = figure.subplots(1, 2, width_ratios=(1.4, 1))
        sketch = Sketch(space, height=1.3)
        for axis in np.eye(3):
            sketch.line(-1.4 * axis, 1.4 * axis, plots.FAINT)
        space.set_title("M (blue) and its complement M⊥ (orange)")
        _frame_values(values, "Singular values of M")
        return sketch, values

    def draw(self, axes: Any, turn: int, tilt: int, rank: int) -> str:
        sketch, bars = axes
        M = np.stack([direction(turn, tilt), direction(turn + 90, 0)][:rank], axis=1)
        U, values = _full_svd(M)
        # A column's sign is free. Fix it, so that the arrows do not flip as M turns.
        guide = np.stack([direction(turn, tilt), direction(turn + 90, 0), direction(turn, tilt + 90)], axis=1)
        U = U * np.where((U * guide).sum(0) < 0, -1, 1)
        inside = values > ZERO
        colours = [plots.PROTECTED if each else plots.FREE for each in inside]
        sketch.space(M, plots.PROTECTED)
        sketch.space(U[:, ~inside], plots.FREE)
        for column, colour, name in zip(U.T, colours, NAMES, strict=True):
            sketch.arrow(column, colour, name)
        _draw_values(bars, values, colours, ["in M" if each else "in M⊥" for each in inside])
        overlap = np.abs(M.T @ U[:, ~inside]).max()
        return f"Largest dot product of an orange column with a column of M: {overlap:.6f}"


class RemovalExplorer(Explorer):
    """A line N taken out of a plane M, and what happens when it is not in the plane."""

    size = (9.0, 3.8)
    source = "live: an SVD at every move"

    def __init__(self) -> None:
        self.M = np.eye(3)[:, :2]
        super().__init__(
            presets={"Break the premise": {"lift": 30}},
            turn=slider("turn N", range(0, 181, 10), start=30, form="{}°"),
            lift=slider("lift N out of M", (0, 1, 2, *range(5, 81, 5)), form="{}°"),
        )

    def frame(self, figure: plots.Picture) -> Any:
        space, values = figure.subplots(1, 2, width_ratios=(1.4, 1))
        sketch = Sketch(space, elevation=30, height=1.2)
        sketch.space(self.M, plots.MUTED)
        sketch.text((1.2, -0.95, 0), "M", plots.MUTED, weight="bold", fontsize=11)
        space.set_title("Taking the line N out of the plane M")
        _frame_values(values, "Singular values of M − NNᵀM")
        return sketch, values

    def draw(self, axes: Any, turn: int, lift: int) -> str:
        sketch, bars = axes
        N = direction(turn, lift)[:, None]
        U, values = _full_svd(self.M - N @ N.T @ self.M)
        guide = np.stack([direction(turn + 90, 0), direction(turn, lift + 90), N[:, 0]], axis=1)
        U = U * np.where((U * guide).sum(0) < 0, -1, 1)
        kept = values > ZERO
        strays = kept & (np.abs(U[2]) > ZERO)  # M is the floor, so a column is in it if it has no height
        colours = np.where(strays, plots.WARNING, np.where(kept, plots.FREE, plots.MUTED)).tolist()
        sketch.space(N, plots.PROTECTED)
        sketch.arrow(N[:, 0], plots.PROTECTED, "N")
        sketch.line(N[:, 0], N[:, 0] * [1, 1, 0], plots.MUTED, ":")
        sketch.space(U[:, :1], plots.FREE)
        for index in np.flatnonzero(kept):
            sketch.arrow(U[:, index], colours[index], NAMES[index])
        _draw_values(bars, values, colours, np.where(kept, "kept", "dropped").tolist())
        if not strays.any():
            return f"Kept: {kept.sum()} column. It lies in M, at right angles to N."
        angle = np.degrees(np.arcsin(abs(U[2, 1])))
        return f"Kept: {kept.sum()} columns, so nothing was removed. Worse, u₂ is {angle:.0f}° outside M."


def _columns(got: Any) -> int | None:
    return got.shape[1] if getattr(got, "ndim", 0) == 2 else None


def _complement_by(answer: Callable[[Tensor], Tensor], case: str, M: Tensor) -> Any:
    try:
        return attempt(answer, case, M)
    except Mistake as mistake:
        if isinstance(mistake.__cause__, IndexError) and re.search("mask|boolean", str(mistake)):
            raise Mistake(
                "That is Theorem 3 word for word, but S lists no zeros: it has m entries, and U has d columns. "
                "Take the columns after the first m."
            ) from None
        raise


@exercise
def check_complement(answer: Callable[[Tensor], Tensor]) -> str:
    for dim, rank in ((7, 2), (5, 4), (6, 3), (2, 1), (40, 13), (4, 0), (4, 4)):
        M, case = random_basis(dim, rank), f"M of shape {(dim, rank)}"
        got, U = _complement_by(answer, case, M), torch.linalg.svd(M).U
        if 0 < rank < dim and _columns(got) == 0:
            if _columns(_complement_by(answer, "a larger M", random_basis(200, 2))):
                raise Mistake(f"For {case}, you got no columns. Your slice starts at a fixed number: use M.shape[1].")
            raise Mistake(
                f"For {case}, you got no columns. A reduced SVD drops the ones you need: use full_matrices=True. "
                "Then count the columns, since S lists no zeros."
            )
        mistakes = {
            "That is M's own space. The complement is in the last columns of U, not the first.": M,
            "You took the last m columns. The complement has d − m.": U[:, dim - rank :],
            "You took the first d − m columns. The complement is in the last.": U[:, : dim - rank],
            "That is the projector onto M⊥. A basis of it has only d − m columns.": U[:, rank:] @ U[:, rank:].T,
        }
        if rank in (0, dim):  # here those slips cannot be told apart
            mistakes = {f"For {case}, your basis should have {dim - rank} columns. {_EMPTY_SLICE}": M}
        expect_same_space(got, subspace.complement(M), mistakes, case)
    axes, case = torch.eye(5, dtype=torch.float64, device="cpu"), "an M that lies along the first two axes"
    expect_same_space(attempt(answer, case, axes[:, :2]), axes[:, 2:], case=case)
    return "It also turns nothing into everything, and everything into nothing."


@exercise
def check_remove(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    def too_few() -> str:
        """Two slips both give a part of the right space. Only one of them always gives n columns."""
        M = random_basis(40, 25)
        if all(_columns(answer(M.clone(), M @ random_basis(25, count))) == count for count in (1, 2, 3)):
            return "You kept n columns. Taking n directions out of m leaves m − n."
        return "You kept too few columns. A computed singular value is seldom exactly 1, so keep those above 0.5."

    for dim, outer, inner in ((8, 5, 2), (6, 6, 1), (3, 2, 1), (40, 25, 19), (6, 3, 0), (6, 3, 3), (4, 0, 0)):
        M, case = random_basis(dim, outer), f"{inner} of {outer} directions"
        N = M @ random_basis(outer, inner)  # inside M, but none of its columns
        left = M - N @ N.T @ M
        U = torch.linalg.svd(left, full_matrices=False).U
        mistakes = {
            "M − NNᵀM spans the right space, but its columns are not a basis. Take its SVD.": left,
            f"For {case}, you kept all m columns. Rounding makes zeros slightly positive, so cut at 0.5.": U,
            "You kept the columns whose singular value is 0. The ones mark what is left.": U[:, outer - inner :],
            "You dropped columns of M. But N need not be any of them: it only lies in their span.": M[:, inner:],
            "That is all of N's complement. Keep only the part that lies in M.": subspace.complement(N),
            "That is N, the part to take out. Return what is left of M.": N,
        }
        if not inner:
            mistakes = {f"For {case}, all of M should be left. {_EMPTY_SLICE}": N}
        got, wanted = attempt(answer, case, M, N), subspace.remove(M, N)
        if inner and _columns(got) in range(outer - inner) and len(got) == dim:
            part = torch.as_tensor(got, dtype=torch.float64, device="cpu")
            if torch.allclose(wanted @ wanted.T @ part, part, atol=1e-4):
                raise Mistake(too_few())
        expect_same_space(got, wanted, mistakes, case)
    M, case = random_basis(7, 4), "an N that is M's first and third columns"
    expect_same_space(attempt(answer, case, M, M[:, ::2]), M[:, 1::2], case=case)
    return "With this and the complement, you have all the algebra that DualGPM needs."
