"""Write the students' edition of each assignment: no solution, no hidden check and no output.

python scripts/make_handouts.py [--source notebooks/assignments] [--out build/handouts]
"""

import argparse
import copy
import difflib
import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbgrader import preprocessors, utils

ROOT = Path(__file__).resolve().parents[1]
# What `nbgrader generate_assignment` does, less the steps that need its database.
STEPS = (
    preprocessors.LockCells,
    preprocessors.ClearSolutions,
    preprocessors.ClearOutput,
    preprocessors.ClearHiddenTests,
    preprocessors.ClearMarkScheme,
    preprocessors.ComputeChecksums,
)
MARKERS = [f"{end} {part}" for end in ("begin", "start", "end") for part in ("solution", "hidden tests", "mark scheme")]


def add_source_option(parser: argparse.ArgumentParser) -> None:
    default = ROOT / "notebooks" / "assignments"
    parser.add_argument("--source", type=user_path, default=default, help="the teacher's editions, as NAME/NAME.ipynb")


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def read_sources(folder: Path) -> dict[str, NotebookNode]:
    paths = [path for path in sorted(folder.glob("*/*.ipynb")) if path.stem == path.parent.name]
    if not paths:
        raise SystemExit(f"{folder} holds no assignment. Each must lie in it as NAME/NAME.ipynb.")
    return {path.stem: nbformat.read(path, as_version=4) for path in paths}


def is_check(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and utils.is_grade(cell) and not utils.is_solution(cell)


def handout(source: NotebookNode) -> NotebookNode:
    """Raises ValueError, with the name of the cell, if any secret would be left in it."""
    notebook = copy.deepcopy(source)
    notebook.metadata.pop("widgets", None)  # their saved state is output too
    steps, first = [step() for step in STEPS], next(cell for cell in notebook.cells if cell.cell_type == "code")
    for number, cell in enumerate(notebook.cells, 1):
        name = cell.metadata.get("nbgrader", {}).get("grade_id") or f"number {number}"
        try:
            for step in steps:
                step.preprocess(NotebookNode(cells=[cell], metadata=notebook.metadata), {})
        except RuntimeError as error:
            raise ValueError(f"nbgrader refuses its cell {name}: {error}") from None
        if secret := _secret_in(cell, name):
            raise ValueError(f"its cell {name} {secret}")
        if cell.cell_type == "code" and cell is not first:  # so that an error does not stop Run All Cells
            cell.metadata.tags = [*cell.metadata.get("tags", []), "raises-exception"]
    return preprocessors.CheckCellMetadata().preprocess(notebook, {})[0]


def _secret_in(cell: NotebookNode, name: str) -> str:
    """What shows that a cell, as it would be handed out, still holds a solution or a hidden check."""
    lines = [line.strip() for line in cell.source.splitlines() if line.strip()]
    for line in lines:
        is_remark = cell.cell_type != "code" or line.startswith("#")
        if is_remark and difflib.get_close_matches(" ".join(re.findall("[a-z]+", line.lower())), MARKERS, cutoff=0.8):
            return f"keeps the line {line!r}. Write BEGIN SOLUTION or BEGIN HIDDEN TESTS, and END likewise."
    called_hidden = name.endswith("hidden") or cell.source.lower().startswith("# hidden")
    if is_check(cell) and called_hidden and not all(line.startswith("#") for line in lines):
        return "is a hidden check, but has code outside BEGIN HIDDEN TESTS and END HIDDEN TESTS."
    if cell.source.lstrip("*_ ").startswith("One good answer"):
        return "is a model answer. Mark it as an answer in nbgrader's metadata."
    return ""


def handouts(sources: dict[str, NotebookNode]) -> dict[str, NotebookNode]:
    """All of them, or none."""
    made = {}
    for name, source in sources.items():
        try:
            made[name] = handout(source)
        except (ValueError, nbformat.ValidationError) as error:
            raise SystemExit(f"{name} cannot be handed out, since {error}") from None
    return made


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Write the students' edition of each assignment.")
    add_source_option(parser)
    parser.add_argument("--out", type=user_path, default=ROOT / "build" / "handouts", help="the folder to write to")
    arguments = parser.parse_args(words)
    if arguments.out.resolve() == arguments.source.resolve():
        parser.error("The handouts would replace their sources. Choose another --out.")
    for name, notebook in handouts(read_sources(arguments.source)).items():
        path = arguments.out / name / f"{name}.ipynb"
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(notebook, path)
        print(path)


if __name__ == "__main__":
    main()
