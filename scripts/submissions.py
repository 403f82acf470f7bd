"""Find the notebooks in what a class has handed in, and tell whose they are and which assignment they answer."""

import io
import json
import os
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader.utils import is_solution

CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")  # and whatever begins with a dot
DEEPEST = 12  # a link or an archive can lead back to itself
NOTEBOOK_ENDINGS = (".ipynb", ".ipynb.txt", ".ipynb.json")  # browsers add the last two
# How the teaching platforms name a student's folder or file. The groups, joined, are the student.
EXPORTS = (
    r"(.+_\d+)_assignsubmission_.*",  # Moodle
    r"(.+)_attempt_\d{4}(?:-\d\d){5}.*",  # Blackboard, with the assignment's title in front
    r"([^\W\d][^_]*)(?:_(?:LATE|late))?(_\d{2,})_\d{3,}_.+",  # Canvas
    r"(.+\(\w{3,}\))/(?:Submission attachment\(s\)/.*|[^/]*\.(?:txt|html))",  # Sakai
)
Entry = Path | dict[str, Any] | Callable[[], bytes]  # on disk; a folder in an archive; a file in one


@dataclass
class Submission:
    parts: tuple[str, ...]  # its path within the folder, through any archives
    cells: list[NotebookNode] = field(default_factory=list)
    problem: str = ""  # why it cannot be marked
    student: str = ""
    assignment: str = ""

    @property
    def file(self) -> str:
        return "/".join(self.parts)

    @property
    def is_notebook(self) -> bool:
        return self.file.lower().endswith(NOTEBOOK_ENDINGS)


def find_submissions(place: Path, sources: dict[str, NotebookNode]) -> list[Submission]:
    """One for each file in a folder or a zip archive, and for each empty folder."""
    found = [each for each in _walk(place, place.name, ()) if each.parts or place.is_file()]
    for each in found:
        each.parts = each.parts or (place.name,)
    notebooks_under = Counter(each.parts[:end] for each in found if each.is_notebook for end in range(len(each.parts)))
    on_blackboard = [name for each in found if "_attempt_" in each.file and (name := _exported(each.parts))]
    title = re.sub("[^_]*$", "", os.path.commonprefix(on_blackboard))  # noqa: RUF071
    for each in found:
        alone = notebooks_under[each.parts[:-1]] == 1 and each.is_notebook
        each.student = _exported(each.parts).removeprefix(title) or _student(each.parts, alone, list(sources))
        each.assignment = _assignment(each, sources)
        if not (each.assignment or each.problem):
            each.problem = "a notebook, but not one of the assignments"
    return found


def _walk(entry: Entry, name: str, parts: tuple[str, ...]) -> Iterator[Submission]:
    try:
        if isinstance(entry, Path):
            entry = {each.name: each for each in entry.iterdir()} if entry.is_dir() else entry.read_bytes
        if callable(entry) and name.lower().endswith(".zip"):
            entry = _tree(entry())
        if isinstance(entry, dict):
            inside = sorted(each for each in entry if not (each.startswith(".") or each in CLUTTER))
            if not inside or len(parts) == DEEPEST:
                yield Submission(parts, problem="folders nested too deeply" if inside else "an empty folder")
                return
            for each in inside:
                yield from _walk(entry[each], each, (*parts, unicodedata.normalize("NFC", each)))
        elif name.lower().endswith(NOTEBOOK_ENDINGS):
            yield Submission(parts, _cells(entry()))
        else:
            yield Submission(parts, problem="neither a notebook nor a zip archive")
    except Exception as error:  # damaged files fail in many ways, and none may stop the class
        yield Submission(parts, problem=f"cannot be read ({type(error).__name__}: {str(error)[:100]})")


def _tree(content: bytes) -> dict[str, Any]:
    """An archive as nested folders. `zipfile.Path` would search the whole archive for each of them."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content), metadata_encoding="utf-8")  # a Mac's does not say that it is
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(io.BytesIO(content))
    top: dict[str, Any] = {}
    for member in archive.infolist():
        *folders, file = re.split(r"[/\\]", member.filename)
        inner = top
        for folder in filter(None, folders):
            inner = inner.setdefault(folder, {})
        if file:
            inner[file] = partial(archive.read, member)
    return top


def _cells(content: bytes) -> list[NotebookNode]:
    """More lenient than nbformat, since editors leave out ids and add fields of their own."""
    cells = []
    for raw in json.loads(content)["cells"]:
        cell = nbformat.from_dict({key: raw[key] for key in ("cell_type", "id", "attachments") if key in raw})
        cell.source, cell.metadata = "".join(raw["source"]).replace("\r\n", "\n"), {}
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = raw.get("outputs") or [], None
        marks = (raw.get("metadata") or {}).get("nbgrader") or {}
        cell.id = str(marks.get("grade_id") or cell.get("id", ""))
        cells.append(cell)
    return cells


def _exported(parts: tuple[str, ...]) -> str:
    """The student, if a teaching platform has named the file or one of its folders."""
    for start, part in enumerate(parts):
        for pattern in EXPORTS:
            if match := re.fullmatch(pattern, "/".join(parts[start:]) if "/" in pattern else part):
                return "".join(match.groups()).rpartition("/")[2]
    return ""


def _student(parts: tuple[str, ...], alone: bool, assignments: list[str]) -> str:
    """The path, less what every student's has. A notebook that is alone in a named folder takes the folder's name."""
    of_copies = (r"\(\d\d?\)", r"[ -]+Copy ?\d*\b")  # a longer number in brackets is a student's
    common = "|".join([*map(re.escape, assignments), *of_copies, r"\.(ipynb.*|zip)$"])
    *folders, stem = (re.sub(common, "", part, flags=re.IGNORECASE).strip(" _-") for part in parts)
    names = [*filter(None, folders), *([] if alone and any(folders) else [stem])]
    return "/".join(filter(None, names)) or "unnamed"


def _assignment(submission: Submission, sources: dict[str, NotebookNode]) -> str:
    """Students rename files, so go by the functions that it defines. Only if those say nothing, go by its name."""
    defined = _defined(submission.cells)
    shared = {name: len(defined & _defined(filter(is_solution, source.cells))) for name, source in sources.items()}
    best = max(shared, key=shared.__getitem__)
    return best if shared[best] > 1 else next((name for name in sources if name in submission.file), "")


def defined_in(cell: NotebookNode) -> list[str]:
    """The functions and classes at the top level of a cell's text."""
    return re.findall(r"^(?:def|class) (\w+)", cell.source, re.MULTILINE)


def _defined(cells: Iterable[NotebookNode]) -> set[str]:
    return {name for cell in cells if not cell.source.startswith("<details>") for name in defined_in(cell)}
