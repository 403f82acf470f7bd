"""The common plots of runs, and the small print that says where their numbers come from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from cltoolkit.checks import check_name
from cltoolkit.plots.canvas import WIDTH, Picture, drawing, new_figure, task_axis
from cltoolkit.plots.scheme import ACCURACY_MAP, INK, method_style
from cltoolkit.results import Result, backward_transfer, tested_differently

Measure = Callable[[Result], Any]  # a run -> one number for each task

MEASURES: dict[str, tuple[str, Measure]] = {
    "average": ("ACC so far (%)", lambda run: np.nanmean(run.accuracy, axis=1)),
    "bwt": (
        "BWT so far",
        lambda run: [backward_transfer(run.accuracy[: t + 1, : t + 1]) for t in range(len(run.tasks))],
    ),
    "first": ("Accuracy on task 1 (%)", lambda run: run.accuracy[:, 0]),
    "newest": ("Accuracy on the task just learned (%)", lambda run: run.accuracy.diagonal()),
    "agrr": ("AGRR", lambda run: run.agrr),
    "gradient": ("Mean length of the projected gradient", lambda run: run.series("gradient_norm")),
    "memory": ("Numbers kept", lambda run: run.memory),
}
_MOST_WRITTEN = 20  # tasks; the values of more would be too small to read
_MOST_NAMES = 2  # more would not fit on the line


@drawing()
def accuracy_matrix(results: Result | Iterable[Result]) -> Picture:
    """One matrix for each run, on one colour scale."""
    runs = as_list(results)
    figure, axes = new_figure(len(runs), size=(min(WIDTH, 1 + 3.9 * len(runs)), 3.9), squeeze=False)
    for panel, run, label in zip(axes[0], runs, labels_of(runs), strict=True):
        image = draw_matrix(panel, run.accuracy)
        _write_values(panel, run.accuracy, _MOST_WRITTEN // max(1, len(runs) - 1))
        panel.set_title(f"{label}: ACC {run.acc:.1f} %, BWT {run.bwt:+.1f}")
    figure.colorbar(image, ax=axes, label="test accuracy (%)", shrink=0.9)
    figure.note(source_label(runs))
    return figure


def _write_values(axes: Axes, accuracy: np.ndarray, most: int) -> None:
    """All of a small matrix, and of a larger one the diagonal and the last row, which ACC and BWT are made of."""
    count = len(accuracy)
    for row, column in np.argwhere(np.tri(count if count <= most else 0)).tolist():
        if count <= most // 2 or row in (column, count - 1):
            value = accuracy[row, column]
            style: dict[str, Any] = {"color": "white" if value < 55 else INK, "fontsize": min(10, 125 / count)}
            axes.text(column + 1, row + 1, f"{value:.0f}", ha="center", va="center_baseline", **style)


def labels_of(runs: Sequence[Result]) -> list[str]:
    """Each run's method, with the settings that set it apart from the other runs of that method."""
    labels = []
    for run in runs:
        kin = [other.settings for other in runs if other.method == run.method]
        own = {name: value for name, value in run.settings.items() if any(other.get(name) != value for other in kin)}
        labels.append(" ".join([run.method, *(f"{name}={value}" for name, value in own.items())]))
    return labels


def draw_matrix(axes: Axes, accuracy: np.ndarray) -> AxesImage:
    edge = len(accuracy) + 0.5
    image = axes.imshow(accuracy, cmap=ACCURACY_MAP, vmin=0, vmax=100, extent=(0.5, edge, edge, 0.5))
    task_axis(axes, "tested on task")
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set_ylabel("after learning task")
    return image


@drawing()
def curves(
    results: Result | Iterable[Result], *measures: str | Mapping[str, Measure], xlabel: str = "after task"
) -> Picture:
    """A panel for each measure, with a line for each method and setting: its seeds' mean, and their range shaded.

    A measure is a name in MEASURES, or `{title: function of a result}`.
    """
    runs = as_list(results)
    chosen: dict[str, Measure] = {}
    for measure in measures or ("average",):
        if isinstance(measure, str):
            check_name("measure", measure, MEASURES)
        chosen |= dict([MEASURES[measure]]) if isinstance(measure, str) else measure
    groups: dict[tuple[str, str], list[Result]] = {}
    for origin in dict.fromkeys(run.origin for run in runs):
        alike = [run for run in runs if run.origin == origin]
        for run, label in zip(alike, labels_of(alike), strict=True):
            groups.setdefault((label, origin), []).append(run)
    mixed = len({origin for _, origin in groups}) > 1

    figure, axes = new_figure(len(chosen), squeeze=False)
    for panel, (title, function) in zip(axes[0], chosen.items(), strict=True):
        lines = []
        for place, ((label, origin), group) in enumerate(groups.items()):
            style = {"markerfacecolor": "white"} if mixed and origin != "live" else {}
            if label != group[0].method:  # one method's settings cannot all have its look
                style |= {"color": f"C{place}", "marker": "os^vDP"[place % 6]}
            lines.append(curve(panel, group, function, **style))
        panel.set(title=title, xlabel=xlabel)
        if panel is axes[0, 0]:
            panel.legend(lines, [f"{method} ({origin})" if mixed else method for method, origin in groups])
    figure.note(source_label(runs) + ("; shaded: range over seeds" if len(runs) > len(groups) else ""))
    return figure


@drawing()
def curve(axes: Axes, results: Result | Iterable[Result], measure: Measure, **style: Any) -> Any:
    """Draw one line, for runs that differ only in their seed, and return it. `style` overrides the method's own."""
    runs = as_list(results)
    first = runs[0]
    kind = [(run.method, run.benchmark, run.origin, run.settings, len(run.tasks)) for run in runs]
    if any(other != kind[0] for other in kind):
        raise ValueError(
            f"These runs of {first.method!r} differ in more than their seed, so their mean would mislead. "
            "Draw each setting with its own call of plots.curve."
        )
    values = np.array([measure(run) for run in runs], dtype=float)  # (seeds, tasks)
    tasks = np.arange(1, values.shape[1] + 1)
    style = method_style(first.method) | {"label": first.method} | style
    if len(runs) > 1:
        axes.fill_between(tasks, values.min(0), values.max(0), color=style["color"], alpha=0.18, linewidth=0)
    task_axis(axes, axes.get_xlabel() or "after task")
    return axes.plot(tasks, values.mean(0), **style)[0]


def source_label(results: Result | Iterable[Result]) -> str:
    """Such as "recorded: split-cifar100, laptop scale, seeds 0, 1, 2; task given". Origins are named apart."""
    groups: dict[tuple[str, str, str], set[int]] = {}
    for result in (runs := as_list(results)):
        groups.setdefault((result.origin, result.benchmark, result.scale), set()).add(result.seed)
    sources = "; ".join(
        f"{origin}: {benchmark}, {scale} scale, {'seeds' if len(seeds) > 1 else 'seed'} "
        + ", ".join(map(str, sorted(seeds)))
        for (origin, benchmark, scale), seeds in groups.items()
    )
    return f"{sources}; task given{statistics_label(runs)}"


def statistics_label(runs: Sequence[Result]) -> str:
    """Such as "; batch statistics for finetune, stored for the rest", or nothing if all were tested alike."""
    if not tested_differently(runs):
        return ""
    names: dict[str, dict[str, None]] = {}
    for run in runs:
        if run.statistics:
            names.setdefault(run.statistics, {})[run.method] = None
    *others, commonest = sorted(names, key=lambda norm: (len(names[norm]), norm))
    if any(len(names[norm]) > _MOST_NAMES or names[norm].keys() & names[commonest].keys() for norm in others):
        return f"; some tested with {' or '.join(others)} statistics, and some with {commonest}"
    listed = ", ".join(f"{norm} statistics for {' and '.join(names[norm])}" for norm in others)
    return f"; {listed}, {commonest} for the rest"


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    found = [results] if isinstance(results, Result) else list(results)
    if not found or not all(isinstance(result, Result) and result.tasks for result in found):
        raise ValueError("There is nothing to plot. Pass one or more results of cl.run, each with a finished task.")
    return found
