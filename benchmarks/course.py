"""Time each notebook and each of its explorers' controls, and check that moving them leaks nothing.

    python benchmarks/course.py [03 05 ...] [--moves 400]

Each notebook runs in full in a kernel of its own. Then each control is dragged from end to end: cold, when no frame
has been drawn before, and warm, when all have. A frame is timed from the change of value to the encoded picture, so
the browser's part is left out. Backgrounds, which an explorer's cell draws ahead, are timed apart.
"""

import argparse
import gc
import itertools
import random
import runpy
import time
from pathlib import Path
from statistics import median

import nbformat

ROOT = Path(__file__).resolve().parents[1]
DRAGS = 3  # of each control, cold and warm


def census() -> tuple[int, int, float]:
    """This process's figures, widgets and megabytes."""
    import psutil  # comes with the kernel
    from ipywidgets import Widget
    from matplotlib.figure import Figure

    gc.collect()
    kinds = [type(thing) for thing in gc.get_objects()]
    figures, widgets = (sum(issubclass(kind, wanted) for kind in kinds) for wanted in (Figure, Widget))
    return figures, widgets, psutil.Process().memory_info().rss / 1e6


def timed(action, *arguments) -> float:
    start = time.perf_counter()
    action(*arguments)
    return 1e3 * (time.perf_counter() - start)


def backgrounds(explorer) -> list[float]:
    """Some controls change the axes, which are drawn once for each of their values, and kept."""
    from cltoolkit.course.explorer import _background
    from cltoolkit.plots import drawing

    _background.cache_clear()
    places = itertools.product(*(range(len(explorer.controls[name].options)) for name in explorer.frame_controls))
    with drawing():
        return [timed(_background, explorer, indices) for indices in places]


def drag(control) -> list[float]:
    control.index = 0
    return [timed(setattr, control, "index", index) for index in range(1, len(control.options))]


def report(explorer) -> None:
    print(f"  {type(explorer).__name__}")
    if explorer.frame_controls:
        first = backgrounds(explorer)
        print(f"    {len(first)} backgrounds, the first time: median {median(first):.0f}, slowest {max(first):.0f} ms")
    start = explorer.values
    for name, control in explorer.controls.items():
        cold, warm = [], []
        for _ in range(DRAGS):
            explorer.set(**start | {name: control.options[0][1]})  # which forgets all frames
            cold += drag(control)
            warm += drag(control)
        if cold:
            aim = 50 if {"ε", "ρ"} & set(control.description) else 100
            times = f"cold {median(cold):3.0f} (slowest {max(cold):3.0f}), warm {median(warm):.1f} ms"
            print(f"    {control.description:20} {times}" + f"  OVER {aim} ms" * (median(cold) > aim))
    explorer.set(**start)


def measure(moves: int) -> None:
    """Runs in the notebook's kernel, after its last cell."""
    from cltoolkit.course import Explorer

    explorers = sorted(Explorer.alive, key=lambda explorer: type(explorer).__name__)
    for explorer in explorers:
        report(explorer)
    controls, chance = [control for each in explorers for control in each.controls.values()], random.Random(0)
    for _ in range(2):  # the first round fills the store of frames
        before = census()
        for control in chance.choices(controls, k=moves):
            control.index = chance.randrange(len(control.options))
    figures, widgets, megabytes = (after - old for after, old in zip(census(), before, strict=True))
    print(f"  {moves} more moves: {figures:+} figures, {widgets:+} widgets, {megabytes:+.0f} MB on {before[2]:.0f}")
    for explorer in explorers:
        if explorer.errors:
            raise explorer.errors[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the beginnings of notebooks' names (default: all)")
    parser.add_argument("--moves", type=int, default=400, help="random ones, for the check of leaks")
    arguments = parser.parse_args()
    execute = runpy.run_path(str(ROOT / "scripts" / "run_notebooks.py"))["execute"]
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        if path.name.startswith(tuple(arguments.names) or ""):
            notebook = nbformat.read(path, as_version=4)
            probe = f"__import__('runpy').run_path({str(Path(__file__).resolve())!r})['measure']({arguments.moves})"
            notebook.cells += map(nbformat.v4.new_code_cell, ("print(__import__('time').time())", probe))
            start = time.time()
            execute(notebook)
            end, lines = ("".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells[-2:])
            print(f"{path.stem}: {float(end) - start:.0f} s\n{lines}", end="", flush=True)


if __name__ == "__main__":
    main()
