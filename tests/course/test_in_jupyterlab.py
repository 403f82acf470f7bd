"""The course as a student meets it: in a real JupyterLab, with a real mouse."""

import os
from pathlib import Path

import pytest
from lab_browser import CONTROLS, find_chromium, open_notebook

ROOT = Path(__file__).resolve().parents[2]
TRAIN = "Train with these settings"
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
    return explorer.locator(".widget-readout, select").evaluate_all("all => all.map(one => one.value ?? one.innerText)")


def check_layout(explorer):
    images = explorer.evaluate("one => one.closest('.jp-OutputArea').querySelectorAll('img').length")
    assert images == 1, "the still must not show beside the widget"
    clipped = explorer.locator(".widget-label, .widget-readout, button").evaluate_all(
        "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    )
    assert not clipped


def work_controls(lab, explorer):
    start, values, height = lab.picture(explorer), settings(explorer), explorer.bounding_box()["height"]
    for label in labels(explorer):
        pictures, ends = {start}, []
        for end in (0, 1):
            lab.move_to_end(explorer, label, end)
            pictures.add(lab.picture(explorer))
            ends.append(settings(explorer))
            check_layout(explorer)
            if label != "figure":  # the papers' figures differ in height
                assert explorer.bounding_box()["height"] == pytest.approx(height, abs=1), f"{label} makes the page jump"
        assert ends[0] != ends[1] and len(pictures) > 1, f"{label} does not change the picture"
        lab.press(explorer, "Reset")
        assert settings(explorer) == values and lab.picture(explorer) == start, f"Reset does not undo {label}"


def press_buttons(lab, explorer):
    for label in explorer.get_by_role("button").filter(has_not_text="Reset").all_inner_texts():
        before, values = lab.picture(explorer), settings(explorer)
        lab.press(explorer, label)
        if label != TRAIN and settings(explorer) == values:  # its values are the first ones, so leave those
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
    for explorer in lab.explorers.all():
        work_controls(lab, explorer)
        press_buttons(lab, explorer)
        assert not lab.errors()
    move_while_a_cell_plots(lab, lab.explorers.first)
    assert not lab.errors()


def test_one_notebook_shortened():
    with open_notebook(ROOT / "notebooks" / "03_gpm_and_dualgpm.ipynb", shortened=True) as lab:
        lab.run_all()
        explorer = lab.explorers.first
        for end, text in enumerate(("0.5", "0.999")):
            lab.drag(explorer, "threshold ε", end)
            assert explorer.locator(".widget-readout").inner_text() == text
        lab.press(explorer, "Reset")
        assert explorer.get_by_role("button", name=TRAIN).count() == 1
        work_notebook(lab)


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
