"""Images, and directions of a first layer's input space seen as images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from torch import Tensor

from cltoolkit.plots.canvas import WIDTH, Picture, drawing
from cltoolkit.plots.scheme import SIGNED_MAP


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
