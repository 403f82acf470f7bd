"""Figures 3 to 11 of Adaptive Plasticity Improvement."""

from collections.abc import Sequence
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.experiments.presets import paper_name
from cltoolkit.experiments.studies import GROWTH
from cltoolkit.figures.exhibit import Found, Needs, exhibit
from cltoolkit.figures.needs import over_epsilon, plain, training_seconds
from cltoolkit.figures.panels import legend, lines, ready
from cltoolkit.figures.sources import CIFAR, FIVE, MINI, SUPER, Need, Runs
from cltoolkit.plots import Picture
from cltoolkit.plots.charts import MEASURES

_MEMORIES = ("gpm", "dualgpm", "api")
_TIMED = ("gpm", "api", "trgp", "fs-dgpm")


def _each(methods: Sequence[str], *benchmarks: str, timed: bool = False) -> dict[tuple[str, str], Need]:
    need = partial(Need, timed=True) if timed else plain
    return {(benchmark, method): need(method, benchmark) for benchmark in benchmarks for method in methods}


def _on(found: Found, benchmark: str) -> dict[str, Runs]:
    return {method: runs for (where, method), runs in found.items() if where == benchmark}


def _against_agrr(found: Found, tasks: Sequence[int]) -> Picture:
    figure, rows = plots.new_figure(2, len(tasks), size=(9, 1.0 + 2.8 * len(tasks)), squeeze=False)
    colours = matplotlib.colormaps["cividis"](np.linspace(0.9, 0, len(found)))
    for row, task in zip(rows, tasks, strict=True):
        for axes, name, title in zip(row, ("gradient", "newest"), ("Steps", "Accuracy"), strict=True):
            if not ready(axes, f"{title} on task {task + 1}", found.values()):
                continue
            for (epsilon, runs), colour, marker in zip(found.items(), colours, "os^Dvp", strict=True):
                agrr, values = [run.agrr[task] for run in runs], [MEASURES[name][1](run)[task] for run in runs]
                axes.plot(agrr, values, marker, color=colour, markersize=6, label=f"ε = {epsilon:g}")
                axes.fill_between([min(agrr), max(agrr)], min(values), max(values), color=colour, alpha=0.2, lw=0)
            axes.set(xlabel="AGRR", ylabel="mean projected gradient norm" if name == "gradient" else "accuracy (%)")
            if name == "gradient":  # from zero, or a change of a few per cent would look like a steep trend
                axes.set_ylim(0, 1.1 * axes.dataLim.ymax)
    legend(figure)
    return figure


@exhibit(
    "api_fig03",
    "AGRR measures plasticity",
    "Each point is a DualGPM run. A higher ε should lower AGRR, and with it the steps and the accuracy on task 2.",
    over_epsilon,
)
def agrr_on_task_2(found: Found) -> Picture:
    return _against_agrr(found, [1])


@exhibit(
    "api_fig04",
    "Final accuracy on each task, relative to GPM",
    "API should gain more than TRGP, and more on later tasks, where GPM has run out of room.",
    _each(("gpm", "api", "trgp"), CIFAR, MINI),
)
def gain_over_gpm(found: Found) -> Picture:
    figure, panels = plots.new_figure(2, size=(9, 3.7), width_ratios=(3, 2))
    for axes, benchmark in zip(panels, (CIFAR, MINI), strict=True):
        groups = _on(found, benchmark)
        if ready(axes, "", [groups["gpm"], groups["api"]]):
            _draw_gains(axes, groups)
    legend(figure)
    return figure


def _draw_gains(axes: Axes, groups: dict[str, Runs]) -> None:
    base = {run.seed: run.accuracy[-1] for run in groups["gpm"]}
    axes.axhline(0, color=plots.MUTED, linewidth=0.8)
    for method in ("api", "trgp"):
        if paired := [run for run in groups[method] if run.seed in base]:
            plots.curve(axes, paired, lambda run: run.accuracy[-1] - base[run.seed])
    axes.set(xlabel="task", ylabel=f"points above {'DualGPM' if groups['gpm'].derived else 'GPM'}")


def _bases(axes: Axes, groups: dict[str, Runs], layer: int) -> None:
    """`layer` is counted from 1. A stand-in's network may have fewer, and then shows its last."""
    layer = min([layer, *(len(run.layers) for runs in groups.values() for run in runs)])
    name = next((f": {run.layers[layer - 1]}" for runs in groups.values() for run in runs), "")
    lines(axes, f"Layer {layer}{name}", groups, lambda run: run.stored[:, layer - 1], "basis vectors stored")


def _memory(axes: Axes, groups: dict[str, Runs], title: str = "") -> None:
    if not lines(axes, title, groups, lambda run: run.memory / 1e6, "numbers kept, in millions"):
        return
    part = partial(plots.curve, axes, groups["api"], marker="")
    part(lambda run: run.series("store") / 1e6, label="API: its bases", linestyle="--")
    part(lambda run: run.series("added_parameters") / 1e6, label="API: added weights", linestyle=":")


@exhibit(
    "api_fig05",
    "What the memories hold",
    "GPM's store only grows. DualGPM's and API's should turn and fall, once a layer is more than half protected.",
    _each(_MEMORIES, CIFAR),
)
def memory(found: Found) -> Picture:
    figure, (left, right) = plots.new_figure(2, size=(9, 3.8))
    _bases(left, _on(found, CIFAR), 3)
    _memory(right, _on(found, CIFAR), "All layers")
    legend(figure)
    return figure


def _over_growth(scale: str) -> Needs:
    values = {"rho": (0.3, 0.4, 0.5, 0.6, 0.7), "K": (5.0, 10.0, 15.0)} if scale == "paper" else GROWTH
    points = [(rho, K) for K in values["K"] for rho in values["rho"]]
    return {(rho, K): Need("api", CIFAR, {"rho": rho, "K": K}, one_seed=True) for rho, K in points}


@exhibit("api_fig06", "API's two settings", "Accuracy and memory should both rise with ρ and with K.", _over_growth)
def growth(found: Found) -> Picture:
    figure, panels = plots.new_figure(2, size=(9, 3.8))
    rhos, Ks = (list(dict.fromkeys(values)) for values in zip(*found, strict=True))
    shown = (
        ("Accuracy", "ACC (%)", lambda run: run.acc),
        ("Memory", "numbers kept, in millions", lambda run: run.memory[-1] / 1e6),
    )
    for axes, (title, unit, measure) in zip(panels, shown, strict=True):
        if ready(axes, f"{title} after the last task", found.values()):
            for K, style in zip(Ks, ("o:", "^-", "s--"), strict=False):
                axes.plot(rhos, [measure(found[rho, K][0]) for rho in rhos], style, label=f"K = {K:g}")
            axes.set(xlabel="ρ, the GRR that a layer should have", ylabel=unit, xticks=rhos)
    legend(figure)
    return figure


@exhibit(
    "api_fig07",
    "Memory on other benchmarks",
    "As Fig. 5. API's bases can rise again late, since its layers widen. The paper has no panel for CIFAR100-sup.",
    _each(_MEMORIES, MINI, FIVE, SUPER),
)
def memory_elsewhere(found: Found) -> Picture:
    figure, panels = plots.new_figure(3, size=(9, 3.6))
    for axes, benchmark in zip(panels, (MINI, FIVE, SUPER), strict=True):
        _memory(axes, _on(found, benchmark), ("Not in the paper" if benchmark == SUPER else ""))
    legend(figure)
    return figure


@exhibit(
    "api_fig08",
    "Stored bases, layer by layer",
    "Where GPM's line passes half of a layer's dimension, DualGPM's should turn down.",
    _each(_MEMORIES, CIFAR, FIVE),
)
def bases_by_layer(found: Found) -> Picture:
    figure, rows = plots.new_figure(3, 2, size=(9, 6.0))
    for row, benchmark, layers in zip(rows, (CIFAR, FIVE), ((3, 4, 5), (7, 12, 16)), strict=True):
        depth = min([layers[-1], *(len(run.layers) for runs in _on(found, benchmark).values() for run in runs)])
        shown = layers if depth == layers[-1] else range(1, depth + 1)[-3:]  # a stand-in's network is shallower
        for axes, layer in zip(row, shown, strict=False):
            _bases(axes, _on(found, benchmark), layer)
    legend(figure)
    return figure


@exhibit(
    "api_fig09",
    "Time to train and to test, on an idle machine",
    "API should cost a little more than GPM, about as much as TRGP, and far less than FS-DGPM.",
    _each(_TIMED, CIFAR, SUPER, timed=True) | _each(_TIMED[:3], FIVE, timed=True),
)
def time_taken(found: Found) -> Picture:
    figure, rows = plots.new_figure(3, 2, size=(9, 5.4))
    shown = (
        ("Training", "seconds", training_seconds),
        ("Testing", "ms a task, at the end", lambda run: 1e3 * run.series("seconds_test")[-1] / len(run.tasks)),
    )
    for row, (title, unit, measure) in zip(rows, shown, strict=True):
        for axes, benchmark in zip(row, (CIFAR, SUPER, FIVE), strict=True):
            groups = _on(found, benchmark)
            if ready(axes, title, groups.values()):
                colours = [plots.method_style(method)["color"] for method in groups]
                heights = [measure(runs[0]) for runs in groups.values()]
                axes.bar([paper_name(method) for method in groups], heights, color=colours)
                axes.tick_params("x", labelrotation=25)
                axes.set(ylabel=unit, xlabel=groups["gpm"][0].provenance["hardware"])
                axes.xaxis.label.set(fontsize=7, color=plots.MUTED)
    return figure


@exhibit(
    "api_fig10",
    "Plasticity over the tasks",
    "Both measures should fall as the memory fills, and API should keep both above GPM's.",
    _each(("gpm", "api"), CIFAR),
)
def plasticity(found: Found) -> Picture:
    figure, (left, right) = plots.new_figure(2, size=(9, 3.8))
    lines(left, "Steps", _on(found, CIFAR), MEASURES["gradient"][1], "mean projected gradient norm", "task")
    lines(right, "Share of the gradient kept", _on(found, CIFAR), MEASURES["agrr"][1], "AGRR", "task")
    legend(figure)
    return figure


@exhibit("api_fig11", "AGRR on later tasks", "The pattern of Fig. 3 should hold beyond task 2.", over_epsilon)
def agrr_on_later_tasks(found: Found) -> Picture:
    count = min((len(run.tasks) for runs in found.values() for run in runs), default=3)
    return _against_agrr(found, range(2, max(3, count)))


API_FIGURES = (
    *(agrr_on_task_2, gain_over_gpm, memory, growth, memory_elsewhere),
    *(bases_by_layer, time_taken, plasticity, agrr_on_later_tasks),
)
