"""Film the README's animation: the ε slider of notebook 03, dragged in a real JupyterLab.

python scripts/film_explorer.py
"""

import io
import runpy
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
STOPS = (0, 0.23, 0.38, 0.62, 0.77, 0.85, 1)  # along the slider


def main() -> None:
    open_notebook = runpy.run_path(str(ROOT / "tests" / "course" / "lab_browser.py"))["open_notebook"]
    frames = []
    with open_notebook(ROOT / "notebooks" / "03_gpm_and_dualgpm.ipynb") as lab:
        lab.run_all()
        explorer = lab.explorers.first
        for stop in STOPS:
            lab.drag(explorer, "threshold ε", stop)
            frames.append(Image.open(io.BytesIO(explorer.screenshot())).convert("RGB"))
    there_and_back = [frame.quantize(255, Image.Quantize.FASTOCTREE) for frame in frames + frames[-2:0:-1]]
    first, *rest = there_and_back
    first.save(ROOT / "figures" / "epsilon_explorer.gif", save_all=True, append_images=rest, duration=800, loop=0)


if __name__ == "__main__":
    main()
