"""What is left of an explorer when it has no kernel: a still in the notebook, and the student's runs in files.

An explorer leaves two outputs. The first is the widget. The second is a still with the table of runs, which is renewed
after each run, and which a style hides for as long as the widget is alive. An untrusted notebook shows no widget and
drops all styles, so there the still shows too.
"""

import base64
import itertools
import json
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from cltoolkit.plots.canvas import bundle, screen_width
from cltoolkit.storage import check_header, header, write_or_rescue

FOLDER = Path("my-runs")  # relative, so that it moves with the notebook's folder
FORMAT_VERSION = 1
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


class Shelf:
    """One explorer's folder. A file holds one run: the controls' values, and what came of them."""

    def __init__(self, name: str) -> None:
        self.folder = FOLDER / name

    def paths(self) -> list[Path]:
        """The oldest first."""
        return sorted(self.folder.glob("run-*.json"), key=lambda path: (_number(path), path.name))

    def read(self, path: Path) -> tuple[dict[str, Any], Any]:
        content = json.loads(path.read_bytes())
        check_header(content, "explorer-run", FORMAT_VERSION, path)
        return content["controls"], content["outcome"]

    def add(self, controls: dict[str, Any], outcome: Any) -> None:
        content = {**header("explorer-run", FORMAT_VERSION), "controls": controls, "outcome": outcome}
        number = max(map(_number, self.paths()), default=0) + 1
        name = f"run-{number}-{uuid.uuid4().hex[:8]}.json"  # two kernels may take one number at once
        write_or_rescue(self.folder / name, json.dumps(content, default=repr).encode())

    def set_aside(self) -> Path | None:
        """Empty the shelf, and return where its files went. A stray click must not lose an evening's runs."""
        if not self.folder.exists():
            return None
        places = (self.folder.with_name(f"{self.folder.name}-cleared-{number}") for number in itertools.count(1))
        return self.folder.rename(next(place for place in places if not place.exists()))


def _number(path: Path) -> int:
    digits = path.stem.split("-")[1]
    return int(digits) if digits.isdecimal() else 0
