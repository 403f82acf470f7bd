"""What stands in for an explorer when it has no kernel: after a restart, on GitHub, or in a teacher's copy.

An explorer leaves two outputs. The first is the widget. The second is a still with the table of runs, which is renewed
after each run, and which a style hides for as long as the widget is alive. An untrusted notebook shows no widget and
drops all styles, so there the still shows too.
"""

import base64
from typing import Any

import numpy as np

from cltoolkit.plots.canvas import bundle, screen_width

WAKE = "This is a still picture. To bring it to life, open the notebook in JupyterLab and choose Run ▸ Run All Cells."
MARK = {"cltoolkit": "asleep"}  # in the second output's metadata

_ALIVE = ".cltoolkit-explorer:not(.jupyter-widgets-disconnected) img"
_STYLE = f"""
:root:has(.alive-NAME{_ALIVE}) :is(.asleep-NAME, .jp-OutputArea-child:has(.asleep-NAME)) {{ display: none }}
.jp-OutputArea-child:not(:has({_ALIVE})):has(+ * .cltoolkit-asleep) {{ display: none }}
.jp-OutputArea .cltoolkit-asleep::before {{ content: "{WAKE}"; display: block }}
"""


def stand_in(name: str, pixels: np.ndarray, description: str, table: str) -> dict[str, Any]:
    """The second output, as keywords for `display`. The widget has the class alive-`name`, and `table` is HTML."""
    data, metadata = bundle(pixels, description)
    source = f"data:image/png;base64,{base64.b64encode(data['image/png']).decode()}"
    picture = f'<img src="{source}" width="{screen_width(pixels)}" alt="The explorer’s picture">'
    content = f'<div class="cltoolkit-asleep asleep-{name}">{picture}{table}</div>'
    data["text/html"] = f"<style>{_STYLE.replace('NAME', name)}</style>{content}"
    return {"data": data, "metadata": metadata | MARK}
