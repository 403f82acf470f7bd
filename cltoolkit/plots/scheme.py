"""The one colour scheme. Its hues stay apart for colour-blind readers, and a label or a marker backs each of them."""

import zlib
from typing import Any

import seaborn as sns
from cycler import cycler

from cltoolkit.experiments.presets import NAMED

_BLUE, _ORANGE, _GREEN, _RED, _PINK, _BROWN, _, _GREY, _, _SKY = sns.color_palette("colorblind").as_hex()
_WINE, _INDIGO, _TEAL = "#882255", "#332288", "#225555"

PROTECTED = _BLUE  # M, and the old tasks that it stands for
FREE = _ORANGE  # M⊥, and the part of a gradient that is applied
ADDED = _GREEN  # what API adds
SHARED = _WINE  # SD's I
RESIDUAL = _SKY  # SD's R
WARNING = _RED  # forgetting, or a premise that fails
INK, MUTED, FAINT = "#222222", "#6b6b6b", "#dddddd"
SPACES = {"shared": ("I", SHARED), "residual": ("R", RESIDUAL)}  # by their names in SD's settings

ACCURACY_MAP = "viridis"
SIGNED_MAP = sns.blend_palette([_WINE, "white", "#004c6d"], as_cmap=True)  # negative, zero, positive

_COLOURS = {"blue": _BLUE, "orange": _ORANGE, "green": _GREEN, "red": _RED, "pink": _PINK, "brown": _BROWN}
_COLOURS |= {"grey": _GREY, "sky": _SKY, "wine": _WINE, "indigo": _INDIGO, "teal": _TEAL, "ink": INK}
_OTHER_COLOURS, _OTHER_MARKERS = (INK, "#999933", "#aa4499"), "hp>dHosv"

THEME: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=1.05),
    "axes.prop_cycle": cycler(color=[_BLUE, _ORANGE, _GREEN, _WINE, _SKY, _RED, _PINK, _BROWN]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.08,
    "figure.facecolor": "white",  # opaque, so that it reads in a dark theme
    "font.family": "DejaVu Sans",  # comes with matplotlib, and has the Greek letters, ⊥ and ᵀ
    "image.cmap": ACCURACY_MAP,
    "image.interpolation": "nearest",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "savefig.facecolor": "white",
    "savefig.transparent": False,
    "text.parse_math": False,  # its parser is not thread-safe, and a $ in a user's text is a $
    "text.usetex": False,
}


def method_style(method: str) -> dict[str, Any]:
    """A method's colour, marker and line style, as keywords for `axes.plot`. Any name has one, always the same."""
    if method in NAMED:
        colour, marker, line = NAMED[method].look
        return {"color": _COLOURS[colour], "marker": marker, "linestyle": line}
    number = zlib.crc32(method.encode())
    colour, marker = _OTHER_COLOURS[number % len(_OTHER_COLOURS)], _OTHER_MARKERS[number % len(_OTHER_MARKERS)]
    return {"color": colour, "marker": marker, "linestyle": ":"}
