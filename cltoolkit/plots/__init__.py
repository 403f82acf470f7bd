"""Results in, figure out. A figure shows itself in a notebook, and `figure.savefig(path)` writes it."""

from cltoolkit.plots.canvas import Picture, drawing, new_figure, panels, task_axis
from cltoolkit.plots.charts import accuracy_matrix, curve, curves, source_label
from cltoolkit.plots.scheme import (
    ADDED,
    FAINT,
    FREE,
    INK,
    MUTED,
    PROTECTED,
    RESIDUAL,
    SHARED,
    SIGNED_MAP,
    WARNING,
    method_style,
)
from cltoolkit.plots.shapes import image_grid, mosaic

__all__ = [
    "ADDED",
    "FAINT",
    "FREE",
    "INK",
    "MUTED",
    "PROTECTED",
    "RESIDUAL",
    "SHARED",
    "SIGNED_MAP",
    "WARNING",
    "Picture",
    "accuracy_matrix",
    "curve",
    "curves",
    "drawing",
    "image_grid",
    "method_style",
    "mosaic",
    "new_figure",
    "panels",
    "source_label",
    "task_axis",
]
