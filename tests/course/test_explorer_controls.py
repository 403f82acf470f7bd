"""What every explorer gets from its base: frames that are kept, the Train button and its table, and Save."""

import io
import shutil
from pathlib import Path

import ipywidgets as widgets
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from PIL import Image

import cltoolkit as cl
from cltoolkit import plots
from cltoolkit.course import Explorer, slider
from cltoolkit.course import explorer as base
from cltoolkit.course.comparison import mark_trained
from cltoolkit.course.controls import TRAIN, in_words


class Line(Explorer):
    size = (3, 2)
    train_controls = ("slope",)

    def __init__(self, outcome=None):
        self.outcome, self.drawn, self.lift = outcome, [], 0
        super().__init__(slope=slider("steepness", range(5)), width=slider("width", (1, 3)))

    def frame(self, figure):
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(0, 5))
        return axes

    def draw(self, axes, slope, width):
        self.drawn.append(slope)
        axes.plot((0, 1), (self.lift, slope), linewidth=width)
        return f"{len(self.trained)} runs"

    def train(self, progress, slope, width):
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        tasks = [{"accuracy": [80]}, {"accuracy": [60 + slope, 70]}]
        return self.outcome or cl.Result("<b>gpm", "toy", "quick", 7, {}, [], 1, {}, tasks)


def shows_its_picture(explorer):
    shown = np.array(Image.open(io.BytesIO(explorer.image.value)), dtype=int)
    return np.abs(shown - explorer.pixels()[..., :3]).max() < 50  # JPEG's error


def test_a_few_positions_are_buttons_and_a_slider_follows_the_drag():
    assert isinstance(slider("x", (1, 2, 3)), widgets.ToggleButtons)
    assert slider("x", (1, 2, 3), always=True).continuous_update and slider("x", range(4)).continuous_update


def test_a_frame_is_drawn_once_until_something_may_have_changed_it(monkeypatch):
    explorer, shell = Line(), type("Shell", (), {"execution_count": 1})
    monkeypatch.setattr(base, "get_ipython", lambda: shell)

    def drag():
        explorer.drawn.clear()
        for slope in (1, 2, 1, 2, 3):
            explorer.controls["slope"].value = slope
        drawn = list(explorer.drawn)
        explorer.controls["slope"].value = 2
        assert shows_its_picture(explorer)
        return drawn

    assert drag() == [1, 2, 3] and drag() == []
    explorer.lift, shell.execution_count = 2, 2  # as a cell would
    assert not shows_its_picture(explorer) and drag() == [1, 2, 3]
    explorer.buttons[TRAIN].click()
    assert drag() == [1, 3]


def test_all_explorers_together_keep_a_bounded_number_of_frames_and_backgrounds():
    class Blank(Explorer):
        size, frame_controls = (0.5, 0.5), ("axes",)

        def frame(self, figure, axes):
            return None

        def draw(self, _, place, axes):
            return None

    for _ in range(2):
        explorer = Blank(place=slider("place", range(base.FRAMES_KEPT)), axes=slider("axes", range(15)))
        for control in explorer.controls.values():
            for index in range(len(control.options)):
                control.index = index
        assert not explorer.errors
    assert base._frame.cache_info().currsize == base.FRAMES_KEPT
    assert base._background.cache_info().currsize == base.BACKGROUNDS_KEPT


def test_clicks_that_waited_behind_a_run_are_dropped_and_each_run_is_listed():
    explorer = Line()
    columns = list(explorer.table())
    for slope in (2, 4):
        explorer.set(slope=slope)
        button = explorer.buttons[TRAIN]
        for _ in range(3):
            button.click()
    table = explorer.table()
    assert list(table) == columns == ["method", "benchmark", "tasks", "slope", "seed", "ACC", "BWT"]
    assert table[["slope", "seed", "ACC", "BWT"]].T.to_dict("list") == {1: [2, 7, 66, -18], 2: [4, 7, 67, -16]}
    listing = explorer._listing.value
    assert all(f"<td>{text}</td>" in listing for text in ("&lt;b&gt;gpm", "67.0", "-16.0"))
    assert listing.index("67.0") < listing.index("66.0") and explorer._score.value == "Run 2: ACC 67.0, BWT -16.0"


def test_runs_are_found_again_in_a_moved_folder_and_clearing_deletes_none(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    explorer = Line()
    for slope in (4, 2):
        explorer.set(slope=slope)
        explorer.buttons[TRAIN].click()
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    (explorer.shelf.folder / "run-0.json").write_text('{"format": "cltool')
    again = Line()
    assert again.table().equals(explorer.table()) and "run-0.json" in again.message.value
    again.clear_button.click()
    assert again.table().empty and Line().table().empty and not again.errors
    assert len(list((tmp_path / "new").rglob("run-*.json"))) == 3


def test_runs_keep_their_order_past_ten_and_after_those_that_were_named_by_the_clock():
    shelf = Line().shelf
    shelf.add({}, 0)
    shelf.paths()[0].rename(shelf.folder / "run-9999999999999999995.json")
    for number in range(1, 12):
        shelf.add({}, number)
    assert [shelf.read(path)[1] for path in shelf.paths()] == list(range(12))


def test_a_stored_run_of_the_first_format_opens():
    shutil.copytree(Path(__file__).parents[1] / "samples" / "explorer-run-v1", "my-runs/Line")
    (row,) = Line().table().to_dict("records")
    assert (row["method"], row["lr"], row["tasks"]) == ("finetune", 0.01, 4)


def test_a_run_that_cannot_be_written_is_still_listed():
    Path("my-runs").touch()
    explorer = Line()
    explorer.buttons[TRAIN].click()
    assert len(explorer.table()) == 1 and "Nothing is lost" in explorer.message.value


@pytest.mark.parametrize(
    ("failure", "words"),
    [(KeyboardInterrupt(), ("Stopped", "afresh")), (cl.DivergenceError("It blew up."), ("steepness: 4", "blew up"))],
)
def test_a_run_that_does_not_finish_says_why_and_the_next_one_works(failure, words):
    explorer = Line(failure)
    explorer.set(slope=4)
    explorer.buttons[TRAIN].click()
    assert all(word in explorer.message.value for word in words) and explorer.table().empty
    explorer.outcome = "anything"
    explorer.buttons[TRAIN].click()
    assert not explorer.message.value and explorer.table().to_dict("records") == [{"slope": 4, "result": "anything"}]


def test_stars_are_numbered_as_in_the_table():
    _, axes = plots.new_figure()
    axes.set(xlim=(0, 1), ylim=(0, 1))
    mark_trained(axes, [(0.2, 0.2), (0.6, 0.6), (0.2, 0.201), (0.5, 7)])
    labels = {text.get_text(): tuple(text.xy) for text in axes.texts}
    assert labels == {"1, 3": (0.2, 0.2), "2": (0.6, 0.6), "4 (off the scale)": (0.5, 1)}


def test_the_save_button_overwrites_nothing_and_says_where_the_file_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Line-1.png").write_text("mine")
    explorer = Line()
    explorer.set(slope=3)
    explorer.buttons["Save picture"].click()
    assert (tmp_path / "Line-1.png").read_text() == "mine" and str(tmp_path / "Line-2.png") in explorer.message.value
    pixels = explorer.pixels()[..., :3]
    assert (np.array(Image.open(tmp_path / "Line-2.png"))[-len(pixels) :] == pixels).all()


def test_save_writes_the_format_that_the_name_ends_in(tmp_path):
    explorer = Line()
    for name, start in {"a.png": b"\x89PNG", "new/b.JPG": b"\xff\xd8", "c.pdf": b"%PDF"}.items():
        assert explorer.save(str(tmp_path / name)).read_bytes().startswith(start)
    with pytest.raises(ValueError, match=r"Choose from: .*\.png"):
        explorer.save(tmp_path / "d.svg")


def test_a_subclass_may_have_attributes_called_table_and_save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = Line()
    explorer.table = explorer.save = None
    for label in (TRAIN, "Save picture"):
        explorer.buttons[label].click()
    assert not explorer.errors and len(explorer.trained) == len(list(tmp_path.glob("*.png"))) == 1


def test_the_first_output_is_the_widget_and_the_second_the_still():
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            Line()._ipython_display_()
    finally:
        InteractiveShell.clear_instance()
    first, second = captured.outputs
    assert "To bring it to life" in first.data["text/plain"] and "cltoolkit" not in first.metadata
    assert second.data["image/png"] and second.data["text/plain"] == "Line (interactive)"
    assert second.metadata["cltoolkit"] == "asleep" and "<img" in second.data["text/html"]


def test_a_still_names_the_value_of_every_control():
    controls = [slider("ζ", (1e-6, 1e-4, 0.01, 0.1)), slider("K", (5, 10)), slider("ε", (0.8, 0.9, 0.97, 1), start=0.9)]
    assert in_words(controls) == "ζ: 1e-06, K: 5, ε: 0.9"
