"""One picture of a run as it unfolds. `Replay` draws it for a finished run, and the playground for one under way."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from cltoolkit import plots
from cltoolkit.course.controls import slider
from cltoolkit.course.explorer import Explorer
from cltoolkit.methods import ByEnergy
from cltoolkit.plots.charts import MEASURES, as_list
from cltoolkit.plots.shapes import draw_boxes
from cltoolkit.results import Result

SIZE = (9.0, 4.3)
_MOST_NAMED = 6  # layers; the names and counts of more would overlap
_SHORT = EngFormatter(sep=" ")
_SCORES: dict[str, tuple[str, Callable[[float], str]]] = {  # by their names in MEASURES
    "average": ("ACC", "{:.1f}".format),
    "bwt": ("BWT", "{:+z.1f}".format),
    "memory": ("Memory", lambda count: _SHORT(float(f"{count:.3g}"))),
}
_EARLIER: dict[str, Any] = {"color": plots.MUTED, "alpha": 0.55, "linewidth": 1.2}
_KEY: dict[str, Any] = {"loc": "upper center", "ncols": 3, "borderaxespad": 0, "borderpad": 0, "fontsize": 8}
_KEY |= {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1}


class Replay(Explorer):
    """Any run, task by task. A second run, as `beside`, is drawn faintly."""

    size = SIZE

    def __init__(self, result: Result, beside: Result | None = None) -> None:
        self.given = as_list([result] if beside is None else [result, beside])
        self.result, self.beside, count = result, beside, len(result.tasks)
        super().__init__(task=slider("after task", range(1, count + 1), start=count))

    def frame(self, figure: plots.Picture) -> Any:
        return frame_stream(figure, len(self.result.tasks), "" if self.beside is None else "the other run")

    def draw(self, axes: Any, task: int) -> str:
        return draw_stream(axes, self.result, task, self.beside)


def frame_stream(figure: plots.Picture, length: int, other: str) -> dict[str, Axes]:
    """The axes for a stream of `length` tasks. `other` names the faint run."""
    layout: Any = [["tasks", "tasks", "layers", "layers"], [*_SCORES, "grr"]]
    axes = figure.subplot_mosaic(layout, height_ratios=(1.25, 1))
    for name, panel in axes.items():
        if name != "layers":
            panel.set_xlim(0.4, length + 0.6)
            plots.task_axis(panel, "task" if name == "tasks" else "after task")
    axes["tasks"].set(title="Every task's accuracy now (%)", ylim=(0, 118), yticks=range(0, 101, 25))
    key: list[Any] = [Patch(color=plots.PROTECTED, label="kept"), Patch(color=plots.WARNING, label="forgotten")]
    axes["tasks"].legend(handles=key + (axes["tasks"].plot([], [], **_EARLIER, label=other) if other else []), **_KEY)

    axes["layers"].set(title="Each layer's input directions", xlim=(-0.1, 1.2), ylim=(1, -0.18))
    axes["layers"].set(xticks=[], yticks=[], frame_on=False)
    parts = {"protected": plots.PROTECTED, "free": plots.FREE, "of these, added": plots.ADDED}
    axes["layers"].legend(handles=[Patch(color=colour, label=label) for label, colour in parts.items()], **_KEY)

    axes["grr"].set(title="GRR, before growing", ylim=(0, 1.05), yticks=(0, 0.5, 1), xlabel="before task")
    for name, (label, _) in _SCORES.items():  # their ranges are not known yet, so `draw` writes the ticks
        axes[name].set(title=label, ylim=(-0.06, 1.06))
        axes[name].set_yticks([0], ["−100 k"], alpha=0)  # to keep their room
        axes[name].tick_params("y", length=0)
    return axes


def draw_stream(axes: dict[str, Axes], run: Result, task: int, other: Result | None) -> str:
    """`run` after this many tasks, which may be none. Returns a caption."""
    _draw_tasks(axes["tasks"], run, task, other)
    for name in _SCORES:
        _draw_score(axes[name], name, run, task, other)
    if task and {"dims", "grr"} <= set(run.measurements):
        _draw_directions(axes["layers"], run, task)
        _draw_retention(axes["grr"], run, task)
    elif task:
        axes["layers"].text(0.4, 0.5, f"{run.method} keeps no list of protected directions.", ha="center")
    return f"{run.method}, after task {task} of {run.settings['tasks'] or len(run.tasks)}.{_threshold(run, task)}"


def _threshold(run: Result, task: int) -> str:
    if not task or not {"epsilon", "ramp"} <= run.settings.keys():
        return ""
    first = run.settings["epsilon"]
    now = ByEnergy(first, run.settings["ramp"]).threshold(task - 1, run.provenance["benchmark_tasks"])
    return f" ε is {first:g}." if now == first else f" ε began at {first:g}, and has climbed to {now:.5g}."


def _draw_tasks(axes: Axes, run: Result, task: int, other: Result | None) -> None:
    if task:
        accuracy, places = run.accuracy, np.arange(1, task + 1)
        now, at_first = accuracy[task - 1, :task], accuracy.diagonal()[:task]
        for low, high, colour in ((0 * now, now, plots.PROTECTED), (now, np.maximum(now, at_first), plots.WARNING)):
            draw_boxes(axes, np.stack([places - 0.36, places + 0.36, low, high], 1), facecolor=colour, linewidth=0)
    if other is not None and (count := min(task, len(other.tasks))):
        edges = np.arange(count + 1).repeat(2)[1:-1] + 0.5
        axes.plot(edges, other.accuracy[count - 1, :count].repeat(2), color=plots.INK, alpha=0.55, linewidth=1.2)


def _draw_score(axes: Axes, name: str, run: Result, task: int, other: Result | None) -> None:
    label, written = _SCORES[name]
    ours, theirs = (np.array(MEASURES[name][1](each) if each and each.tasks else []) for each in (run, other))
    if not len(both := np.concatenate([ours, theirs])):
        return
    low, high = (0, max(both.max(), 2)) if name == "memory" else (both.min() - 0.5, both.max() + 0.5)
    ticks = MaxNLocator(3, steps=[1, 2, 5, 10], integer=True).tick_values(low, high)

    def height(values: Any) -> Any:
        return (values - ticks[0]) / (ticks[-1] - ticks[0])

    for tick in ticks:
        text = written(tick) if name == "memory" else f"{tick:zg}"
        axes.text(-0.03, height(tick), text, ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.hlines(height(ticks), *axes.get_xlim(), color=plots.FAINT, linewidth=0.6, zorder=0)
    axes.plot(np.arange(len(theirs)) + 1, height(theirs), **_EARLIER)
    if task:
        axes.plot(np.arange(task) + 1, height(ours[:task]), "o-", color=plots.INK, markevery=[task - 1])
        against = f" (grey: {written(theirs[task - 1])})" if len(theirs) >= task else ""
        axes.set_title(f"{label} {written(ours[task - 1])}{against}")


def _draw_directions(axes: Axes, run: Result, task: int) -> None:
    """Each bar is a layer's whole input space, as wide as it is now."""
    dims, ranks = run.series("dims").astype(int), run.ranks[task - 1]
    now, added = dims[task - 1], dims[task - 1] - dims[0]
    step = 1 / len(now)
    top, cut, ones = step * np.arange(len(now)), ranks / now, np.ones(len(now))
    for left, right, start, end, colour in (
        (0 * ones, cut, 0.1, 0.65, plots.PROTECTED),
        (cut, ones, 0.1, 0.65, plots.FREE),
        (1 - added / now, ones, 0.68, 0.88, plots.ADDED),
    ):
        draw_boxes(
            axes, np.stack([left, right, top + start * step, top + end * step], 1), facecolor=colour, linewidth=0
        )
    for place, name in enumerate(run.layers if len(now) <= _MOST_NAMED else ()):
        middle, counts = top[place] + 0.39 * step, f"{ranks[place]} protected, {now[place] - ranks[place]} free"
        axes.text(-0.02, middle, name[-8:], ha="right", va="center")
        counts += f", {added[place]} added" if added[place] else ""
        axes.text(0.02, middle, counts, color="white", va="center", weight="bold", fontsize=8)
        axes.text(1.02, middle, f"GRR {_retention(run)[task - 1, place]:.2f}", va="center", fontsize=8)


def _retention(run: Result) -> np.ndarray:
    """(tasks, layers): the GRR that API Eq. 11 reads."""
    return run.series("grr_before" if "grr_before" in run.measurements else "grr")


def _draw_retention(axes: Axes, run: Result, task: int) -> None:
    """A line for each layer."""
    axes.plot(np.arange(task) + 1, _retention(run)[:task], "o-", color=plots.FREE, markevery=[task - 1], linewidth=1.2)
    if (rho := run.settings.get("rho")) is not None:
        axes.axhline(rho, color=plots.ADDED, linestyle="--", linewidth=1.2)
        axes.set_title(f"GRR, against ρ = {rho:g}")
