"""Images, bars and spectra, drawn in ways that are quick enough for an explorer's frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection, QuadMesh
from matplotlib.patches import Patch, Polygon
from numpy.typing import ArrayLike
from torch import Tensor

from cltoolkit.plots.canvas import WIDTH, Picture, drawing
from cltoolkit.plots.scheme import FREE, INK, PROTECTED, SIGNED_MAP

_FLOOR = 1e-6
_SIDES = {"protected": (PROTECTED, 1.0), "free": (FREE, 0.55)}


def tile(image: Tensor, signed: bool = False, limit: float | None = None) -> np.ndarray:
    """(channels, height, width) -> RGB in [0, 1]. If `signed`, zero is neutral and ±`limit` is full colour."""
    values = image.detach().cpu().double().numpy()
    if signed:
        values = 0.5 + 0.5 * values / ((limit or np.abs(values).max()) or 1)
    else:
        values = (values - values.min()) / (np.ptp(values) or 1)
    values = values.clip(0, 1)
    if len(values) == 3:
        return values.transpose(1, 2, 0)
    return SIGNED_MAP(values.mean(0))[..., :3] if signed else np.repeat(values.mean(0)[..., None], 3, axis=2)


def mosaic(images: Tensor, columns: int, rows: int, signed: bool = False, limit: float | None = None) -> np.ndarray:
    """Up to columns × rows images of shape (channels, height, width) as one RGB array. Unused places are grey."""
    height, width = images.shape[-2:]
    sheet = np.ones((rows, height + 1, columns, width + 1, 3))
    sheet[:, :height, :, :width] = 0.94
    for index, image in enumerate(images[: columns * rows]):
        sheet[index // columns, :height, index % columns, :width] = tile(image, signed, limit)
    return sheet.reshape(rows * (height + 1), columns * (width + 1), 3)[:-1, :-1]


def draw_image(axes: Axes, rgb: np.ndarray, extent: tuple[float, float, float, float]) -> None:
    """`axes.imshow` for an explorer. A mesh of cells is drawn several times as fast as an image is enlarged."""
    left, right, bottom, top = extent
    across, down = np.linspace(left, right, rgb.shape[1] + 1), np.linspace(top, bottom, len(rgb) + 1)
    corners = np.stack(np.meshgrid(across, down), axis=-1)
    mesh = QuadMesh(corners, antialiased=False, facecolors=rgb.reshape(-1, 3), edgecolors="none")
    axes.add_collection(mesh, autolim=False)


@drawing()
def image_grid(rows: dict[str, Any], titles: Sequence[str] = (), signed: bool = False, note: str = "") -> Picture:
    """A row of images for each label. `titles` head the columns. Each image is scaled by itself."""
    batches = [torch.as_tensor(images) for images in rows.values()]
    columns = max(map(len, batches))
    # Laid out by hand, in inches: the automatic layout clips labels beside axes of a fixed shape.
    left, top, bottom = 0.3 + 0.08 * max(map(len, rows)), 0.32 if titles else 0.08, 0.3 if note else 0.08
    side = min(0.95, (WIDTH - 0.1 - min(left, 3)) / columns)
    width, height = left + side * columns + 0.1, top + side * len(rows) + bottom
    margins = {"left": left / width, "right": 1 - 0.1 / width, "top": 1 - top / height, "bottom": bottom / height}
    figure = Picture((width, height))
    figure.set_layout_engine("none")
    axes = figure.subplots(len(rows), squeeze=False, gridspec_kw={**margins, "hspace": 0.06})
    for panel, label, images in zip(axes[:, 0], rows, batches, strict=True):
        panel.imshow(mosaic(images, columns, 1, signed), extent=(0, columns, 0, 1), aspect="auto")
        panel.set(xticks=[], yticks=[], frame_on=False)
        panel.set_ylabel(label, rotation=0, ha="right", va="center")
    axes[0, 0].set_xticks(np.arange(len(titles)) + 0.5, titles)
    axes[0, 0].tick_params(length=0, labeltop=True, labelbottom=False)
    if note:
        figure.note(note)
    return figure


def draw_boxes(axes: Axes, boxes: ArrayLike, **style: Any) -> None:
    """Each box is (left, right, bottom, top)."""
    corners: Any = np.reshape(boxes, (-1, 4))[:, [(0, 2), (1, 2), (1, 3), (0, 3)]]  # (boxes, 4, 2)
    axes.add_collection(PolyCollection(corners, **style), autolim=False)


def draw_bars(axes: Axes, heights: np.ndarray, colour: Any) -> None:
    """Bars that stand at 0, 1, 2, ..."""
    boxes = [(place - 0.3, place + 0.3, 0, height) for place, height in enumerate(heights)]
    draw_boxes(axes, boxes, facecolor=colour, linewidth=0)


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
