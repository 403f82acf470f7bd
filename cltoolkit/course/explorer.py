"""The base of every explorer: a few controls above one picture that is redrawn in place."""

import html
import itertools
import os
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakSet

import ipywidgets as widgets
import numpy as np
from IPython import get_ipython
from IPython.display import display, update_display

from cltoolkit.course import asleep
from cltoolkit.course.controls import (
    STOPPED,
    TRAIN,
    TRAIN_ON_BUNDLED,
    Row,
    TrainButton,
    data_frame,
    in_words,
    row,
    table_html,
)
from cltoolkit.course.lesson import Lesson
from cltoolkit.course.stage import Stage
from cltoolkit.plots import source_label
from cltoolkit.plots.canvas import WIDTH, Picture, bundle, drawing, jpeg, save_as, save_numbered, screen_width
from cltoolkit.plots.scheme import MUTED
from cltoolkit.results import Result
from cltoolkit.trainers import DivergenceError

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int], object]  # (done, in all)

SAVE = "Save picture"
# These bound the memory of all explorers together, since a cell that is run again leaves its old one behind.
FRAMES_KEPT = 256  # of about 0.1 MB
BACKGROUNDS_KEPT = 20  # of about 8 MB
_BACKGROUNDS_AHEAD = 8  # of each explorer
# JupyterLab's bars and our controls take 225 pixels. Colab must not get the rule: its 100vh is the output.
_FIT = "<style>.jp-OutputArea .cltoolkit-explorer > img { max-height: max(300px, 100vh - 225px) }</style>"
_HIDDEN = {"display": "none"}


class Explorer:
    """Subclass it: compute what is needed, then call `super().__init__` with the controls. See docs/architecture.md.

    `frame` draws what never moves, once. `draw` adds the rest with ordinary matplotlib calls, and whatever it added is
    taken away again before the next redraw.
    """

    size: tuple[float, float] = (WIDTH, 3.6)  # inches
    frame_controls: tuple[str, ...] = ()  # the controls that change the axes too; `frame` is given their values
    source: str = ""  # the small print, if it is not that of the runs that are `shown`
    method: str = ""  # name one, and set `lesson`, to get a button that runs it on the bundled data
    lesson: Lesson
    given: Sequence[Result] = ()  # the runs on the bundled data that it shows from the start
    train_label: str = TRAIN
    train_controls: tuple[str, ...] = ()  # those that a run depends on, if not all
    train_view: Mapping[str, Any] = {}  # where other controls must stand for a new run to be seen
    alive: ClassVar["WeakSet[Explorer]"] = WeakSet()  # so that tests and benchmarks can find a notebook's explorers

    def __init__(self, presets: Mapping[str, Mapping[str, Any]] | None = None, **controls: widgets.Widget) -> None:
        self.controls = controls
        self.errors: list[Exception] = []  # a callback cannot raise, so they are kept here
        self.trained: list[Any] = []  # what `train` has returned so far
        self._trained_with: dict[int, dict[str, Any]] = {}  # the settings, by place in `trained`
        self._edition = 0  # frames of an earlier one are out of date
        self._setting = False
        self._stand_in_id: str | None = None

        pixels = self.pixels()
        layout = {"width": f"{screen_width(pixels)}px", "max_width": "100%", "object_fit": "contain"}
        self.image = widgets.Image(value=jpeg(pixels), format="jpeg", layout=layout)
        self.message, self._listing = widgets.HTML(), widgets.HTML()
        self.progress = widgets.IntProgress(layout={"visibility": "hidden", "width": "100px"})
        self.presets = {**(presets or {}), "Reset": self.values}
        self.buttons = {name: self._button(name, partial(self.set, **values)) for name, values in self.presets.items()}
        self.buttons[SAVE] = self._button(SAVE, self._save)
        self._buttons = list(self.buttons.values())
        if self.method or type(self).train is not Explorer.train:
            self._train_button = TrainButton(TRAIN_ON_BUNDLED if self.method else self.train_label, self._train)
            self.buttons[TRAIN] = self._train_button.shown
            self._buttons += self._train_button.twins
        for control in controls.values():
            control.observe(self._moved, "value")

        wrapping = {"flex_flow": "row wrap", "align_items": "center", "grid_gap": "0 12px", "padding": "0 6px"}
        rows = [widgets.HBox(line, layout=wrapping) for line in ([*controls.values()], [*self._buttons, self.progress])]
        self.panel = widgets.VBox([*rows, self.image, self.message, self._listing, widgets.HTML(_FIT, layout=_HIDDEN)])
        self.panel.add_class("cltoolkit-explorer")
        Explorer.alive.add(self)

    def frame(self, figure: Picture, *args: Any, **values: Any) -> Any:
        """Make the axes, with fixed limits, labels and legends. What it returns is `draw`'s first argument."""
        raise NotImplementedError

    def draw(self, axes: Any, *args: Any, **values: Any) -> str | None:
        """Draw for these values of the controls, and return a line to print under the plots. Titles may be set."""
        raise NotImplementedError

    def train(self, progress: Progress, *args: Any, **values: Any) -> Any:
        """One quick run of `method`, or whatever you define. Its result joins `self.trained`."""
        settings = self.settings(**{name: values[name] for name in self._train_settings()})
        alike = {name: value for name, value in settings.items() if name not in ("tasks", "grr_batches")}
        used = {run.seed for run in having([*self.given, *self.trained], **alike)}
        seed = min(set(range(len(used) + 1)) - used)  # so that a second press of the button shows the noise
        return self.lesson.quick.run(self.method, seed=seed, progress=progress, **settings)

    def settings(self, *args: Any, **values: Any) -> dict[str, Any]:
        """The settings of `method`'s run, for these values of the `train_controls`."""
        return values

    def shown(self) -> list[Result]:
        """The runs in the picture."""
        return [*self.given, *self.trained] if self.given else []

    def rows(self) -> list[Row]:
        """The lines of `table`."""
        return [row(outcome, self._trained_with.get(place, {})) for place, outcome in enumerate(self.trained)]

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

    def table(self) -> "pd.DataFrame":
        """The runs of the Train button, a row each, with their settings, seed, ACC and BWT."""
        return data_frame(self.rows(), list(self._train_settings()))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the picture as it is now, under a line with the controls' values, as PNG, JPEG or PDF."""
        return save_as(self._picture_under(), path)

    @drawing()
    def pixels(self) -> np.ndarray:
        """The picture for the controls as they are now."""
        stage = _background(self, tuple(self.controls[name].index for name in self.frame_controls))
        return stage.show(partial(self.draw, **self.values), self._small_print)

    def redraw(self) -> None:
        """Draw afresh, and forget the frames that were kept."""
        self._edition += 1
        self._show_frame()

    def still(self) -> np.ndarray:
        """The picture under two lines that stand in for the controls, for readers who have no kernel."""
        return self._picture_under(asleep.WAKE)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The widget and the still in one output. JupyterLab shows the first, and GitHub the second."""
        data, metadata = bundle(self.still(), f"{type(self).__name__} (interactive)")
        view = {"version_major": 2, "version_minor": 0, "model_id": self.panel.model_id}
        return {**data, "application/vnd.jupyter.widget-view+json": view}, metadata

    def _ipython_display_(self) -> None:
        data, metadata = self._repr_mimebundle_()
        display(data, metadata=metadata, raw=True)
        self._stand_in_id = self._stand_in_id or uuid.uuid4().hex
        display(self._stand_in(), metadata=asleep.METADATA, raw=True, display_id=self._stand_in_id)
        # A background takes ten times as long as a frame, so draw the others while the student reads.
        places = itertools.product(*(range(len(self.controls[name].options)) for name in self.frame_controls))
        for indices in itertools.islice(places, _BACKGROUNDS_AHEAD * bool(self.frame_controls)):
            with drawing(), suppress(Exception):  # the error shows once a control gets there
                _background(self, indices)

    def _small_print(self) -> str:
        return self.source or (source_label(runs) if (runs := self.shown()) else "live")

    def _stand_in(self) -> dict[str, str]:
        return asleep.stand_in(self._picture_under(), self._listing.value)

    @drawing()
    def _picture_under(self, *lines: str) -> np.ndarray:
        pixels, lines = self.pixels(), (*lines, in_words(self.controls.values()))
        strip = Picture((self.size[0], 0.08 + 0.17 * len(lines)))
        strip.text(0.005, 0.5, "\n".join(lines), color=MUTED, fontsize=8.5, va="center", linespacing=1.4)
        return np.concatenate([strip.render(), pixels])

    @drawing()
    def _show_frame(self) -> None:
        cells_run = getattr(get_ipython(), "execution_count", 0)  # any of them may have changed what `draw` reads
        indices = tuple(control.index for control in self.controls.values())
        self.image.value = _frame(self, (self._edition, cells_run, indices))

    def _moved(self, _: object) -> None:
        if not self._setting:
            with self._showing_errors():
                self._show_frame()

    def _button(self, label: str, action: Callable[[], None]) -> widgets.Button:
        def pressed(button: widgets.Button) -> None:
            with self._showing_errors():
                action()

        button = widgets.Button(description=label, layout={"width": "auto"})
        button.on_click(pressed)
        return button

    def _save(self) -> None:
        self._tell(f"Saved as {save_numbered(self._picture_under(), type(self).__name__)}")

    def _train_settings(self) -> dict[str, widgets.Widget]:
        return {name: self.controls[name] for name in self.train_controls or self.controls}

    def _train(self) -> None:
        def advance(done: int, total: int) -> None:
            self.progress.max, self.progress.value = total, done

        self.buttons[TRAIN] = self._train_button.shown
        with self._showing_errors(), self._disabled():
            settings = {name: control.value for name, control in self._train_settings().items()}
            outcome = self.train(advance, **{**self.values, **self.train_view})
            self._trained_with[len(self.trained)] = settings
            self.trained.append(outcome)
            self._listing.value = table_html(self.rows())
            if moved := [self.controls[name] for name, value in self.train_view.items() if self.values[name] != value]:
                self.set(**self.train_view)
                self._tell(f"So that you see the new run, the view has changed to {in_words(moved)}.")
            else:
                self.redraw()
            if self._stand_in_id:  # so that the saved notebook has the runs too
                update_display(self._stand_in(), metadata=asleep.METADATA, raw=True, display_id=self._stand_in_id)

    @contextmanager
    def _disabled(self) -> Iterator[None]:
        def show(busy: bool) -> None:
            self.progress.value, self.progress.layout.visibility = 0, "visible" if busy else "hidden"
            for widget in [*self.controls.values(), *self._buttons]:
                widget.disabled = busy

        runs = len(self.trained)
        try:
            show(True)
            yield
        except KeyboardInterrupt:
            self._tell(STOPPED if len(self.trained) == runs else "Stopped, just after the run had finished.")
        except DivergenceError as error:
            raise DivergenceError(f"You chose {in_words(self._train_settings().values())}. {error}") from error
        finally:
            show(False)

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            self.message.value = ""
            yield
        except Exception as error:
            self.errors.append(error)
            self._tell(f"⚠ {type(error).__name__}: {error}", "cltoolkit-error")

    def _tell(self, text: str, kind: str = "cltoolkit-message") -> None:
        style = "white-space: pre-wrap; line-height: 1.4; padding: 0 6px"
        self.message.value = f'<div class="{kind} tex2jax_ignore" style="{style}">{html.escape(text)}</div>'


def having(runs: Iterable[Result], **settings: Any) -> list[Result]:
    """The runs with these settings."""
    return [run for run in runs if all(run.settings.get(name) == value for name, value in settings.items())]


@lru_cache(FRAMES_KEPT)
def _frame(explorer: Explorer, state: Hashable) -> bytes:
    return jpeg(explorer.pixels())


@lru_cache(BACKGROUNDS_KEPT)
def _background(explorer: Explorer, indices: tuple[int, ...]) -> Stage:
    places = zip(explorer.frame_controls, indices, strict=True)
    values = {name: explorer.controls[name].options[index][1] for name, index in places}
    return Stage(explorer.size, partial(explorer.frame, **values))
