"""What stands in for an explorer when its kernel is gone: after a restart, or when the notebook is reopened.

JupyterLab prefers a widget to the still in the same output, and shows an error once the widget's model is lost. So a
second, hidden output follows. Its style shows it, and hides the first, just when that holds no working picture. Other
front ends match none of the selectors. An untrusted notebook loses the style, but shows the still anyway.
"""

import base64

import numpy as np

from cltoolkit.plots.canvas import png, screen_width

WAKE = "This is a still picture. To bring it to life, choose Run ▸ Run All Cells."
METADATA = {"cltoolkit": "asleep"}  # marks the second output

_DEAD = ".jp-OutputArea-child:is(:not(:has(img)), :has(.cltoolkit-explorer.jupyter-widgets-disconnected))"
_STYLE = f"""
{_DEAD}:has(+ * .cltoolkit-asleep), .jp-OutputArea-child:has(.cltoolkit-asleep) {{ display: none }}
{_DEAD} + .jp-OutputArea-child:has(.cltoolkit-asleep) {{ display: flex }}
{_DEAD} + .jp-OutputArea-child .cltoolkit-asleep {{ display: block !important }}
"""


def stand_in(pixels: np.ndarray, table: str) -> dict[str, str]:
    """The second output's data. `table` is HTML."""
    source = f"data:image/png;base64,{base64.b64encode(png(pixels)).decode()}"
    picture = f'<img src="{source}" width="{screen_width(pixels)}" alt="The explorer’s picture">'
    content = f'<div class="cltoolkit-asleep" style="display: none"><div>{WAKE}</div>{picture}{table}</div>'
    return {"text/html": f"<style>{_STYLE}</style>{content}"}
