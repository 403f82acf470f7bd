"""The pieces that the papers' figures are made of."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes

from cltoolkit import plots
from cltoolkit.experiments.presets import paper_name
from cltoolkit.figures.sources import Runs
from cltoolkit.plots.charts import Measure

_MARGINS, _LONE_WIDTH = 2.2, 7.5  # inches: the title and the small print together, and a figure of one column


def ready(axes: Axes, title: str, needed: Iterable[Runs]) -> bool:
    """Name the panel and its benchmark, and say whether it has its runs. A panel that stays empty is left out."""
    groups = list(needed)
    if not all(groups):
        return False
    first = groups[0][0]
    name, bracket, stands_for = groups[0].place.partition(" (")
    if len(first.tasks) < first.provenance["benchmark_tasks"]:
        name += f", first {len(first.tasks)} tasks"
    if bracket:
        name += f"\n({stands_for}" if axes.get_gridspec().ncols > 1 else f" ({stands_for}"  # type: ignore[union-attr]
    axes.set_title(f"{title}\n{name}" if title else name, fontsize=9.5)
    return True


def close_up(figure: plots.Picture) -> None:
    """Take away the empty panels, and shrink the figure round the others."""
    places: dict[Axes, Any] = {axes: axes.get_subplotspec() for axes in figure.axes if axes.has_data()}
    if not (empty := [axes for axes in figure.axes if axes not in places]):
        return
    for axes in empty:
        axes.remove()
    if not places:
        figure.text(0.5, 0.5, "not run", ha="center", color=plots.MUTED)
        return
    rows = sorted({place.rowspan.start for place in places.values()})
    columns = sorted({place.colspan.start for place in places.values()})
    grid = figure.add_gridspec(len(rows), len(columns))
    for axes, place in places.items():
        axes.set_subplotspec(grid[rows.index(place.rowspan.start), columns.index(place.colspan.start)])
    width, height = figure.get_size_inches()
    height = _MARGINS + (height - _MARGINS) * len(rows) / place.get_gridspec().nrows
    figure.set_size_inches(width if len(columns) > 1 else _LONE_WIDTH, height)


def lines(
    axes: Axes, title: str, groups: Mapping[str, Runs], measure: Measure, ylabel: str, xlabel: str = "after task"
) -> bool:
    """A panel with a line for each method, task by task."""
    if not ready(axes, title, groups.values()):
        return False
    for runs in groups.values():
        label = "GPM, derived\nfrom DualGPM" if runs.derived else runs[0].method
        plots.curve(axes, runs, measure, markersize=3.5, label=label)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return True


def legend(figure: plots.Picture) -> None:
    """One legend for the figure, beside its panels, with the papers' names for the methods."""
    entries = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), [paper_name(name) for name in entries], loc="outside right center")
