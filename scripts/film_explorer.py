"""Film the README's animation: the playground of notebook 15, as its sliders are dragged in a real JupyterLab.

python scripts/film_explorer.py
"""

import io
import runpy
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
MOVES = (("ε", 0), ("ε", 1), ("ρ", 1))  # each to this end of its slider
TASKS = 20


def main() -> None:
    open_notebook = runpy.run_path(str(ROOT / "tests" / "course" / "lab_browser.py"))["open_notebook"]
    frames, times = [], []
    with open_notebook(ROOT / "notebooks" / "15_playground.ipynb") as lab:
        lab.run_down_to(3)
        explorer = lab.explorers.first
        explorer.evaluate("one => one.scrollIntoView()")
        box, picture = explorer.bounding_box(), explorer.locator("img").bounding_box()
        box["height"] = picture["y"] + picture["height"] - box["y"]
        task = lab.control(explorer, "after task").locator(".widget-readout")
        for label, end in MOVES:
            lab.drag(explorer, label, end)
            last = False
            while not last:
                last = task.inner_text() == str(TASKS)
                lab.page.wait_for_timeout(250)
                frames.append(Image.open(io.BytesIO(lab.page.screenshot(clip=box))).convert("RGB"))
                times.append(1500 if last else 350)
    first, *rest = (frame.quantize(64, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE) for frame in frames)
    first.save(ROOT / "figures" / "playground.gif", save_all=True, append_images=rest, duration=times, loop=0)


if __name__ == "__main__":
    main()
