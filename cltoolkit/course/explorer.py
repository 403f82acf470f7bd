"""The base of every explorer: a few controls above one picture that is redrawn in place."""

import html
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar
from weakref import WeakSet

import ipywidgets as widgets
import numpy as np

from cltoolkit.course.stage import Stage
from cltoolkit.plots.canvas import WIDTH, Picture, bundle, drawing, png, screen_width
from cltoolkit.plots.scheme import MUTED

Progress = Callable[[int, int], object]  # (done, in all)


class Explorer:
    """Subclass it: compute what is needed, then call `super().__init__` with the controls. See docs/writing-lessons.md.

    `frame` draws what never moves, once. `draw` adds the rest with ordinary matplotlib calls, and whatever it added is
    taken away again before the next redraw.
    """

    size: tuple[float, float] = (WIDTH, 3.6)  # inches
    frame_controls: tuple[str, ...] = ()  # the controls that change the axes too; `frame` is given their values
    source: str = "live"  # the small print: `plots.source_label(results)` where runs are shown
    alive: ClassVar["WeakSet[Explorer]"] = WeakSet()  # so that tests and benchmarks can find a notebook's explorers

    def __init__(self, presets: Mapping[str, Mapping[str, Any]] | None = None, **controls: widgets.Widget) -> None:
        self.controls = controls
        self.errors: list[Exception] = []  # a callback cannot raise, so they are kept here
        self.trained: list[Any] = []  # what `train` has returned so far
        self._stages: dict[tuple[Any, ...], Stage] = {}
        self._setting = False

        pixels = self.pixels()
        layout = {"width": f"{screen_width(pixels)}px", "max_width": "100%", "object_fit": "contain"}
        self.image = widgets.Image(value=png(pixels), format="png", layout=layout)
        self.message = widgets.HTML()
        self.progress = widgets.IntProgress(layout={"visibility": "hidden", "width": "140px"})
        self.presets = {**(presets or {}), "Reset": self.values}
        self.buttons = {name: self._button(name, partial(self.set, **values)) for name, values in self.presets.items()}
        if type(self).train is not Explorer.train:
            label = "Train with these settings"
            self.buttons[label] = self._button(label, self._train, button_style="primary")
        for control in controls.values():
            control.observe(self._moved, "value")

        wrapping = {"flex_flow": "row wrap", "align_items": "center", "grid_gap": "0 14px", "padding": "2px 6px"}
        rows = [list(controls.values()), [*self.buttons.values(), self.progress]]
        self.panel = widgets.VBox([*(widgets.HBox(row, layout=wrapping) for row in rows), self.image, self.message])
        self.panel.add_class("cltoolkit-explorer")
        Explorer.alive.add(self)

    def frame(self, figure: Picture, *args: Any, **values: Any) -> Any:
        """Make the axes, with fixed limits, labels and legends. What it returns is `draw`'s first argument."""
        raise NotImplementedError

    def draw(self, axes: Any, *args: Any, **values: Any) -> str | None:
        """Draw for these values of the controls, and return a line to print under the plots. Titles may be set."""
        raise NotImplementedError

    def train(self, progress: Progress, *args: Any, **values: Any) -> Any:
        """Define this to get the button: one quick run at these values. Its result joins `self.trained`."""
        raise NotImplementedError

    @property
    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def set(self, **values: Any) -> None:
        """Move several controls, and redraw once."""
        self._setting = True
        try:
            for name, value in values.items():
                self.controls[name].value = value
        finally:
            self._setting = False
        self.redraw()

    @drawing()
    def pixels(self) -> np.ndarray:
        """The picture for the controls as they are now."""
        key = tuple(self.controls[name].index for name in self.frame_controls)
        values = self.values
        if key not in self._stages:
            fixed = {name: values[name] for name in self.frame_controls}
            self._stages[key] = Stage(self.size, partial(self.frame, **fixed))
        return self._stages[key].show(partial(self.draw, **values), lambda: self.source)

    @drawing()
    def redraw(self) -> None:
        self.image.value = png(self.pixels(), effort=1)

    @drawing()
    def still(self) -> np.ndarray:
        """The picture under a line that stands in for the controls, for readers who have no kernel."""
        settings = ", ".join(f"{each.description}: {each.options[each.index][0]}" for each in self.controls.values())
        strip = Picture((self.size[0], 0.25))
        strip.text(0.005, 0.4, f"Run the notebook to move the controls.  {settings}", color=MUTED, fontsize=8)
        return np.concatenate([strip.render(), self.pixels()])

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The widget and the still in one output. JupyterLab shows the first, and GitHub the second."""
        data, metadata = bundle(self.still(), f"{type(self).__name__} (interactive)")
        view = {"version_major": 2, "version_minor": 0, "model_id": self.panel.model_id}
        return {**data, "application/vnd.jupyter.widget-view+json": view}, metadata

    def _moved(self, _: object) -> None:
        if not self._setting:
            with self._showing_errors():
                self.redraw()

    def _button(self, label: str, action: Callable[[], None], **options: Any) -> widgets.Button:
        def pressed(button: widgets.Button) -> None:
            with self._showing_errors():
                action()

        button = widgets.Button(description=label, layout={"width": "auto"}, **options)
        button.on_click(pressed)
        return button

    def _train(self) -> None:
        def advance(done: int, total: int) -> None:
            self.progress.max, self.progress.value = total, done

        try:
            self._show_busy(True)
            self.trained.append(self.train(advance, **self.values))
        finally:
            self._show_busy(False)
        self.redraw()

    def _show_busy(self, busy: bool) -> None:
        self.progress.value, self.progress.layout.visibility = 0, "visible" if busy else "hidden"
        for widget in [*self.controls.values(), *self.buttons.values()]:
            widget.disabled = busy

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            self.message.value = ""
            yield
        except Exception as error:
            self.errors.append(error)
            text = html.escape(f"{type(error).__name__}: {error}")
            self.message.value = f'<pre class="cltoolkit-error" style="white-space: pre-wrap">⚠ {text}</pre>'
