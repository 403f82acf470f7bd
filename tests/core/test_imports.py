"""What the package imports, and in which direction."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cltoolkit as cl

PACKAGE = Path(cl.__file__).parent
# A part may import from its own row and from those above it.
LAYERS = [
    {"version", "checks", "storage", "devices", "progress"},
    {"subspace", "migrate"},
    {"settings", "results"},
    {"memories"},
    {"models", "data"},
    {"diagnostics"},
    {"trainers", "guard"},
    {"methods"},
    {"experiments"},
    {"__init__"},
    {"plots"},
    {"figures"},
    {"course"},
    {"cli", "__main__"},
]
ROWS = {part: row for row, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    """The parts of the package that a file imports from, inside its functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *rest in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if top == "cltoolkit":
                    yield rest[0] if rest and rest[0] in ROWS else "__init__"


def test_imports_point_only_upwards():
    files = {path: path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert set(files.values()) == set(ROWS), "give each new part of the package its row in LAYERS"
    wrong = [
        (path, other) for path, part in files.items() for other in imported_parts(path) if ROWS[other] > ROWS[part]
    ]
    assert not wrong


def import_graph(package):
    """For each module, those that it imports: inside functions and under TYPE_CHECKING too."""
    paths = {".".join(path.relative_to(package.parent).with_suffix("").parts): path for path in package.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                source = getattr(node, "module", alias.name)
                graph[name].add(f"{source}.{alias.name}" if f"{source}.{alias.name}" in paths else source)
    return graph


def test_no_files_import_each_other_in_a_circle():
    graph = import_graph(PACKAGE)
    assert "cltoolkit.methods.stepping" in graph["cltoolkit.methods.projection"]
    graphlib.TopologicalSorter(graph).prepare()  # raises with the circle
    graph["cltoolkit.methods.stepping"].add("cltoolkit.methods.api")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_importing_loads_no_plotting_library_or_jupyter_and_changes_no_global_state():
    script = """
import sys, torch
def state():
    return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.get_float32_matmul_precision()
before = state()
import cltoolkit
assert state() == before
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.run(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.split()
    assert "cltoolkit" in loaded
    unwanted = ("matplotlib", "seaborn", "pandas", "IPython", "ipy", "jupyter", "nbclient", "dask", "distributed")
    assert not [name for name in loaded if name.startswith(unwanted)]


def test_each_lesson_is_named_after_its_notebook_and_is_imported_by_no_other_file():
    notebooks = sorted(path.stem for path in PACKAGE.parent.glob("notebooks/*.ipynb"))
    assert sorted(path.stem[1:] for path in PACKAGE.glob("course/lessons/n*.py")) == notebooks
    for path in PACKAGE.glob("course/**/*.py"):
        assert not re.search(r"cltoolkit\.course\.lessons", path.read_text(encoding="utf-8")), path.name
