"""An explorer's controls: sliders and menus of fixed values, the Train button, and the table of its runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as widgets

from cltoolkit.results import Result

_FEW = 3  # so few positions are easier to click than to drag
if TYPE_CHECKING:
    import pandas as pd

TRAIN = "Train with these settings"
TRAIN_ON_BUNDLED = f"{TRAIN} on Fashion-MNIST"
STOPPED = "Stopped, and nothing was added. Pressing the button again starts afresh."

Row = dict[str, Any]
_SCORES: dict[Any, Any] = {"ACC": "{:.1f}".format, "BWT": "{:+.1f}".format}


def slider(
    label: str, values: Iterable[Any], start: Any = None, form: str = "{:g}", always: bool = False
) -> widgets.SelectionSlider | widgets.ToggleButtons:
    """A slider over `values`, each shown through `form`, or over a mapping from text to value.

    Three values or fewer become a row of buttons, unless it is `always` to be a slider.
    """
    selection = _selection(label, values, start, form)
    if len(selection["options"]) <= _FEW and not always:
        selection["style"]["button_width"] = "auto"
        return widgets.ToggleButtons(**selection, layout={"display": "flex", "grid_gap": "4px"})
    narrowest = 180 + 7 * len(label)
    layout = {"flex": f"1 1 {narrowest}px", "width": f"{narrowest}px", "max_width": f"{narrowest + 150}px"}
    # While the kernel draws, the browser holds back all but the newest value. So a fast drag leaves no queue.
    return widgets.SelectionSlider(**selection, continuous_update=True, layout=layout)


def choice(label: str, values: Iterable[Any], start: Any = None, form: str = "{}") -> widgets.Dropdown:
    """A menu of `values`, or of a mapping from text to value."""
    return widgets.Dropdown(**_selection(label, values, start, form), layout={"width": "max-content"})


def in_words(controls: Iterable[widgets.Widget]) -> str:
    """Such as "target ρ: 0.5, K: 10"."""
    return ", ".join(f"{control.description}: {control.options[control.index][0]}" for control in controls)


def _selection(label: str, values: Iterable[Any], start: Any, form: str) -> dict[str, Any]:
    options = list(values.items()) if isinstance(values, Mapping) else [(form.format(each), each) for each in values]
    value = options[0][1] if start is None else start
    return {"description": label, "options": options, "value": value, "style": {"description_width": "initial"}}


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
    """The newest run comes first."""
    if not rows:
        return ""
    frame = data_frame(rows, ())[::-1].reset_index(allow_duplicates=True)
    table = frame.to_html(index=False, border=0, formatters=_SCORES, float_format="{:g}".format, na_rep="")
    return f'<div class="jp-RenderedHTMLCommon tex2jax_ignore" style="line-height: 1.1">{table}</div>'


def newest_in_words(rows: Sequence[Row]) -> str:
    """Such as "Run 3: ACC 72.1, BWT -0.3". It stands beside the button, since the table may lie below the screen."""
    scores = [f"{name} {form(rows[-1][name])}" for name, form in _SCORES.items() if rows and name in rows[-1]]
    return f"Run {len(rows)}: {', '.join(scores)}" if scores else ""
