"""An explorer's two kinds of control. Each picks one of a fixed list of values."""

from collections.abc import Iterable, Mapping
from typing import Any

import ipywidgets as widgets


def slider(label: str, values: Iterable[Any], start: Any = None, form: str = "{:g}") -> widgets.SelectionSlider:
    """A slider over `values`, each shown through `form`. A mapping gives each value's text instead."""
    layout = {"width": f"{215 + 7 * len(label)}px"}
    return widgets.SelectionSlider(**_selection(label, values, start, form), continuous_update=False, layout=layout)


def choice(label: str, values: Iterable[Any], start: Any = None, form: str = "{}") -> widgets.Dropdown:
    """A menu of `values`, or of a mapping from text to value."""
    return widgets.Dropdown(**_selection(label, values, start, form), layout={"width": "max-content"})


def _selection(label: str, values: Iterable[Any], start: Any, form: str) -> dict[str, Any]:
    options = list(values.items()) if isinstance(values, Mapping) else [(form.format(each), each) for each in values]
    value = options[0][1] if start is None else start
    return {"description": label, "options": options, "value": value, "style": {"description_width": "initial"}}
