"""Our own drawings of the two methods, for notebooks 05 and 08 and for the gallery."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch, Rectangle

from cltoolkit import plots

_EARLIER = to_rgba(plots.ADDED, 0.35)
_AGES = ("the original layer", "added for an earlier task", "added for this task")


@plots.drawing()
def layer_diagram() -> plots.Picture:
    """One layer on three tasks, as it grows (after API Fig. 1)."""
    figure, panels = plots.new_figure(3, size=(9, 3.1))
    colours = (plots.PROTECTED, _EARLIER, plots.ADDED)
    for task, axes in enumerate(panels):
        axes.set(xlim=(-0.3, 12.6), ylim=(-9.3, 0.3), aspect="equal", xticks=[], yticks=[], frame_on=False)
        axes.set_title(f"Task {task + 1} computes")
        start = 0
        for block, width in enumerate((5, 2, 2)[: task + 1]):
            colour = plots.ADDED if 0 < block == task else colours[block]
            names = ("W", "x") if block == 0 else (f"V{'₂₃'[block - 1]}", f"B{'₂₃'[block - 1]}ᵀx")
            _block(axes, (start, -4), (width, 4), colour, names[0])
            _block(axes, (5.8 + 2 * task, -start - width), (2.6, width), colour, names[1])
            start += width
    key = [Patch(color=colour, label=label) for colour, label in zip(colours, _AGES, strict=True)]
    figure.legend(handles=key, loc="outside lower center", ncols=3)
    return figure


def _block(axes: Axes, corner: tuple[float, float], size: tuple[float, float], colour: Any, label: str) -> None:
    axes.add_patch(Rectangle(corner, *size, facecolor=colour, edgecolor="white", linewidth=2))
    ink = plots.INK if colour is _EARLIER else "white"
    x, y = np.add(corner, np.divide(size, 2))
    axes.text(x, y, label, color=ink, ha="center", va="center", weight="bold")


@plots.drawing()
def paradigm_diagram() -> plots.Picture:
    """The three steps that all projection methods share, without and with decoupling (after SD Fig. 1 to 3)."""
    figure, panels = plots.new_figure(3, 2, size=(9, 4.0), sharex=True)
    energies, places = 0.78 ** np.arange(12), np.arange(12)
    shared = np.isin(places, (0, 1, 2, 4, 7))
    order = np.argsort(~shared, kind="stable")
    rows = (
        ("one space", energies, np.full(12, plots.PROTECTED), places < 9, np.ones(12)),
        (
            "decoupled",
            energies[order],
            np.where(shared[order], plots.SHARED, plots.RESIDUAL),
            places < 8,
            np.where(shared[order], 1.0, 0.8),
        ),
    )
    for (collect, cut, project), (name, heights, colours, kept, strength) in zip(panels, rows, strict=True):
        collect.bar(places, heights, color=colours)
        cut.bar(places, heights, color=np.where(kept, colours, plots.FAINT))
        project.bar(places, np.ones(12), color=plots.FREE)
        project.bar(places, kept * strength, color=colours)
        collect.set_ylabel(f"{name}\n\nenergy")
        project.set_ylabel("share of a gradient")
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
    for axes, title in zip(panels[0], ("1. Collect the inputs", "2. Cut, by ε", "3. Block, all but ζ"), strict=True):
        axes.set_title(title)
    labels = ("directions: I, then R", "grey: dropped, mostly from R", "orange: what gets through")
    for axes, label in zip(panels[1], labels, strict=True):
        axes.set_xlabel(label)
    figure.note("a sketch, not a measurement")
    return figure
