"""Notebook 07: SD's measure of interference, and the harm that it stands for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from torch import Tensor

from cltoolkit import diagnostics, plots
from cltoolkit.course import Explorer, choice, exercise, expect, random_basis, slider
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


@exercise
def check_omega(answer: Callable[[Tensor, Sequence[Tensor]], float]) -> str:
    for ranks in ((2, 3, 3), (4,), (0, 2)):
        G, spaces = torch.randn(5, 6, dtype=torch.float64, device="cpu"), [random_basis(6, rank) for rank in ranks]
        wanted = diagnostics.interference(G, spaces)
        mistakes = {
            "You added lengths. Eq. 10 adds their squares.": sum((G @ S).norm() for S in spaces),
            "You took the mean over the tasks. Eq. 10 takes the sum.": wanted / len(spaces),
            "You measured what lies outside each task's space. Interference is the part inside.": (
                len(spaces) * G.square().sum() - wanted
            ),
        }
        expect(answer(G.clone(), spaces), wanted, mistakes, f"{len(spaces)} old tasks")
    return "A direction that three tasks use is counted three times."


@exercise
def check_mean_omega(answer: Callable[[Tensor, Tensor, Sequence[Tensor]], float]) -> str:
    for rank in (3, 1, 0):
        G, space = torch.randn(5, 7, dtype=torch.float64, device="cpu"), random_basis(7, rank)
        spaces = [random_basis(7, 3), random_basis(7, 4)]
        wanted = diagnostics.mean_interference(G, space, spaces)
        mistakes = {
            "Divide by the dimension of the space, or the larger space wins by size alone.": wanted * rank,
            "You divided by d, the number of rows. The dimension is the number of columns.": wanted * rank / 7,
            "That is ω of the whole gradient. Project it on the space first.": (
                diagnostics.interference(G, spaces) / max(rank, 1)
            ),
            "An empty space gives 0 ÷ 0. Return 0 for it.": float("nan"),
        }
        expect(answer(G.clone(), space, spaces), wanted, mistakes, f"a space of dimension {rank}")
    return "The library has it as `cl.diagnostics.mean_interference`."
