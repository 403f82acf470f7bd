"""An explorer's controls. Each picks one of a fixed list of values."""

from collections.abc import Iterable, Mapping
from typing import Any

import ipywidgets as widgets

_FEW = 3  # so few positions are easier to click than to drag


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
