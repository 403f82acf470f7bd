"""Quick text. matplotlib sets letters one by one, which is over half of a frame's time. Pillow is ten times as fast."""

from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont

_font = lru_cache(32)(ImageFont.truetype)


class QuickRenderer(RendererAgg):
    """Agg, except that Pillow sets plain level text, from the same font file."""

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
