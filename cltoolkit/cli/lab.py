"""`cltoolkit lab`: give a student a copy of the course, and open it."""

import argparse
import importlib.util
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cltoolkit.checks import counted
from cltoolkit.storage import make_folder, write_atomically

NO_JUPYTERLAB = "JupyterLab is not installed for this Python. Add it with: python -m pip install jupyterlab"
_PACKAGE = Path(__file__).parents[1]


class Copied(NamedTuple):
    new: list[Path]
    kept: list[Path]  # they were there already, and differ from this release's


def course_folder(name: str) -> Path:
    """`notebooks` or `docs`. A wheel has them inside the package, and a clone beside it."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent / name


def copy_course(folder: Path) -> Copied:
    """The notebooks, and under `docs` the pages that they link to. No file that exists is ever replaced."""
    make_folder(folder)
    files = {
        folder / file.name: file.read_bytes().replace(b"](../docs/", b"](docs/")
        for file in sorted(course_folder("notebooks").glob("*.ipynb"))
    }
    files |= {
        folder / "docs" / file.name: file.read_bytes().replace(b"](../notebooks/", b"](../")
        for file in sorted(course_folder("docs").glob("*.md"))
    }
    copied = Copied([], [])
    for target, content in files.items():
        if not (target.exists() or target.is_symlink()):
            write_atomically(target, content)
            copied.new.append(target)
        elif not target.is_file() or target.read_bytes() != content:
            copied.kept.append(target)
    return copied


def open_lab(folder: Path, options: Sequence[str] = ()) -> int:
    """Run JupyterLab in this same Python, so that its kernel has the package. Returns when it is shut down."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise FileNotFoundError(f"The notebooks are in {folder}, but {NO_JUPYTERLAB}")
    first = min(file.name for file in course_folder("notebooks").glob("*.ipynb"))
    # -P keeps the student's own files, such as a random.py, from being imported in place of Python's.
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{first}", *options]
    with subprocess.Popen(command, cwd=folder) as server:
        while True:
            try:
                return server.wait()
            except KeyboardInterrupt:  # JupyterLab got it too, and asks whether to shut down
                continue


def lab_command(options: argparse.Namespace) -> int:
    folder = options.folder
    copied = copy_course(folder)
    print(f"{counted(len(copied.new), 'new file')} in {folder}.", flush=True)
    for kept in copied.kept:
        print(f"Kept your {kept.relative_to(folder)}. For this release's, rename yours and run this again.", flush=True)
    return 0 if options.copy_only else open_lab(folder, options.passed_on)
