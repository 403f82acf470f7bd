"""Three-dimensional sketches on flat axes, which redraw many times faster than matplotlib's own 3-D axes."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Polygon
from numpy.typing import ArrayLike


def direction(turn: float, lift: float) -> np.ndarray:
    """The unit vector `turn` degrees round the vertical axis, and `lift` degrees above the floor."""
    turn, lift = math.radians(turn), math.radians(lift)
    return np.array([math.cos(turn) * math.cos(lift), math.sin(turn) * math.cos(lift), math.sin(lift)])


class Sketch:
    """Space as seen from `elevation` degrees above the floor. The first coordinate runs to the right, the third up."""

    def __init__(self, axes: Axes, elevation: float = 24, width: float = 1.6, height: float = 1.25) -> None:
        self.axes = axes
        self.camera = np.array([[1.0, 0, 0], direction(90, 90 - elevation)])  # (2, 3)
        axes.set(xlim=(-width, width), ylim=(-height, height), aspect="equal", xticks=[], yticks=[], frame_on=False)

    def flat(self, points: ArrayLike) -> Any:
        return np.asarray(points, dtype=float) @ self.camera.T

    def arrow(self, tip: ArrayLike, colour: str, label: str = "", width: float = 2.0) -> None:
        end = self.flat(tip)
        length = float(np.linalg.norm(end))
        if length < 0.03:  # too short to have a direction on the page
            self.axes.plot(*end, "o", color=colour, zorder=4)
        else:
            style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 12, "shrinkA": 0, "shrinkB": 0}
            self.axes.add_artist(FancyArrowPatch((0, 0), end, color=colour, linewidth=width, zorder=4, **style))
        if label and length >= 0.03:
            x, y = end * (1 + 0.15 / length)
            backing = {"boxstyle": "round, pad=0.1", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}
            place: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 5, "bbox": backing}
            self.axes.text(x, y, label, color=colour, weight="bold", fontsize=11, **place)

    def line(self, start: ArrayLike, end: ArrayLike, colour: str, style: str = "-", width: float = 1.0) -> None:
        self.axes.plot(*self.flat(np.array([start, end])).T, color=colour, linestyle=style, linewidth=width)

    def space(self, basis: ArrayLike, colour: str, radius: float = 1.25) -> None:
        """The span of one or two orthonormal columns: a band, or a disc."""
        columns = radius * np.asarray(basis, dtype=float)
        if columns.shape[1] == 1:
            self.axes.plot(*self.flat(np.concatenate([-columns.T, columns.T])).T, color=colour, linewidth=6, alpha=0.3)
            return
        angles = np.linspace(0, 2 * np.pi, 72)
        rim = self.flat(np.stack([np.cos(angles), np.sin(angles)], axis=1) @ columns.T)
        self.axes.add_artist(Polygon(rim, facecolor=(colour, 0.16), edgecolor=(colour, 0.6), linewidth=1.2))

    def text(self, point: ArrayLike, text: str, colour: str, **options: Any) -> None:
        x, y = self.flat(point)
        self.axes.text(x, y, text, color=colour, **{"ha": "center", "va": "center", **options})
