"""Notebook 08: Space Decoupling's four dials."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import Tensor

from cltoolkit import plots
from cltoolkit.course import Lesson, Mistake, choice, exercise, expect, expect_same_space, random_basis, slider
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
from cltoolkit.experiments import Job, study
from cltoolkit.experiments.studies import SD_DIALS, SD_TASKS
from cltoolkit.figures.diagrams import paradigm_diagram as paradigm_diagram
from cltoolkit.plots.scheme import SPACES
from cltoolkit.results import Result
from cltoolkit.subspace import eigen, energy_cut

_SYMBOLS = {"epsilon": "ε", "zeta": "ζ"}
_DIALS = [f"{dial}_{space}" for dial in SD_DIALS for space in SPACES]


class DialExplorer(TwoBenchmarks):
    """ACC against BWT as one of GPM+SD's settings moves (SD Fig. 8), beside plain GPM's own curve over ε."""

    size = (9.0, 4.2)
    method = "gpm+sd"
    train_controls = ("space", "epsilon", "zeta")

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.plain = {name: having(study("gpm-dials", name), zeta=0) for name in (BUNDLED, CIFAR)}
        self.centre = {name: Job("gpm+sd", name).all_settings for name in (BUNDLED, CIFAR)}
        super().__init__(
            study("sd-dials", BUNDLED),
            study("sd-dials", CIFAR),
            space=choice("space", {letter: space for space, (letter, _) in SPACES.items()}),
            epsilon=slider("its ε", SD_DIALS["epsilon"], start=0.99),
            zeta=slider("its ζ", SD_DIALS["zeta"]),
        )

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        plain, runs = self.plain[benchmark], [*self.plain[benchmark], *self.runs[benchmark]]
        for axes in panels:
            axes.plot(*_points(plain), "s--", color=plots.MUTED, label="plain GPM, over its ε")
            axes.set(xlabel="BWT (further right: less forgotten)", title=" ")
        for run in plain:
            _label(panels[0], run, "epsilon", plots.MUTED, (-13, 5) if run is plain[0] else (14, 5))
        for letter, colour in SPACES.values():
            panels[0].plot([], [], "o-", color=colour, label=f"SD, moving a dial of {letter}")
        panels[0].plot([], [], **TRAINED_KEY | {"label": "yours, with both dials"})
        bwt, acc = _points(runs)
        panels[0].set(xlim=span(bwt, 0.12, 0.12), ylim=span(acc, 0.15, 0.2), ylabel="ACC (%)")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
        return panels

    def draw(self, panels: Any, space: str, epsilon: float, zeta: float, benchmark: str) -> str:
        letter, scores = SPACES[space][0], []
        for axes, (dial, value) in zip(panels, (("epsilon", epsilon), ("zeta", zeta)), strict=True):
            for other, (_, colour) in SPACES.items():
                line = _points(self._along(f"{dial}_{other}", benchmark))
                axes.plot(*line, "o-", color=colour, alpha=1 if other == space else 0.3)
            along = self._along(f"{dial}_{space}", benchmark)
            (run,), loosest = having(along, **{f"{dial}_{space}": value}), along[0 if dial == "epsilon" else -1]
            if loosest is not run and space == "shared":  # R's points lie too close together for more labels
                _label(axes, loosest, f"{dial}_{space}", SPACES[space][1], (0, -10))
            axes.plot(run.bwt, run.acc, "o", markersize=13, markerfacecolor="none", markeredgewidth=2, color=plots.INK)
            _label(axes, run, f"{dial}_{space}", plots.INK, (-16, -13))
            mark_trained(axes, _points(self.trained_on(benchmark)).T)
            axes.set_title(f"Moving only the {_SYMBOLS[dial]} of {letter}")
            scores.append(f"{_SYMBOLS[dial]} = {value:g} alone: ACC {run.acc:.1f} %, BWT {run.bwt:+.1f}.")
        return f"First ten tasks. In {letter}, " + "  ".join(scores)

    def settings(self, space: str, epsilon: float, zeta: float) -> dict[str, Any]:
        dials = {name: self.centre[BUNDLED][name] for name in _DIALS}
        return dials | {f"epsilon_{space}": epsilon, f"zeta_{space}": zeta, "tasks": self.lesson.size(SD_TASKS, 3)}

    def rows(self) -> list[Row]:
        return [row | {"space": SPACES[row["space"]][0]} for row in super().rows()]

    def _along(self, moved: str, benchmark: str) -> list[Result]:
        """The runs in which no other dial has left its preset."""
        runs = having(self.runs[benchmark], **{name: self.centre[benchmark][name] for name in _DIALS if name != moved})
        return sorted(runs, key=lambda run: run.settings[moved])


def _points(runs: list[Result]) -> np.ndarray:
    return np.array([(run.bwt, run.acc) for run in runs]).reshape(-1, 2).T


def _label(axes: Axes, run: Result, setting: str, colour: str, offset: tuple[int, int]) -> None:
    place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center", "fontsize": 8}
    axes.annotate(f"{run.settings[setting]:g}", (run.bwt, run.acc), offset, color=colour, **place)


@exercise
def check_leading(answer: Callable[[Tensor, Tensor, float], Tensor]) -> str:
    # d, k, n, ε, and the inputs' size and decay
    cases = [(9, 5, 40, 0.9, 1.0, 0.55), (9, 7, 40, 0.6, 1.0, 0.7), (9, 3, 40, 0.99999, 1.0, 0.55)]
    cases += [
        (14, 10, 6, 0.97, 1e-3, 0.8),
        (30, 12, 80, 0.8, 200.0, 0.9),
        (6, 6, 30, 0.05, 1.0, 0.6),
        (5, 1, 9, 0.5, 1, 1),
    ]
    for dim, rank, rows, epsilon, size, decay in cases:
        space = random_basis(dim, rank)
        X = size * (torch.randn(rows, dim, dtype=torch.float64, device="cpu") + 0.5)
        X *= decay ** torch.arange(dim, device="cpu")
        energies, turn = eigen(space.T @ X.T @ X @ space)
        count, ranked, centred = energy_cut(energies, epsilon), space @ turn, (X - X.mean(0)) @ space
        spread, centred_turn = eigen(centred.T @ centred)
        of_all = min(rank, int((energies.cumsum(0) < epsilon * X.square().sum()).sum()) + 1)
        mistakes = {
            "That is the whole space. Keep only what holds ε of X's energy inside it.": space,
            "You kept the first columns of the basis. Their order means nothing: turn them first.": space[:, :count],
            "Those are X's strongest directions anywhere. Stay inside the space.": eigen(X.T @ X)[1][:, :count],
            "Energy is the square of a singular value.": ranked[:, : energy_cut(energies.sqrt(), epsilon)],
            "Those are the weakest directions. `eigh` sorts upwards.": ranked[:, rank - count :],
            "You stop just short of ε. Keep the direction that crosses it.": ranked[:, : count - 1],
            "ε is a share of X's energy inside the space, and not of all its energy.": ranked[:, :of_all],
            "That is one direction more than ε needs.": ranked[:, : count + 1],
            "Do not centre X. The weights see its mean too.": space @ centred_turn[:, : energy_cut(spread, epsilon)],
        }
        got = answer(space.clone(), X.clone(), epsilon)
        if rank < dim and tuple(getattr(got, "shape", ())) == (rank, count):
            raise Mistake("Those are coordinates within the space. Multiply by `space` to come back.")
        expect_same_space(got, ranked[:, :count], mistakes, f"a space of {rank} in {dim} dimensions and ε = {epsilon}")
    return "The library does the same, from a small summary of the old tasks' energy in place of X."


@exercise
def check_soft_project(answer: Callable[[Tensor, Tensor, Tensor, float, float], Tensor]) -> str:
    # G's shape, dim I, dim R and the two ζ
    cases = [((4, 8), 2, 3, 0.01, 0.2), ((4, 8), 0, 4, 0.0, 0.5), ((6, 6), 3, 0, 0.1, 0.3), ((4, 8), 2, 2, 0.0, 0.0)]
    cases += [((1, 5), 1, 4, 0.7, 0.2), ((12, 7), 2, 1, 1.0, 1.0), ((3, 11), 4, 4, 1e-6, 5e-5)]
    for shape, shared, residual, zeta_I, zeta_R in cases:
        G, both = torch.randn(shape, dtype=torch.float64, device="cpu"), random_basis(shape[1], shared + residual)
        I, R = both[:, :shared], both[:, shared:]  # noqa: E741
        in_I, in_R = G @ I @ I.T, G @ R @ R.T
        mistakes = {
            "ζ is the share that gets through, so the share to subtract is 1 − ζ.": G - zeta_I * in_I - zeta_R * in_R,
            "The two ζ are swapped.": G - (1 - zeta_R) * in_I - (1 - zeta_I) * in_R,
            "You blocked both spaces fully, as GPM does. Let a share ζ through.": G - in_I - in_R,
            "R is left open. It has a term of its own.": G - (1 - zeta_I) * in_I,
            "Each space has a ζ of its own.": G - (1 - zeta_I) * (in_I + in_R),
            "That is only what leaks. The free part of G goes through whole.": zeta_I * in_I + zeta_R * in_R,
        }
        wanted, given = G - (1 - zeta_I) * in_I - (1 - zeta_R) * in_R, G.clone()
        case = f"dim I = {shared}, dim R = {residual} and ζ = {zeta_I:g} and {zeta_R:g}"
        expect(answer(given, I.clone(), R.clone(), zeta_I, zeta_R), wanted, mistakes, case, tolerance=3e-6)
    return "With both ζ at 0 it is API Eq. 3 again."
