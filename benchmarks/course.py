"""Time each notebook and each explorer's redraw, and check that moving the controls leaks nothing.

    python benchmarks/course.py [03 05 ...] [--moves 200]

Each notebook runs in full in a kernel of its own. Its explorers then share the moves, each of one control to a random
other value. A redraw is timed from the change of value to the finished PNG, so the browser's part is left out.
"""

import argparse
import gc
import itertools
import random
import runpy
import statistics
import time
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]


def census() -> tuple[int, int, float]:
    """This process's figures, widgets and megabytes."""
    import psutil  # comes with the kernel
    from ipywidgets import Widget
    from matplotlib.figure import Figure

    gc.collect()
    kinds = [type(thing) for thing in gc.get_objects()]
    figures, widgets = (sum(issubclass(kind, wanted) for kind in kinds) for wanted in (Figure, Widget))
    return figures, widgets, psutil.Process().memory_info().rss / 1e6


def first_views(explorer) -> list[float]:
    """Some controls change the axes, which are drawn once for each of their values, and kept."""
    choices = [[value for _, value in explorer.controls[name].options] for name in explorer.frame_controls]
    seconds = []
    for values in itertools.product(*choices):
        start = time.perf_counter()
        explorer.set(**dict(zip(explorer.frame_controls, values, strict=True)))
        seconds.append(time.perf_counter() - start)
    return seconds


def move(explorer, chance: random.Random) -> float:
    control = chance.choice([control for control in explorer.controls.values() if len(control.options) > 1])
    index = chance.choice([index for index in range(len(control.options)) if index != control.index])
    start = time.perf_counter()
    control.index = index
    if explorer.errors:
        raise explorer.errors[0]
    return time.perf_counter() - start


def measure(moves: int) -> None:
    """Runs in the notebook's kernel, after its last cell."""
    from cltoolkit.course import Explorer

    explorers = sorted(Explorer.alive, key=lambda explorer: type(explorer).__name__)
    firsts, chance = [max(first_views(explorer)) for explorer in explorers], random.Random(0)
    before = census()
    for explorer, first in zip(explorers, firsts, strict=True):
        seconds = [move(explorer, chance) for _ in range(-(-moves // len(explorers)))]
        first_view = f", a first view {1e3 * first:.0f} ms" * bool(explorer.frame_controls)
        print(f"  {type(explorer).__name__:22} median {1e3 * statistics.median(seconds):3.0f} ms{first_view}")
    figures, widgets, megabytes = (after - old for after, old in zip(census(), before, strict=True))
    print(f"  {moves} moves: {figures:+} figures, {widgets:+} widgets, {megabytes:+.0f} MB on {before[2]:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the beginnings of notebooks' names (default: all)")
    parser.add_argument("--moves", type=int, default=200, help="in each notebook")
    arguments = parser.parse_args()
    execute = runpy.run_path(str(ROOT / "scripts" / "run_notebooks.py"))["execute"]
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        if path.name.startswith(tuple(arguments.names) or ""):
            notebook = nbformat.read(path, as_version=4)
            probe = f"__import__('runpy').run_path({str(Path(__file__).resolve())!r})['measure']({arguments.moves})"
            notebook.cells += map(nbformat.v4.new_code_cell, ("print(__import__('time').time())", probe))
            start = time.time()
            execute(notebook)
            end, report = ("".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells[-2:])
            print(f"{path.stem}: {float(end) - start:.0f} s\n{report}", end="", flush=True)


if __name__ == "__main__":
    main()
