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
from IPython.display import publish_display_data

from cltoolkit.checks import check_name
from cltoolkit.course import asleep
from cltoolkit.course.controls import (
    STOPPED,
    TRAIN,
    TRAIN_ON_BUNDLED,
    Row,
    TrainButton,
    data_frame,
    in_words,
    newest_in_words,
    row,
    table_html,
)
from cltoolkit.course.lesson import Lesson
from cltoolkit.course.stage import Stage
from cltoolkit.plots import source_label
from cltoolkit.plots.canvas import WIDTH, Picture, drawing, jpeg, save_as, save_numbered, screen_width
from cltoolkit.plots.scheme import MUTED
from cltoolkit.results import Result
from cltoolkit.trainers import DivergenceError

if TYPE_CHECKING:
    import pandas as pd

Progress = Callable[[int, int], object]  # (done, in all)

SAVE, CLEAR = "Save picture", "Clear my runs"
# These bound the memory of all explorers together, since a cell that is run again leaves its old one behind.
FRAMES_KEPT = 256  # of about 0.1 MB
BACKGROUNDS_KEPT = 20  # of about 8 MB
_BACKGROUNDS_AHEAD = 8  # of each explorer
# JupyterLab's bars and our controls take 225 pixels. Colab must not get that rule: its 100vh is the output.
# A kernel that is busy with a cell answers no slider, so after a moment the picture fades, and says why.
_A_CELL_RUNS = ".jp-Notebook-ExecutionIndicator[data-status=busy] span + span"  # a widget's message has no second line
_WAITING = f".jp-NotebookPanel:has({_A_CELL_RUNS}) .cltoolkit-explorer:focus-within"
_STYLE = f"""<style>
.jp-OutputArea .cltoolkit-explorer > img {{ max-height: max(300px, 100vh - 225px); min-width: 600px }}
[data-jp-theme-light=false] :is(.cltoolkit-explorer > img, .cltoolkit-asleep img, .jp-RenderedImage img) {{
    filter: brightness(0.75); border-radius: 6px }}
.cltoolkit-explorer::after {{ content: "A cell is running, and this picture waits for it."; visibility: hidden;
    position: absolute; top: 160px; width: 100%; text-align: center; font-weight: bold }}
{_WAITING}::after {{ visibility: visible; transition: visibility 0s 0.8s }}
{_WAITING} > img {{ opacity: 0.3; transition: opacity 0.2s 0.8s }}
</style>"""
_HIDDEN = {"display": "none"}
_RELOADED = "Your runs are kept. This page was reloaded, so run this cell again to put them into the notebook too."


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
    shelf_name: str = ""  # of its runs' folder, if not the class's name
    alive: ClassVar["WeakSet[Explorer]"] = WeakSet()  # so that tests and benchmarks can find a notebook's explorers

    def __init__(self, presets: Mapping[str, Mapping[str, Any]] | None = None, **controls: widgets.Widget) -> None:
        self.controls = controls
        self.errors: list[Exception] = []  # a callback cannot raise, so they are kept here
        self.trained: list[Any] = []  # what `train` has returned so far, in this kernel or an earlier one
        self._trained_with: dict[int, dict[str, Any]] = {}  # the settings, by place in `trained`
        self.shelf = asleep.Shelf(self.shelf_name or type(self).__name__)
        self._edition = 0  # frames of an earlier one are out of date
        self._setting = False
        self._name = uuid.uuid4().hex  # of its outputs
        self._shown_to: str | None = None  # the page that has them
        unread = self._restore()

        pixels = self.pixels()
        layout = {"width": f"{screen_width(pixels)}px", "max_width": "100%", "object_fit": "contain"}
        self.image = widgets.Image(value=jpeg(pixels), format="jpeg", layout=layout)
        self.message, self._score = widgets.HTML(), widgets.HTML()
        self._listing = widgets.HTML(layout={"max_height": "220px", "overflow": "auto"})
        self.progress = widgets.IntProgress(layout={"display": "none", "width": "100px"})
        self.presets = {**(presets or {}), "Reset": self.values}
        self.buttons = {label: self._button(label, action) for label, action in self.actions().items()}
        self.clear_button = self._button(CLEAR, self.clear)
        self._buttons = list(self.buttons.values())
        if self.method or type(self).train is not Explorer.train:
            self._train_button = TrainButton(TRAIN_ON_BUNDLED if self.method else self.train_label, self._train)
            self.buttons[TRAIN] = self._train_button.shown
            self._buttons += self._train_button.twins
        for control in controls.values():
            control.observe(self._moved, "value")

        wrapping = {"flex_flow": "row wrap", "align_items": "center", "grid_gap": "0 12px", "padding": "0 6px"}
        lines = ([*controls.values()], [*self._buttons, self.progress, self._score])
        rows = [widgets.HBox(line, layout=wrapping) for line in lines]
        below = [self.message, self._listing, widgets.HBox([self.clear_button]), widgets.HTML(_STYLE, layout=_HIDDEN)]
        self.panel = widgets.VBox([*rows, self.image, *below])
        self.panel.add_class("cltoolkit-explorer").add_class(f"alive-{self._name}")
        self._list_runs()
        if unread:
            self._tell(f"These files could not be read, and are left as they are: {', '.join(unread)}")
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

    def actions(self) -> dict[str, Callable[[], object]]:
        """The plain buttons, by their labels."""
        return {**{name: partial(self.set, **values) for name, values in self.presets.items()}, SAVE: self._save}

    def to_json(self, outcome: Any) -> Any:
        """What `train` returned, as plain values for its file. With None it lasts only as long as the kernel."""
        return outcome.to_dict() if isinstance(outcome, Result) else None

    def from_json(self, stored: Any) -> Any:
        return Result.from_dict(stored)

    def keep(self, outcome: Any, settings: dict[str, Any]) -> None:
        """Add a finished run to `trained`, to the table and to the files."""
        self._trained_with[len(self.trained)] = settings
        self.trained.append(outcome)
        try:
            if (stored := self.to_json(outcome)) is not None:
                self.shelf.add(settings, stored)
        finally:
            self._list_runs()

    def clear(self) -> None:
        """Forget the student's runs. Their files are moved aside, and not deleted."""
        place = self.shelf.set_aside()
        self.trained.clear()
        self._list_runs()
        self.redraw()
        self._renew_still()
        if place:
            self._tell(f"Your earlier runs are now in the folder {place}, which you may delete.")

    @property
    def values(self) -> dict[str, Any]:
        return {name: control.value for name, control in self.controls.items()}

    def set(self, **values: Any) -> None:
        """Move several controls, and redraw once."""
        self._put(values)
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

    def _ipython_display_(self) -> None:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.panel.model_id}
        publish_display_data({"text/plain": asleep.WAKE, "application/vnd.jupyter.widget-view+json": view})
        self._shown_to = _page()
        self._renew_still(update=False)
        # A background takes ten times as long as a frame, so draw the others while the student reads.
        places = itertools.product(*(range(len(self.controls[name].options)) for name in self.frame_controls))
        for indices in itertools.islice(places, _BACKGROUNDS_AHEAD if self.frame_controls else 0):
            with drawing(), suppress(Exception):  # the error shows once a control gets there
                _background(self, indices)

    def _small_print(self) -> str:
        return self.source or (source_label(runs) if (runs := self.shown()) else "live")

    def _restore(self) -> list[str]:
        """Take the runs of earlier kernels, and return the names of the files that could not be read."""
        unread = []
        for path in self.shelf.paths():
            try:
                self._trained_with[len(self.trained)], stored = self.shelf.read(path)
                self.trained.append(self.from_json(stored))
            except (OSError, ValueError, LookupError, TypeError):
                unread.append(str(path))
        return unread

    def _list_runs(self) -> None:
        rows = self.rows() if self.trained else []
        self._listing.value, self._score.value = table_html(rows), newest_in_words(rows)
        self.clear_button.layout.display = None if rows else "none"

    def _renew_still(self, update: bool = True) -> None:
        """So that the saved notebook has the newest picture and the runs."""
        if self._shown_to is None:
            return
        description = f"{type(self).__name__} (interactive)"
        output = asleep.stand_in(self._name, self._picture_under(), description, self._listing.value)
        publish_display_data(**output, transient={"display_id": self._name}, update=update)
        if _page() != self._shown_to:  # JupyterLab forgets at a reload which output has which name
            self._tell(_RELOADED)

    @drawing()
    def _picture_under(self) -> np.ndarray:
        """The picture, under a line that stands in for the controls."""
        strip = Picture((self.size[0], 0.25))
        strip.text(0.005, 0.5, in_words(self.controls.values()), color=MUTED, fontsize=8.5, va="center")
        return np.concatenate([strip.render(), self.pixels()])

    @drawing()
    def _show_frame(self) -> None:
        cells_run = getattr(get_ipython(), "execution_count", 0)  # any of them may have changed what `draw` reads
        indices = tuple(control.index for control in self.controls.values())
        self.image.value = _frame(self, (self._edition, cells_run, indices))

    def _put(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            check_name("control", name, self.controls)
            if value not in (offered := [each for _, each in self.controls[name].options]):
                raise ValueError(f"{name} cannot be {value!r} here. Its control offers {', '.join(map(str, offered))}.")
        self._setting = True
        try:
            for name, value in values.items():
                self.controls[name].value = value
        finally:
            self._setting = False

    def _moved(self, change: Any) -> None:
        if not self._setting:
            with self._showing_errors():
                self._show_frame()

    def _button(self, label: str, action: Callable[[], object]) -> widgets.Button:
        def pressed(button: widgets.Button) -> None:
            with self._showing_errors():
                action()

        button = widgets.Button(description=label, layout={"width": "auto"})
        button.on_click(pressed)
        return button

    def _save(self) -> None:
        self._tell(f"Saved as {save_numbered(self._picture_under(), self._file_stem())}")

    def _file_stem(self) -> str:
        return type(self).__name__

    def _train_settings(self) -> dict[str, widgets.Widget]:
        return {name: self.controls[name] for name in self.train_controls or self.controls}

    def _train(self) -> None:
        def advance(done: int, total: int) -> None:
            self.progress.max, self.progress.value = total, done

        self.buttons[TRAIN] = self._train_button.shown
        with self._showing_errors(), self._disabled():
            settings = {name: control.value for name, control in self._train_settings().items()}
            outcome = self.train(advance, **{**self.values, **self.train_view})
            self.keep(outcome, settings)
            if moved := [self.controls[name] for name, value in self.train_view.items() if self.values[name] != value]:
                self.set(**self.train_view)
                self._tell(f"So that you see the new run, the view has changed to {in_words(moved)}.")
            else:
                self.redraw()
            self._renew_still()

    @contextmanager
    def _disabled(self) -> Iterator[None]:
        def show(busy: bool) -> None:
            self.progress.value = 0
            self.progress.layout.display, self._score.layout.display = (None, "none") if busy else ("none", None)
            for widget in [*self.controls.values(), *self._buttons, self.clear_button]:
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


def _page() -> str:
    """A name for the browser's page that sent the message which the kernel is working on."""
    return getattr(get_ipython(), "parent_header", {}).get("header", {}).get("session", "")


@lru_cache(FRAMES_KEPT)
def _frame(explorer: Explorer, state: Hashable) -> bytes:
    return jpeg(explorer.pixels())


@lru_cache(BACKGROUNDS_KEPT)
def _background(explorer: Explorer, indices: tuple[int, ...]) -> Stage:
    places = zip(explorer.frame_controls, indices, strict=True)
    values = {name: explorer.controls[name].options[index][1] for name, index in places}
    return Stage(explorer.size, partial(explorer.frame, **values))
