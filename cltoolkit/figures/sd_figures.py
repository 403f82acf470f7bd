"""Figures 4 to 8 of Space Decoupling."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.experiments.studies import GPM_ZETAS, tested_alike
from cltoolkit.figures.exhibit import Found, Needs, exhibit
from cltoolkit.figures.needs import dials, interference_ratios, interfering, plain, turned, variant
from cltoolkit.figures.panels import legend, lines, ready
from cltoolkit.figures.sources import CIFAR, CIFAR_10, MINI
from cltoolkit.plots import Picture
from cltoolkit.plots.charts import MEASURES, Measure
from cltoolkit.plots.scheme import SPACES

_OVER_TASKS: dict[str, Measure] = {
    "protected, a layer": lambda run: run.ranks.mean(1),
    "BWT so far": MEASURES["bwt"][1],
    "ACC so far (%)": MEASURES["average"][1],
}


def _over_zeta(scale: str) -> Needs:
    values = (*dials(scale)["zeta"][1:], *GPM_ZETAS) if scale == "paper" else GPM_ZETAS
    return {zeta: variant(scale, "gpm", CIFAR_10, zeta=zeta, **tested_alike(scale)) for zeta in (0.0, *values)}


@exhibit(
    "sd_fig04",
    "Letting a share ζ through GPM's projection",
    "A leak should raise the accuracy on each new task. The right panel, which the paper lacks, shows the price.",
    _over_zeta,
)
def leak(found: Found) -> Picture:
    figure, panels = plots.new_figure(2, size=(9, 3.8))
    shown = (("Plasticity", "newest", "accuracy on the new task (%)"), ("Stability", "bwt", "BWT so far"))
    for axes, (title, measure, unit) in zip(panels, shown, strict=True):
        if ready(axes, title, found.values()):
            for place, (zeta, runs) in enumerate(found.items()):
                style = {"color": f"C{place}", "marker": "os^Dvp"[place], "label": f"ζ = {zeta:g}"}
                plots.curve(axes, runs, MEASURES[measure][1], **style)
            axes.set(ylabel=unit)
    legend(figure)
    return figure


@exhibit(
    "sd_fig05",
    "Interference of a step in I, over that of a step in R",
    "Every line should lie above 1. A line has no point where its layer has no R in at least one of the runs.",
    interfering,
)
def interference(found: Found) -> Picture:
    figure, panels = plots.new_figure(2, size=(9, 3.8), width_ratios=(6, 5))
    for axes, runs in zip(panels, found.values(), strict=True):
        if not ready(axes, "", [runs]):
            continue
        layers = runs[0].layers
        for place, layer in enumerate(np.unique(np.linspace(0, len(layers) - 1, 5).round().astype(int))):
            style = {"color": f"C{place}", "marker": "os^Dv"[place], "linestyle": "-", "label": layers[layer]}
            plots.curve(axes, runs, lambda run, layer=layer: interference_ratios(run)[:, layer], **style)  # type: ignore[misc]
        axes.axhline(1, color=plots.MUTED, linewidth=0.8)
        axes.set(xlabel="before task", ylabel="Ω(I) / Ω(R)", yscale="log")
        axes.legend(ncols=2, loc="lower center", bbox_to_anchor=(0.5, 0.05), fontsize=8, columnspacing=0.8)
    return figure


@exhibit(
    "sd_fig06",
    "GPM with and without Space Decoupling",
    "With SD the protected space should grow more slowly, ACC should be higher, and BWT no lower.",
    {(where, method): plain(method, where) for where in (CIFAR, CIFAR_10, MINI) for method in ("gpm", "gpm+sd")},
)
def with_and_without(found: Found) -> Picture:
    figure, rows = plots.new_figure(3, 3, size=(9, 7.4))
    for row, benchmark in zip(rows, (CIFAR, CIFAR_10, MINI), strict=True):
        groups = {method: found[benchmark, method] for method in ("gpm", "gpm+sd")}
        for axes, (unit, measure) in zip(row, _OVER_TASKS.items(), strict=True):
            lines(axes, "", groups, measure, unit)
    legend(figure)
    return figure


_CONTROLS = {
    "same-dimension": (CIFAR_10, {"label": "as many of the\nstrongest directions", "color": plots.PROTECTED}),
    "by-energy": (CIFAR, {"label": "I and R split\nby energy", "color": plots.FREE}),
}


def _controlled(scale: str) -> Needs:
    needs = {}
    for control, (benchmark, _) in _CONTROLS.items():
        needs[control, "sd"] = variant(scale, "gpm+sd", benchmark)
        needs[control, "control"] = variant(scale, "gpm+sd", benchmark, control=control)
    return needs


@exhibit(
    "sd_fig07",
    "Two controls for decoupling",
    "If sharing is what matters, SD should forget less than a space of its size that is chosen by energy alone.",
    _controlled,
)
def controls(found: Found) -> Picture:
    figure, rows = plots.new_figure(2, 2, size=(9, 5.8))
    for row, (control, (_, style)) in zip(rows, _CONTROLS.items(), strict=True):
        for axes, (unit, measure) in zip(row, list(_OVER_TASKS.items())[1:], strict=True):
            if ready(axes, "", [found[control, "sd"], found[control, "control"]]):
                plots.curve(axes, found[control, "sd"], measure)
                plots.curve(axes, found[control, "control"], measure, **style, marker="o", linestyle="-")
                axes.set(ylabel=unit)
    legend(figure)
    return figure


def over_dials(scale: str) -> Needs:
    points = [(dial, space, value) for dial, values in dials(scale).items() for space in SPACES for value in values]
    needs = {point: turned(scale, "_".join(point[:2]), point[2]) for point in points}
    return {point: replace(need, one_seed=scale == "laptop") for point, need in needs.items()}


@exhibit(
    "sd_fig08",
    "SD's four settings, one at a time",
    "A lower ε or a higher ζ should cost BWT, and far more in I than in R.",
    over_dials,
)
def settings(found: Found) -> Picture:
    figure, rows = plots.new_figure(2, 2, size=(9, 5.8))
    for row, (score, unit) in zip(rows, (("acc", "ACC (%)"), ("bwt", "BWT")), strict=True):
        for axes, (dial, label) in zip(
            row, (("epsilon", "ε, the share protected"), ("zeta", "ζ, the leak")), strict=True
        ):
            if ready(axes, "", found.values()):
                _draw_dial(axes, found, dial, score)
                axes.set(xlabel=label, ylabel=unit, xscale="log" if dial == "zeta" else "linear")
    legend(figure)
    return figure


def _draw_dial(axes: Axes, found: Found, dial: str, score: str) -> None:
    for (space, (letter, colour)), line in zip(SPACES.items(), ("o-", "s--"), strict=True):
        scores = {
            key[2]: [getattr(run, score) for run in runs] for key, runs in found.items() if key[:2] == (dial, space)
        }
        mean, low, high = ([summary(each) for each in scores.values()] for summary in (np.mean, np.min, np.max))
        axes.fill_between(list(scores), low, high, color=colour, alpha=0.18, linewidth=0)
        axes.plot(list(scores), mean, line, color=colour, label=f"moved in {letter}")


SD_FIGURES = (leak, interference, with_and_without, controls, settings)
