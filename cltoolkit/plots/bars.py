"""Many rectangles as one artist, which is made and drawn several times as fast as those of `axes.bar`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from numpy.typing import ArrayLike


def draw_boxes(axes: Axes, boxes: ArrayLike, **style: Any) -> None:
    """Each box is (left, right, bottom, top)."""
    corners: Any = np.reshape(boxes, (-1, 4))[:, [(0, 2), (1, 2), (1, 3), (0, 3)]]  # (boxes, 4, 2)
    axes.add_collection(PolyCollection(corners, **style), autolim=False)


def draw_bars(axes: Axes, heights: np.ndarray, colour: Any) -> None:
    """Bars that stand at 0, 1, 2, ..."""
    boxes = [(place - 0.3, place + 0.3, 0, height) for place, height in enumerate(heights)]
    draw_boxes(axes, boxes, facecolor=colour, linewidth=0)
