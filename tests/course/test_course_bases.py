import random
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from kernel_probes import work
from nbformat.v4 import new_code_cell, new_notebook, new_output

from cltoolkit import course, plots
from cltoolkit.course import Explorer, choice, exercise, expect, expect_same_space, random_basis, slider
from cltoolkit.course.explorer import _background

RUNNER = runpy.run_path(str(Path(__file__).resolve().parents[2] / "scripts" / "run_notebooks.py"))


class Toy(Explorer):
    size = (3, 2)
    frame_controls = ("top",)

    def __init__(self, fails_at=None):
        self.fails_at = fails_at
        super().__init__({"Tall": {"height": 3}}, height=slider("height", (1, 2, 3)), top=choice("top", (5, 10)))

    def frame(self, figure, top):
        axes = figure.subplots()
        axes.set(xlim=(-1, 1), ylim=(0, top), title="Bars")
        return axes

    def draw(self, axes, height, top):
        axes.bar(0, height + len(self.trained), label="bar")
        axes.legend()
        if height == self.fails_at:
            raise ValueError("<b>too tall</b>")
        axes.set_title(f"${height}$")
        return "a caption"

    def train(self, progress, height, top):
        progress(1, 2)
        assert self.buttons["Reset"].disabled and self.progress.value == 1
        return 1 / (height - 2)


def test_a_picture_does_not_depend_on_the_way_there_and_leaves_nothing_behind():
    explorer = Toy()
    first = explorer.pixels()
    stage = _background(explorer, (0,))
    artists = len(stage.figure.findobj())
    for height in (2, 3, 1) * 5:
        explorer.set(height=height)
    assert (explorer.pixels() == first).all()
    assert len(stage.figure.findobj()) == artists and not stage.axes.containers
    work(explorer)


def test_an_error_in_a_callback_shows_as_text_and_fails_the_tests():
    explorer = Toy(fails_at=3)
    first = explorer.pixels()
    explorer.controls["height"].value = 3
    assert "&lt;b&gt;too tall" in explorer.message.value
    explorer.buttons["Reset"].click()
    assert not explorer.message.value and (explorer.pixels() == first).all()
    with pytest.raises(ValueError, match="too tall"):
        work(Toy(fails_at=3))


def test_a_control_that_does_nothing_fails_the_tests():
    class Idle(Toy):
        def draw(self, axes, height, top):
            return "always the same"

    with pytest.raises(AssertionError, match="height does not change"):
        work(Idle())


def test_a_failed_training_leaves_the_controls_usable():
    explorer = Toy()
    explorer.set(height=2)
    explorer.buttons["Train with these settings"].click()
    assert "ZeroDivisionError" in explorer.message.value and not explorer.trained
    assert not any(widget.disabled for widget in [*explorer.controls.values(), *explorer.buttons.values()])


def test_explorers_can_redraw_while_other_threads_plot():
    def plot():
        figure, axes = plots.new_figure(size=(2, 2))
        with plots.drawing():
            axes.semilogy([1, 1e-6])
        return figure.render()

    jobs = [Toy().pixels, plot]
    expected = [job() for job in jobs]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(lambda job: job(), jobs * 4), expected * 4))


@exercise
def check_double(answer):
    expect(answer(torch.tensor([3.0, 4.0])), [6, 8], {"You squared it.": [9, 16]})
    torch.rand(1)


def unsolved(x):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("answer", "state", "phrase"),
    [
        (lambda x: 2 * x.numpy(), "right", ""),
        (unsolved, "unsolved", "Fill in"),
        (lambda x: x * x, "wrong", "squared"),
        (lambda x: x, "wrong", "off by up to 4"),
        (lambda x: x * torch.nan, "wrong", "off by"),
        (lambda x: x[:1], "wrong", "shape (1,)"),
        (lambda x: None, "wrong", "return"),
        (lambda x: "six", "wrong", "str"),
        (lambda x: x[5], "wrong", "IndexError"),
        (6, "wrong", "without brackets"),
    ],
)
def test_a_check_gives_a_verdict_and_leaves_the_random_stream_alone(answer, state, phrase):
    before = torch.get_rng_state()
    verdict = check_double(answer)
    assert verdict.state == state and phrase in verdict.message
    assert torch.equal(torch.get_rng_state(), before)
    assert bool(verdict) == (state == "right")


@pytest.mark.parametrize("library", [random, np.random])
def test_a_check_seeds_and_restores_the_other_random_streams_too(library):
    drawn = []

    def answer(x):
        drawn.append(library.random())
        raise ValueError

    for seed in (1, 2):
        library.seed(seed)
        undisturbed = library.random()
        library.seed(seed)
        check_double(answer)
        assert library.random() == undisturbed
    assert drawn[0] == drawn[1]


def test_spaces_are_compared_and_not_bases():
    basis = random_basis(6, 3)
    expect_same_space(basis @ random_basis(3, 3), basis)
    for wrong, phrase in ((basis[:, :2], "2 columns"), (2 * basis, "orthonormal"), (random_basis(6, 3), "another")):
        with pytest.raises(course.Mistake, match=phrase):
            expect_same_space(wrong, basis)


def test_the_top_cell_obeys_the_environment(monkeypatch):
    for name in ("SCALE", "DEVICE", "SHORTENED"):
        monkeypatch.delenv(f"CLTOOLKIT_{name}", raising=False)
    lesson = course.start("laptop", "cpu")
    assert (lesson.benchmark, lesson.quick.benchmark) == ("split-cifar100", "rotated-fashion")
    assert lesson.quick.prepare("finetune").length == 20
    with pytest.raises(ValueError, match="Did you mean 'quick'"):
        course.start("quik")

    monkeypatch.setenv("CLTOOLKIT_SHORTENED", "1")
    assert course.start().prepare("finetune", epochs=9).settings.epochs == 1
    monkeypatch.setenv("CLTOOLKIT_DEVICE", "cuda:99")
    with pytest.raises(ValueError, match="cuda:99"):
        course.start(device="cpu")


def test_tidying_keeps_stills_and_drops_progress_bars_and_paths():
    view = {RUNNER["WIDGET"]: {"model_id": "1"}}
    outputs = [
        new_output("stream", text="saved to "),
        new_output("display_data", {"text/plain": ""}),
        new_output("stream", text=str(RUNNER["ROOT"] / "runs")),
        new_output("display_data", {**view, "image/png": "still"}),
    ]
    notebook = new_notebook(cells=[new_code_cell(outputs=outputs, metadata={"execution": {}})])
    notebook.metadata.widgets = {}
    RUNNER["tidy"](notebook)
    text, still = notebook.cells[0].outputs
    assert (text.text, still.data) == ("saved to ./runs", {"image/png": "still"})
    assert "widgets" not in notebook.metadata and not notebook.cells[0].metadata
