"""An explorer's Train button, and the table of the runs that it has made."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from cltoolkit.results import Result

if TYPE_CHECKING:
    import pandas as pd

TRAIN = "Train with these settings"
TRAIN_ON_BUNDLED = f"{TRAIN} on Fashion-MNIST"
STOPPED = "Stopped, and nothing was added. Pressing the button again starts afresh."

Row = dict[str, Any]
_SCORES: dict[Any, Any] = {"ACC": "{:.1f}".format, "BWT": "{:+.1f}".format}


class TrainButton:
    """It acts once, however often it is clicked.

    Further clicks wait in the kernel's queue until the run is over, so no busy flag could tell them from new ones.
    Hence two buttons that look alike take turns, and a click on the hidden one must have come from before the run.
    """

    def __init__(self, label: str, action: Callable[[], None]) -> None:
        self.action = action
        self.twins = self.shown, self.hidden = [
            widgets.Button(description=label, button_style="primary", layout={"width": "auto", "display": display})
            for display in (None, "none")
        ]
        for button in self.twins:
            button.on_click(self._clicked)

    def _clicked(self, button: widgets.Button) -> None:
        if button is self.shown and not button.disabled:
            self.shown, self.hidden = self.hidden, self.shown
            try:
                self.action()
            finally:
                self.hidden.layout.display, self.shown.layout.display = "none", None


def row(outcome: Any, settings: Mapping[str, Any]) -> Row:
    """A line of the table, for whatever `train` returned."""
    if not isinstance(outcome, Result):
        return {**settings, "result": outcome}
    run = {"method": outcome.method, "benchmark": outcome.benchmark, "tasks": len(outcome.tasks)}
    return {**run, **settings, "seed": outcome.seed, "ACC": outcome.acc, "BWT": outcome.bwt}


def data_frame(rows: Sequence[Row], settings: Sequence[str]) -> "pd.DataFrame":
    """The runs are numbered from 1, as in the picture. Before the first, it has the columns and no rows."""
    import pandas as pd

    columns = None if rows else ["method", "benchmark", "tasks", *settings, "seed", *_SCORES]
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="run"), columns=columns)


def table_html(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    frame = data_frame(rows, ()).reset_index(allow_duplicates=True)
    table = frame.to_html(index=False, border=0, formatters=_SCORES, float_format="{:g}".format)
    return f'<div class="jp-RenderedHTMLCommon tex2jax_ignore" style="line-height: 1.1">{table}</div>'
