"""The pieces that the papers' figures are made of."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.figures.sources import Runs
from cltoolkit.plots.charts import Measure


def ready(axes: Axes, title: str, needed: Iterable[Runs]) -> bool:
    """Name the panel and its benchmark. If any of its runs is missing, say so in it, with the command."""
    groups = list(needed)
    first = next((runs[0] for runs in groups if runs), None)
    cut = first and len(first.tasks) < first.provenance["benchmark_tasks"]
    name, bracket, stands_for = groups[0].place.partition(" (")
    columns = axes.get_gridspec().ncols  # type: ignore[union-attr]
    place = name + (f", first {len(first.tasks)} tasks" if first and cut else "")
    place += ("\n(" if columns > 1 and bracket else bracket) + stands_for
    axes.set_title(f"{title}\n{place}" if title else place, fontsize=9.5)
    if all(groups):
        return True
    axes.set(xticks=[], yticks=[], facecolor="#f4f4f4")
    axes.spines[:].set_visible(False)
    command = groups[0].command.replace(" --", "\n--").replace("\n--scale", " --scale")
    centred: dict[str, Any] = {"ha": "center", "color": plots.MUTED, "transform": axes.transAxes}
    axes.text(0.5, 0.55, "not run", fontsize=11, **centred)
    size = 6.5 if columns > 2 else 7.5
    axes.text(0.5, 0.48, command, fontsize=size, family="monospace", va="top", parse_math=False, **centred)
    return False


def lines(
    axes: Axes, title: str, groups: Mapping[str, Runs], measure: Measure, ylabel: str, xlabel: str = "after task"
) -> bool:
    """A panel with a line for each method, task by task."""
    if not ready(axes, title, groups.values()):
        return False
    for runs in groups.values():
        label = f"{runs[0].method}, derived\nfrom dualgpm" if runs.derived else runs[0].method
        plots.curve(axes, runs, measure, markersize=3.5, label=label)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return True


def legend(figure: plots.Picture) -> None:
    """One legend for the figure, beside its panels."""
    entries = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), entries, loc="outside right center")
