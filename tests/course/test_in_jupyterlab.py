"""The course as a student meets it: in a real JupyterLab, with a real mouse."""

import os
from pathlib import Path

import pytest
from lab_browser import find_chromium, open_notebook

NOTEBOOKS = Path(__file__).resolve().parents[2] / "notebooks"


@pytest.fixture(autouse=True)
def _needs_chromium():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("Chromium is not on the PATH.")


def test_moving_the_epsilon_slider_changes_the_picture():
    with open_notebook(NOTEBOOKS / "03_gpm_and_dualgpm.ipynb", shortened=True) as lab:
        lab.run_all()
        explorer = lab.explorers.filter(has_text="threshold ε")
        readout = explorer.locator(".widget-readout")
        output = lab.page.locator(".jp-OutputArea", has=explorer)
        assert output.locator("img").count() == 1, "the still must not show beside the widget"
        start, box = lab.picture(explorer), explorer.locator("img").bounding_box()

        lab.drag(explorer, "threshold ε", 0)
        low = lab.picture(explorer)
        assert readout.inner_text() == "0.5"
        lab.drag(explorer, "threshold ε", 1)
        assert readout.inner_text() == "0.999"
        assert len({start, low, lab.picture(explorer)}) == 3
        assert explorer.locator("img").bounding_box()["height"] == box["height"]

        lab.press(explorer, "Reset")
        assert lab.picture(explorer) == start
        lab.press(explorer, "Train with these settings")
        assert lab.picture(explorer) != start
        assert not lab.errors()
