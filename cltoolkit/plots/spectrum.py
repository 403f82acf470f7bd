"""A layer's spectrum, and where ε cuts it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Polygon

from cltoolkit.plots.scheme import FREE, INK, PROTECTED

_FLOOR = 1e-6
_SIDES = {"protected": (PROTECTED, 1.0), "free": (FREE, 0.55)}


def frame_spectrum(axes: Axes, title: str, directions: int) -> None:
    axes.set(title=title, xlabel="direction", ylabel="share of the energy", yscale="log")
    axes.set(xlim=(0, directions), ylim=(_FLOOR, 1), yticks=(_FLOOR, 1e-4, 1e-2, 1))
    key = [Patch(color=colour, alpha=alpha, label=side) for side, (colour, alpha) in _SIDES.items()]
    axes.legend(handles=key, loc="upper right", borderaxespad=0)


def draw_cut(axes: Axes, shares: np.ndarray, protected: int) -> None:
    for (start, end), (colour, alpha) in zip(((0, protected), (protected, len(shares))), _SIDES.values(), strict=True):
        across = np.arange(start, end + 1).repeat(2)
        heights = np.concatenate([[0], shares[start:end].repeat(2), [0]]).clip(_FLOOR)
        axes.add_artist(Polygon(np.stack([across, heights], axis=1), color=colour, alpha=alpha, linewidth=0))
    axes.axvline(protected, ymax=0.68, color=INK, linewidth=1, linestyle="--")
