"""Private matplotlib figures, and their pixels as files. pyplot never learns of them, so they cannot show twice."""

import io
import itertools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, MaxNLocator, NullFormatter
from PIL import Image

from cltoolkit.checks import check_name
from cltoolkit.plots.scheme import MUTED, THEME
from cltoolkit.storage import write_atomically

DPI = 120
SCREEN_DPI = 92  # shown smaller than it is drawn, so that it stays sharp
WIDTH = 9.0  # inches: a notebook's column on a laptop

_lock = threading.RLock()  # widget callbacks run beside cells, and matplotlib is not thread-safe
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextmanager
def drawing() -> Iterator[None]:
    """Hold the lock, and apply the theme for the time being. As `@drawing()`, it covers a whole function."""
    with _lock, matplotlib.rc_context(THEME):
        yield


class Picture(Figure):
    """A figure that shows itself in a notebook, as a PNG on white."""

    canvas: FigureCanvasAgg

    def __init__(self, size: tuple[float, float]) -> None:
        with drawing():
            super().__init__(figsize=size, dpi=DPI, layout="constrained")
            FigureCanvasAgg(self)

    def note(self, text: str) -> None:
        """Small print under the plots: where the numbers come from."""
        with drawing():
            self.supxlabel(text, x=0.995, ha="right", fontsize=8, color=MUTED)

    def render(self) -> np.ndarray:
        """Draw everything, and return the pixels: (height, width, 4)."""
        with drawing():
            self._use_plain_log_labels()
            self.canvas.draw()
            return np.array(self.canvas.buffer_rgba())

    def settle(self) -> None:
        """Lay the figure out for good, without drawing it."""
        with drawing():
            self._use_plain_log_labels()
            if self.axes and (engine := self.get_layout_engine()):
                engine.execute(self)
            self.set_layout_engine("none")

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with drawing():
            self._use_plain_log_labels()
            super().savefig(*arguments, **options)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return bundle(self.render(), "; ".join(filter(None, (axes.get_title() for axes in self.axes))) or "A figure")

    def _use_plain_log_labels(self) -> None:
        """The default ones are math text."""
        for axis in (axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter(FuncFormatter(_power_of_ten))
            if isinstance(axis.get_minor_formatter(), LogFormatter):
                axis.set_minor_formatter(NullFormatter())


@drawing()
def new_figure(
    columns: int = 1, rows: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Picture, Any]:
    """A figure and its axes. `size` is in inches, and `options` are those of `Figure.subplots`."""
    figure = Picture(size or (min(WIDTH, 5.6 * columns), 0.4 + 2.8 * rows))
    return figure, figure.subplots(rows, columns, **options)


@contextmanager
def panels(
    columns: int = 1, rows: int = 1, size: tuple[float, float] | None = None, note: str = "", **options: Any
) -> Iterator[Any]:
    """For a notebook's cell: `with panels(2) as (left, right): ...` shows the figure when the block ends."""
    from IPython.display import display

    with drawing():
        figure, axes = new_figure(columns, rows, size, **options)
        yield axes
        if note:
            figure.note(note)
    display(figure)


def task_axis(axes: Axes, label: str = "after task") -> None:
    """Tasks are whole numbers, and plots count them from 1."""
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlabel(label)


def screen_width(pixels: np.ndarray) -> int:
    return round(pixels.shape[1] * SCREEN_DPI / DPI)


def bundle(pixels: np.ndarray, description: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A picture as Jupyter's data and metadata."""
    return {"image/png": png(pixels), "text/plain": description}, {"image/png": {"width": screen_width(pixels)}}


def _power_of_ten(value: float, _: object) -> str:
    exponent = round(math.log10(value)) if value > 0 else 0
    if abs(exponent) < 3 or not math.isclose(value, 10.0**exponent):
        return f"{value:g}"
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def png(pixels: np.ndarray, effort: int = 6) -> bytes:
    """An `effort` of 1 is the quickest, and 9 the smallest."""
    return _encoded(pixels, "PNG", compress_level=effort)


def jpeg(pixels: np.ndarray) -> bytes:
    """For the frames of a drag: it takes a quarter of the quickest PNG's time. Colour is kept for every pixel."""
    return _encoded(pixels, "JPEG", quality=92, subsampling=0)


def save_as(pixels: np.ndarray, path: str | os.PathLike[str]) -> Path:
    """In the format that the name ends in."""
    path, encoders = Path(path).expanduser(), {".png": png, ".jpg": jpeg, ".jpeg": jpeg, ".pdf": _pdf}
    check_name("ending of a picture's name", path.suffix.lower(), encoders)
    write_atomically(path, encoders[path.suffix.lower()](pixels))
    return path


def save_numbered(pixels: np.ndarray, stem: str) -> Path:
    """As the first of stem-1.png, stem-2.png, ... that is not yet in the current folder."""
    content, numbers = png(pixels), itertools.count(1)
    while True:
        path = Path.cwd() / f"{stem}-{next(numbers)}.png"
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(content)
            return path


def _pdf(pixels: np.ndarray) -> bytes:
    return _encoded(pixels, "PDF", resolution=120, quality=95, subsampling=0)


def _encoded(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(buffer, kind, **options)
    return buffer.getvalue()
