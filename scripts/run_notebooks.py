"""Execute the notebooks in full and save them in place, ready to commit.

python scripts/run_notebooks.py [03 05 ...] [--device cuda] [--scale laptop] [--out FOLDER]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbformat import NotebookNode

from cltoolkit.cli import path as path_option
from cltoolkit.course import asleep
from cltoolkit.storage import write_atomically

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = ROOT / "notebooks"
WIDGET = "application/vnd.jupyter.widget-view+json"
CELL_METADATA = ("tags", "jupyter", "slideshow", "nbgrader")
METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(notebook: NotebookNode, **variables: str) -> None:
    """Run every cell in a fresh kernel, in an empty folder, with these environment variables."""
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(
            notebook, kernel_name="python3", timeout=None, record_timing=False, store_widget_state=False
        )
        client.extra_arguments = ["--IPKernelApp.log_level=ERROR"]
        client.execute(cwd=folder, env=os.environ | variables)


def tidy(notebook: NotebookNode) -> None:
    """Leave what a reader without a kernel can use, and nothing about the machine or the moment."""
    notebook.metadata = nbformat.from_dict(METADATA)
    notebook.nbformat_minor = max(notebook.nbformat_minor, 5)
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {name: value for name, value in cell.metadata.items() if name in CELL_METADATA}
        if cell.cell_type == "code":
            cell.outputs = _tidy_outputs(cell.outputs)


def _tidy_outputs(outputs: list[NotebookNode]) -> list[NotebookNode]:
    kept: list[NotebookNode] = []
    for output in outputs:
        data = output.get("data", {})
        data.pop(WIDGET, None)
        if data == {"text/plain": ""}:  # a finished progress bar
            continue
        if asleep.MARK.items() <= output.get("metadata", {}).items():  # an explorer leaves its plain picture
            del data["text/html"], output.metadata["cltoolkit"]
        if "text/plain" in data:
            data["text/plain"] = _without_paths(data["text/plain"])
        if output.output_type == "stream":
            if kept and kept[-1].get("name") == output.name:
                output.text = kept.pop().text + output.text
            output.text = _without_paths(output.text)
        kept.append(output)
    return kept


def _without_paths(text: str) -> str:
    for folder, name in ((ROOT, "."), (Path(tempfile.gettempdir()), "<temporary folder>"), (Path.home(), "~")):
        text = text.replace(f"{folder}{os.sep}", f"{name}/")
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description="Execute the notebooks in full and save them, ready to commit.")
    parser.add_argument("names", nargs="*", help="paths, or the beginnings of names, such as 03 (default: all)")
    parser.add_argument("--device", default="", help="overrides each notebook's top cell: cpu, cuda, mps or auto")
    parser.add_argument("--scale", default="", help="the same for the scale: quick, laptop or paper")
    parser.add_argument("--out", type=path_option, help="save into this folder, not in place")
    arguments = parser.parse_args()

    paths = []
    for name in arguments.names or [""]:
        found = [Path(name)] if Path(name).is_file() else sorted(NOTEBOOKS.glob("*.ipynb"))
        found = [path for path in found if path == Path(name) or path.name.startswith(name)]
        paths += found or parser.error(f"No notebook's name starts with {name!r}.")

    failed = 0
    for path in paths:
        notebook, start = nbformat.read(path, as_version=4), time.monotonic()
        try:
            execute(notebook, CLTOOLKIT_DEVICE=arguments.device, CLTOOLKIT_SCALE=arguments.scale)
        except (CellExecutionError, DeadKernelError) as error:
            print(f"{path.name} failed, and was left as it is.\n{error}", file=sys.stderr)
            failed += 1
            continue
        tidy(notebook)
        write_atomically((arguments.out or path.parent) / path.name, (nbformat.writes(notebook) + "\n").encode())
        print(f"{path.name}: {time.monotonic() - start:.0f} s")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
