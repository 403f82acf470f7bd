"""Quick redraws. Axes, ticks and labels cost most of a figure's time, so they are drawn once and kept as pixels."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image, ImageDraw, ImageFont

from cltoolkit.plots.canvas import Picture
from cltoolkit.plots.scheme import INK, MUTED

_FOOTER = 0.44  # inches, for the caption and the small print
_font = lru_cache(32)(ImageFont.truetype)


class Stage:
    """A fixed background, on which each call of `show` draws afresh. Use it under `plots.drawing`."""

    def __init__(self, size: tuple[float, float], frame: Callable[[Picture], Any]) -> None:
        self.figure = figure = Picture(size)
        footer = _FOOTER / size[1]
        figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, footer, 1, 1 - footer)))
        self.axes = frame(figure)
        self.caption = figure.text(0.5, 0.56 * footer, "", ha="center", color=INK, fontsize=10)
        self.source = figure.text(0.995, 0.13 * footer, "", ha="right", color=MUTED, fontsize=8)

        self.titles = {axes.title: axes.get_title() for axes in figure.axes}
        figure.settle()  # with room for the titles
        for axes in figure.axes:
            axes.set_autoscale_on(False)
            axes.title.set_alpha(0)
        figure.render()
        self.background = figure.canvas.copy_from_bbox(figure.bbox)
        for title in self.titles:
            title.set_alpha(1)
        self.fixed = set(self._artists())
        self.renderer = QuickRenderer(*figure.canvas.get_width_height(), figure.dpi)

    def show(self, draw: Callable[[Any], str | None], source: Callable[[], str]) -> np.ndarray:
        """The pixels of the background and of whatever `draw` adds, which is then taken away again."""
        figure = self.figure
        containers = [len(axes.containers) for axes in figure.axes]
        try:
            self.caption.set_text(draw(self.axes) or "")
            self.source.set_text(source())
            self.renderer.restore_region(self.background)
            for artist in [*sorted(self._added(), key=Artist.get_zorder), *self.titles, self.caption, self.source]:
                artist.draw(self.renderer)
            return np.array(self.renderer.buffer_rgba())
        finally:
            for artist in self._added():
                artist.remove()
            for axes, count in zip(figure.axes, containers, strict=True):
                del axes.containers[count:]
                axes.set_prop_cycle(None)
            for title, text in self.titles.items():
                title.set_text(text)

    def _artists(self) -> list[Artist]:
        return [*self.figure.get_children(), *(child for axes in self.figure.axes for child in axes.get_children())]

    def _added(self) -> list[Artist]:
        return [artist for artist in self._artists() if artist not in self.fixed]


class QuickRenderer(RendererAgg):
    """Agg, except that Pillow sets plain level text. matplotlib's own would take over half of a frame's time."""

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        if angle or ismath:
            return super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        font = self._font_of(prop)
        left, top, right, bottom = map(round, font.getbbox(s, anchor="ls"))
        if left < right and top < bottom:
            *colour, alpha = (round(255 * part) for part in gc.get_rgb())
            ink = Image.new("L", (right - left, bottom - top))
            ImageDraw.Draw(ink).text((-left, -top), s, alpha, font, anchor="ls")
            stamp = Image.new("RGB", ink.size, tuple(colour))
            stamp.putalpha(ink)
            plain = self.new_gc()  # `gc` would apply its alpha a second time
            plain.set_clip_rectangle(gc.get_clip_rectangle())
            self.draw_image(plain, round(x) + left, round(self.height - y) - bottom, np.array(stamp)[::-1])

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> tuple[float, float, float]:
        if ismath:
            return super().get_text_width_height_descent(s, prop, ismath)
        left, top, right, bottom = self._font_of(prop).getbbox(s, anchor="ls")
        return right - left, bottom - top, bottom

    def _font_of(self, prop: FontProperties) -> ImageFont.FreeTypeFont:
        return _font(str(findfont(prop)), prop.get_size_in_points() * self.dpi / 72)
