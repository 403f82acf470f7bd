"""A layer's spectrum, and where ε cuts it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from cltoolkit.plots.scheme import FREE, INK, PROTECTED

_FLOOR = 1e-6
_SIDES = {"protected": (PROTECTED, 1.0), "free": (FREE, 0.55)}


def frame_spectrum(axes: Axes, title: str, directions: int) -> None:
    axes.set(title=title, xlabel="direction", ylabel="share of the energy", yscale="log")
    axes.set(xlim=(0, directions), ylim=(_FLOOR, 1), yticks=(_FLOOR, 1e-4, 1e-2, 1))
    key = [Patch(color=colour, alpha=alpha, label=side) for side, (colour, alpha) in _SIDES.items()]
    axes.legend(handles=key, loc="upper right", borderaxespad=0)


def draw_cut(axes: Axes, shares: np.ndarray, protected: int) -> None:
    steps, edges = np.append(shares, shares[-1]).clip(_FLOOR), np.arange(len(shares) + 1)
    for side, (colour, alpha) in zip((edges <= protected, edges >= protected), _SIDES.values(), strict=True):
        axes.fill_between(edges[side], _FLOOR, steps[side], step="post", color=colour, alpha=alpha, linewidth=0)
    axes.axvline(protected, ymax=0.68, color=INK, linewidth=1, linestyle="--")
