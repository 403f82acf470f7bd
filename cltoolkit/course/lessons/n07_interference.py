"""Notebook 07: SD's measure of interference, and the harm that it stands for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import diagnostics, plots, subspace
from cltoolkit.course import Explorer, attempt, choice, exercise, expect, random_basis, slider
from cltoolkit.course.comparison import CIFAR, TwoBenchmarks, span
from cltoolkit.experiments import study
from cltoolkit.figures.needs import omega
from cltoolkit.methods import Projection
from cltoolkit.plots.scheme import SPACES
from cltoolkit.results import Result
from cltoolkit.trainers import Trainer


class InterferenceExplorer(TwoBenchmarks):
    """Ω(I) and Ω(R) by layer, beside what a random gradient of the same size would score."""

    size = (9.0, 3.9)

    def __init__(self, run: Result) -> None:
        cifar = study("interference", CIFAR)
        length = min(len(run.tasks), len(cifar[0].tasks))
        super().__init__([run], cifar, task=slider("gradients of task", range(3, length + 1), start=4))

    def frame(self, figure: plots.Picture, benchmark: str) -> Any:
        (run,), panels = self.runs[benchmark], figure.subplots(1, 2, width_ratios=(1.15, 1))
        levels = np.stack([omega(run, space, kind) for space in SPACES for kind in ("omega", "noise")])
        ratios = levels[:2] / levels[2:]
        panels[0].set(title="Ω in each space", ylim=(np.nanmin(levels) / 3, np.nanmax(levels) * 30), ylabel="Ω")
        panels[1].set(title="Ω(I) ÷ Ω(R)", ylim=(min(0.5, np.nanmin(ratios) / 2), np.nanmax(ratios) * 8))
        panels[1].axhline(1, color=plots.INK, linewidth=1)
        for axes in panels:
            axes.set(yscale="log", xlim=(-0.6, len(run.layers) - 0.4))
            axes.set_xticks(range(len(run.layers)), run.layers)
        (noise,) = panels[0].plot([], [], "_", color=plots.INK, markersize=12, markeredgewidth=2, label="noise")
        key = [Patch(color=colour, label=letter) for letter, colour in SPACES.values()]
        panels[0].legend(handles=[*key, noise], loc="upper center", ncols=3)
        key = [Patch(color=plots.MUTED, label="noise scores this"), Patch(color=plots.SHARED, label="beyond noise")]
        panels[1].legend(handles=key, loc="upper center", ncols=2, columnspacing=1)
        return panels

    def draw(self, panels: Any, task: int, benchmark: str) -> str:
        (run,), (levels, ratios) = self.runs[benchmark], panels
        real, noise = (np.stack([omega(run, space, kind)[task - 1] for space in SPACES]) for kind in ("omega", "noise"))
        places = np.arange(len(run.layers))
        for side, (_, colour) in enumerate(SPACES.values()):
            centres = places + 0.34 * side - 0.17
            levels.bar(centres, real[side], 0.32, color=to_rgba(colour, 0.75))
            levels.plot(centres, noise[side], "_", color=plots.INK, markersize=16, markeredgewidth=2)
        ratio, by_chance = real[0] / real[1], noise[0] / noise[1]
        ratios.bar(places, by_chance - 1, 0.6, bottom=1, color=plots.MUTED)
        ratios.bar(places, ratio - by_chance, 0.45, bottom=by_chance, color=plots.SHARED)
        for place, value in zip(places, ratio, strict=True):
            text, height = ("I or R\nempty", 1.3) if np.isnan(value) else (f"{value:.0f}×", 1.1 * value)
            ratios.text(place, height, text, ha="center", fontsize=9)
        if np.isnan(ratio).all():
            return "No layer has both spaces, so there is nothing to compare."
        return (
            f"Median over the layers: Ω(I) is {np.nanmedian(ratio):.1f} times Ω(R). "
            f"For noise it is {np.nanmedian(by_chance):.1f} times."
        )


class HarmExplorer(Explorer):
    """A step of fixed length, turned from I to R: its ω, and what it really does to the old tasks' loss.

    `steps` gives each layer's unit steps in "I", "R" and the "free" space, and `harm(layer, step)` the rise in loss.
    """

    size = (9.0, 3.7)
    frame_controls = ("layer", "length")
    SHARES = (0, 10, 25, 50, 75, 90, 100)  # per cent of the step's energy that lies in R
    LENGTHS = (0.25, 0.5, 1.0, 2.0)

    def __init__(
        self, trainer: Trainer, steps: Mapping[str, Mapping[str, Tensor]], harm: Callable[[str, Tensor], float]
    ) -> None:
        self.source = plots.source_label(trainer.result) + "; the axes are rescaled for each length and layer"
        self.omegas, self.harms, self.free = {}, {}, {}
        method = trainer.method
        assert isinstance(method, Projection)
        for name, parts in steps.items():
            mixes = [(1 - share / 100) ** 0.5 * parts["I"] + (share / 100) ** 0.5 * parts["R"] for share in self.SHARES]
            spaces = method.task_spaces[name]
            for length in self.LENGTHS:
                self.omegas[name, length] = [diagnostics.interference(length * mix, spaces) for mix in mixes]
                self.harms[name, length] = [harm(name, length * mix) for mix in mixes]
                self.free[name, length] = harm(name, length * parts["free"])
        super().__init__(
            share=slider("share in R", self.SHARES, form="{} %"),
            length=slider("step length", self.LENGTHS, start=1.0),
            layer=choice("layer", list(steps)),
        )

    def frame(self, figure: plots.Picture, layer: str, length: float) -> Any:
        predicted, measured = panels = figure.subplots(1, 2, sharex=True)
        omegas, harms, free = self.omegas[layer, length], self.harms[layer, length], self.free[layer, length]
        predicted.set(title="What ω predicts", ylabel="ω of the step", ylim=(0, 1.1 * max(omegas)))
        measured.set(title="What happens", ylabel="rise in the old tasks' loss", ylim=span([0, free, *harms]))
        measured.axhline(free, color=plots.FREE, linestyle="--", label="an equal step in the free space")
        measured.legend(loc="upper right")
        for axes, values in zip(panels, (omegas, harms), strict=True):
            axes.plot(self.SHARES, values, ".-", color=plots.MUTED)
            axes.set_xticks((0, 50, 100), ("all in I", "half and half", "all in R"))
        return panels

    def draw(self, panels: Any, share: int, length: float, layer: str) -> str:
        index = self.SHARES.index(share)
        predicted, measured = self.omegas[layer, length][index], self.harms[layer, length][index]
        for axes, value in zip(panels, (predicted, measured), strict=True):
            axes.plot(share, value, "o", color=plots.SHARED if share < 50 else plots.RESIDUAL, markersize=11)
        return (
            f"A step of length {length:g} in {layer}, {share} % in R: "
            f"ω is {predicted:.2f}, and the old tasks' loss moves by {measured:+.4f}."
        )


def _gradients_and_old_tasks() -> Iterator[tuple[str, Tensor, list[Tensor]]]:
    for shape, scale, ranks in (
        ((5, 7), 1, (2, 3, 3)),
        ((6, 6), 40, (4,)),
        ((1, 4), 0.1, (4, 1)),
        ((12, 9), 1, (0, 2, 5, 5, 1, 8)),
    ):
        G = scale * torch.randn(shape, dtype=torch.float64, device="cpu")
        spaces = {rank: random_basis(shape[1], rank) for rank in ranks}  # tasks of one rank have the very same space
        yield f"G of shape {shape} and old spaces of {list(ranks)} columns", G, [spaces[rank] for rank in ranks]


@exercise
def check_omega(answer: Callable[[Tensor, Sequence[Tensor]], float]) -> str:
    for case, G, spaces in _gradients_and_old_tasks():
        wanted, shadows = diagnostics.interference(G, spaces), [G @ S @ S.T for S in spaces]
        lengths = torch.stack([shadow.norm() for shadow in shadows])
        mistakes = {
            "You added lengths. Eq. 10 adds their squares.": lengths.sum(),
            "Square each task's length first, and add afterwards.": lengths.sum() ** 2,
            "You added the shadows, and then squared. Square each task's first.": sum(shadows, 0 * G).square().sum(),
            "That is the root of ω. An energy is a squared length.": wanted**0.5,
            "You took the mean over the tasks. Eq. 10 takes the sum.": wanted / len(spaces),
            "That is one number for each task. Add them up.": lengths**2,
            "That is the first task alone. Is your `return` inside the loop?": lengths[0] ** 2,
            "That is the last task alone. Add them all up.": lengths[-1] ** 2,
            "You merged the tasks' spaces. Eq. 10 counts a direction once for each task that uses it.": (
                diagnostics.interference(G, [reduce(subspace.add, spaces)])
            ),
            "You measured what lies outside each task's space. Interference is the part inside.": (
                len(spaces) * G.square().sum() - wanted
            ),
        }
        expect(attempt(answer, case, G, spaces), wanted, mistakes, case)
    return "A direction that three tasks use is counted three times."


@exercise
def check_mean_omega(answer: Callable[[Tensor, Tensor, Sequence[Tensor]], float]) -> str:
    for _, G, spaces in _gradients_and_old_tasks():
        dim = G.shape[1]
        for rank in (dim // 2 + 1, 1, dim, 0):
            space = random_basis(dim, rank)
            case = f"a space of shape ({dim}, {rank})" if rank else "an empty space, whose Ω is 0"
            wanted = diagnostics.mean_interference(G, space, spaces)
            mistakes = {
                "Divide by the dimension of the space, or the larger space wins by size alone.": wanted * rank,
                "You divided by d, the number of rows. The dimension is the number of columns.": wanted * rank / dim,
                "You divided by k + 1. Only an empty space needs rescuing.": wanted * rank / (rank + 1),
                "You divided by the number of tasks too. Eq. 10 takes their sum.": wanted / len(spaces),
                "That is ω of the whole gradient. Project it on the space first.": (
                    diagnostics.interference(G, spaces) / max(rank, 1)
                ),
                "You took away the gradient's part in the space. That is the part to keep.": (
                    diagnostics.interference(G - G @ space @ space.T, spaces) / max(rank, 1)
                ),
                "An empty space gives 0 ÷ 0. Return 0 for it.": float("nan"),
            }
            expect(attempt(answer, case, G, space, spaces), wanted, mistakes, case)
    return "The library has it as `cl.diagnostics.mean_interference`."
