"""The course as a student meets it: in a real JupyterLab, with a real mouse."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import nbformat
import pytest
from lab_browser import BUTTONS, CELLS, CONTROLS, find_chromium, open_notebook
from playwright.sync_api import expect

ROOT = Path(__file__).resolve().parents[2]
TRAIN, SAVE, CLEAR = "Train with these settings", "Save picture", "Clear my runs"
SLOW_EXPLORER = """
import time
from cltoolkit.course import Explorer, slider

class Slow(Explorer):
    drawn = []

    def frame(self, figure):
        return figure.subplots()

    def draw(self, axes, place):
        time.sleep(0.2)
        self.drawn.append(place)
        return f"At {place}, with {len(self.trained)} runs"

    def train(self, progress, place):
        time.sleep(60 if place == 0 else 1)
        return "done"

slow = Slow(place=slider("place", range(101)))
slow
"""
PLAYGROUND = """
import zlib
import cltoolkit as cl
from cltoolkit import course, plots

playground = course.Playground(course.start(device="cpu"))
playground
"""
THE_RIGHT_PICTURE = """
class Right(course.Replay):
    def frame(self, figure):
        return playground.frame(figure)

run = cl.run("api", "rotated-fashion", device="cpu", epsilon=0.9, rho=0.9, progress=False)
print(zlib.crc32(plots.canvas.jpeg(Right(run).pixels())))
"""
PLOTTING = """
import time
import matplotlib.pyplot as plt
from cltoolkit import plots

def plot():
    own = plt.figure(figsize=(2, 2))  # as a student would, with math text on its log axis
    plt.semilogy([1, 1e-6])
    own.canvas.draw()
    plt.close(own)
    figure, axes = plots.new_figure(size=(2, 2))
    axes.semilogy([1, 1e-6])
    return figure.render()

alone, until = plot(), time.monotonic() + 6
print("plotting", flush=True)
while time.monotonic() < until:
    assert (plot() == alone).all()
"""


@pytest.fixture(autouse=True)
def _needs_chromium():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("Chromium is not on the PATH.")


def labels(explorer, kind=CONTROLS):
    return explorer.locator(kind).locator(".widget-label").all_inner_texts()


def settings(explorer):
    shown = explorer.locator(".widget-readout, select, .widget-toggle-button.mod-active")
    return shown.evaluate_all("all => all.map(one => one.value || one.innerText)")


def check_layout(lab, explorer):
    cell = explorer.locator("xpath=ancestor::*[contains(@class, 'jp-Cell-outputArea')]")
    pictures = cell.locator("img:visible").evaluate_all("all => all.filter(one => one.closest('.cltoolkit-asleep'))")
    assert not pictures, "the still must not show beside the widget"
    clipped = explorer.locator(".widget-label, .widget-readout, button").evaluate_all(
        "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    )
    assert not clipped
    assert explorer.evaluate("one => one.scrollWidth <= one.clientWidth + 1"), "it is too wide"
    picture = explorer.locator("img").bounding_box()
    assert picture["y"] + picture["height"] - explorer.bounding_box()["y"] <= lab.visible_height(), (
        "controls and caption are not in view together"
    )
    scale = explorer.locator("img").evaluate(
        "one => Math.min(one.clientWidth / one.naturalWidth, one.clientHeight / one.naturalHeight)"
    )
    assert scale >= 0.7, "the small print, of 8 points at 120 an inch, is under 9 pixels high"


def work_controls(lab, explorer):
    start, values, height = lab.picture(explorer), settings(explorer), explorer.bounding_box()["height"]
    for label in labels(explorer):
        pictures, ends = {start}, []
        for end in (0, 1):
            lab.move_to_end(explorer, label, end)
            pictures.add(lab.picture(explorer))
            ends.append(settings(explorer))
            check_layout(lab, explorer)
            assert explorer.bounding_box()["height"] == pytest.approx(height, abs=1), f"{label} makes the page jump"
        assert ends[0] != ends[1] and len(pictures) > 1, f"{label} does not change the picture"
        lab.press(explorer, "Reset")
        assert settings(explorer) == values and lab.picture(explorer) == start, f"Reset does not undo {label}"


def press_buttons(lab, explorer):
    for label in explorer.locator(BUTTONS).filter(has_not_text="Reset").all_inner_texts():
        before, values = lab.picture(explorer), settings(explorer)
        lab.press(explorer, label)
        if label == SAVE:
            assert Path(explorer.locator(".cltoolkit-message").inner_text().removeprefix("Saved as ")).is_file()
            continue
        if label.startswith(TRAIN):
            assert {"seed", "ACC", "BWT"} <= set(explorer.locator("table th").all_inner_texts())
        elif settings(explorer) == values:  # its values are the first ones, so leave those
            lab.move_to_end(explorer, labels(explorer)[0], 1)
            before = lab.picture(explorer)
            lab.press(explorer, label)
        assert lab.picture(explorer) != before, f"{label} does not change the picture"
        lab.press(explorer, "Reset")


def move_while_a_cell_plots(lab, explorer):
    label = (labels(explorer, ".widget-slider") or labels(explorer))[0]
    lab.move_to_end(explorer, label, 0)
    expected = lab.picture(explorer)
    lab.move_to_end(explorer, label, 1)
    assert lab.picture(explorer) != expected
    lab.start_cell(PLOTTING)
    assert lab.is_running()
    lab.move_to_end(explorer, label, 0)
    lab.wait_for_cell()
    assert lab.picture(explorer) == expected
    lab.press(explorer, "Reset")


def work_notebook(lab):
    plain = lab.explorers.filter(has_not_text="One more task")  # the playground has a test of its own
    for explorer in plain.all():
        work_controls(lab, explorer)
        press_buttons(lab, explorer)
        assert not lab.errors()
    move_while_a_cell_plots(lab, plain.first)
    assert not lab.errors()


def check_asleep(lab, explorers, tables):
    """Each explorer has left one picture and its runs. No error is to be seen."""
    notebook = lab.page.locator(".jp-Notebook")
    expect(notebook.locator(".cltoolkit-asleep:visible")).to_have_count(explorers, timeout=60_000)
    assert notebook.locator(".cltoolkit-asleep img:visible").count() == explorers
    assert notebook.locator(".cltoolkit-asleep table:visible").count() == tables
    assert not notebook.locator(".cltoolkit-explorer:visible").count()
    expect(notebook.get_by_text("Loading widget")).to_have_count(0, timeout=60_000)  # it gives up after two seconds
    assert "Error displaying widget" not in notebook.inner_text()


def restart_and_reopen(lab):
    counts = lab.explorers.count(), lab.explorers.locator("table").count()
    lab.save()
    lab.restart_kernel()
    check_asleep(lab, *counts)
    lab.reload()
    check_asleep(lab, *counts)
    lab.close_and_reopen()
    check_asleep(lab, *counts)


def test_one_notebook_up_to_its_first_explorer(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "03_gpm_and_dualgpm.ipynb", 4)
    last = next(index for index, cell in enumerate(notebook.cells) if "EpsilonExplorer(" in cell.source)
    del notebook.cells[last + 1 :]
    nbformat.write(notebook, tmp_path / "03.ipynb")
    with open_notebook(tmp_path / "03.ipynb", shortened=True) as lab:
        lab.run_all()
        explorer = lab.explorers.first
        for end, text in enumerate(("0.5", "0.999")):
            lab.drag(explorer, "threshold ε", end)
            assert explorer.locator(".widget-readout").inner_text() == text
        lab.press(explorer, "Reset")
        assert explorer.get_by_role("button", name=TRAIN).count() == 1
        work_notebook(lab)
        restart_and_reopen(lab)


def test_an_impatient_student(tmp_path):
    with open_notebook(saved_as_a_notebook(tmp_path / "slow.ipynb", SLOW_EXPLORER)) as lab:
        lab.run_all()
        explorer = lab.explorers.first
        lab.button(explorer, TRAIN).click()
        expect(lab.button(explorer, TRAIN)).to_be_disabled()
        with lab.answered():
            lab.command("notebook:interrupt-kernel")
        assert "Stopped" in explorer.inner_text() and not explorer.locator("table").count()

        lab.drag(explorer, "place", 1.05, steps=100)
        at_the_end = lab.picture(explorer)
        lab.start_cell("print(*slow.drawn)")
        drawn = [int(word) for word in lab.page.locator(".jp-OutputArea-output").last.inner_text().split()]
        assert drawn == sorted(drawn) and drawn[-1] == 100, str(drawn)
        assert len(set(drawn)) > 2, "the picture must follow the drag"
        lab.move_to_end(explorer, "place", 0)
        assert lab.picture(explorer) != at_the_end
        lab.move_to_end(explorer, "place", 1)
        assert lab.picture(explorer) == at_the_end

        for runs in (1, 2):
            with lab.answered():
                lab.button(explorer, TRAIN).evaluate("button => { button.click(); button.click(); button.click() }")
            assert explorer.locator("tbody tr").count() == runs

        lab.save()
        lab.reload()  # the kernel lives on, and so does the explorer
        expect(explorer.locator("img")).to_be_visible(timeout=60_000)
        assert lab.page.locator(".jp-OutputArea img:visible").count() == 1

        lab.close_and_reopen(trusted=False)
        check_asleep(lab, 1, 1)
        assert lab.page.locator(".jp-OutputArea img:visible").count() == 1
        assert lab.page.locator(".cltoolkit-asleep img").evaluate("one => one.decode().then(() => one.naturalWidth)")


def saved_as_a_notebook(path, *sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def test_both_sliders_of_the_playground_are_dragged_during_a_run(tmp_path):
    with open_notebook(saved_as_a_notebook(tmp_path / "play.ipynb", PLAYGROUND)) as lab:
        lab.run_all()
        explorer = lab.explorers.first
        task = lab.control(explorer, "after task").locator(".widget-readout")
        expect(task).not_to_have_text("1", timeout=120_000)
        lab.drag(explorer, "ε", 0.5, steps=6)
        lab.drag(explorer, "ρ", 0.84, steps=6)
        assert not explorer.locator("table").count(), "the first run should still have been under way"
        expect(explorer.locator("tbody tr")).to_have_count(1, timeout=240_000)
        assert (
            explorer.locator("tbody td").all_inner_texts()[1:4] == ["api", "0.9", "0.9"] and task.inner_text() == "20"
        )
        lab.start_cell(THE_RIGHT_PICTURE)
        shown = explorer.locator("img").evaluate(
            "async one => [...new Uint8Array(await (await fetch(one.src)).arrayBuffer())]"
        )
        assert str(zlib.crc32(bytes(shown))) == lab.page.locator(".jp-OutputArea-output").last.inner_text().strip()
        assert not lab.errors()


@pytest.mark.browser
def test_runs_outlive_a_part_run_notebook_a_reload_and_the_kernel(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / "00_forgetting.ipynb", 4)
    place = next(index for index, cell in enumerate(notebook.cells) if "LearningRateExplorer(" in cell.source)
    with open_notebook(ROOT / "notebooks" / "00_forgetting.ipynb", shortened=True) as lab:
        lab.run_down_to(place)  # the later cells keep their shipped outputs, so the notebook is not trusted
        explorer, still = lab.explorers.last, lab.page.locator(".cltoolkit-asleep:visible", has_text="ACC")
        lab.press(explorer, f"{TRAIN} on Fashion-MNIST")
        (first,) = explorer.locator("tbody tr").all_inner_texts()
        lab.close_and_reopen(trusted=False)
        expect(still.locator("tbody tr")).to_have_text([first], use_inner_text=True, timeout=60_000)
        assert still.locator("img").evaluate("one => one.decode().then(() => one.naturalWidth)")

        lab.run_all()
        lab.save()
        lab.reload()
        explorer = lab.explorers.filter(has_text="learning rate")
        lab.press(explorer, f"{TRAIN} on Fashion-MNIST")
        both = explorer.locator("tbody tr").all_inner_texts()
        assert both[1:] == [first] and "reloaded" in explorer.inner_text()
        lab.close_and_reopen()
        lab.run_all()
        assert explorer.locator("tbody tr").all_inner_texts() == both
        lab.press(explorer, CLEAR)
        assert not explorer.locator("table").count() and not lab.errors()


@pytest.mark.browser
def test_run_all_goes_past_a_failing_check_in_a_handout(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "make_handouts.py", "--out", tmp_path], check=True)
    with open_notebook(next(tmp_path.glob("1_*/*.ipynb")), shortened=True) as lab:
        lab.command("notebook:run-all-cells")
        lab.page.wait_for_function(f"{CELLS}.every(cell => cell.model.executionCount !== null)", polling=500)
        assert len(lab.errors()) > 5


@pytest.mark.browser
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_every_notebook_in_full(path):
    def take_screenshots(theme):
        for number, explorer in enumerate(lab.explorers.all(), 1):
            lab.screenshot(explorer, ROOT / "build" / "screenshots" / f"{path.stem[:2]}_{number}_{theme}.png")

    with open_notebook(path) as lab:
        lab.run_all()
        take_screenshots("light")
        work_notebook(lab)
        lab.darken()
        for explorer in lab.explorers.all():  # so that the second set shows other values too
            lab.move_to_end(explorer, labels(explorer)[-1], 1)
        take_screenshots("dark")
        restart_and_reopen(lab)
