"""Writing figures and tables to a folder."""

import io
from collections.abc import Collection, Iterable
from pathlib import Path

from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.scoreboard import scoreboard
from cltoolkit.figures.sources import Source
from cltoolkit.figures.table import Table
from cltoolkit.plots import Picture
from cltoolkit.storage import write_atomically

PAPER_SCALE = "paper"  # the subfolder
_MARK = "<!-- Written by `cltoolkit figures`. -->"
_INTRODUCTION = """# The papers' figures and tables

Each is our own design, drawn from our runs. The line above it says what the paper leads one to expect, which is not
always what we find; the [scoreboard](scoreboard.md) keeps count. `cltoolkit figures` writes them all, also as PDF, CSV
and LaTeX. Add `--retrain --scale quick`, `laptop` or `paper` to a command to make its runs yourself. Below `paper`
scale the sweeps are smaller than the papers', and SD's take the first ten tasks of the 20-task split.
"""


def write(exhibit: Exhibit, source: Source, folder: Path) -> bool:
    """A figure as PNG and PDF, or a table as Markdown, CSV and LaTeX. One with no run in it replaces nothing."""
    made = exhibit.make(source)
    if _is_empty(made, exhibit, source) and any(folder.glob(f"{exhibit.name}.*")):
        return False
    _save(made, exhibit.name, folder)
    return True


def _is_empty(made: Picture | Table, exhibit: Exhibit, source: Source) -> bool:
    if isinstance(made, Picture) and not any(axes.has_data() for axes in made.axes):
        return True
    return not any(exhibit.find(source).values())


def write_at_paper_scale(exhibit: Exhibit, folder: Path) -> bool:
    """The same from the records at `paper` scale, into a subfolder, if they fill any of it. Returns whether they do."""
    source = Source("paper")
    if exhibit is scoreboard or not any(exhibit.find(source).values()):  # the scoreboard has those rows already
        return False
    if _is_empty(made := exhibit.make(source), exhibit, source):
        return False
    _save(made, exhibit.name, folder / PAPER_SCALE)
    return True


def _save(made: Picture | Table, name: str, folder: Path) -> None:
    contents = {}
    if isinstance(made, Table):
        contents = {"md": made.markdown().encode(), "csv": made.csv().encode(), "tex": made.latex().encode()}
    else:
        for suffix in ("png", "pdf"):
            buffer = io.BytesIO()
            made.savefig(buffer, format=suffix, metadata={"Software": None} if suffix == "png" else None)
            made.set_layout_engine("none")  # the layout is most of the work, and holds for both
            contents[suffix] = buffer.getvalue()
    for suffix, content in contents.items():
        write_atomically(folder / f"{name}.{suffix}", content)


def _shown(exhibit: Exhibit, folder: str = "") -> str:
    path = folder + exhibit.name
    return f"![{exhibit.title}]({path}.png)" if exhibit.is_figure else f"[The table]({path}.md)"


def gallery(exhibits: Iterable[Exhibit], at_paper_scale: Collection[str] = ()) -> str:
    parts = [f"{_MARK}\n{_INTRODUCTION}"]
    for each in exhibits:
        shown = _shown(each)
        if each.name in at_paper_scale:
            shown += "\n\nAt `paper` scale:\n\n" + _shown(each, f"{PAPER_SCALE}/")
        parts.append(f"## {each.label}: {each.title}\n\n{each.look_for} `cltoolkit figures {each.name}`\n\n{shown}\n")
    return "\n".join(parts)


def write_gallery(exhibits: Iterable[Exhibit], folder: Path, at_paper_scale: Collection[str] = ()) -> bool:
    """As the folder's README, unless it has one that is not ours. Returns whether it was written."""
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
        return False
    write_atomically(path, gallery(exhibits, at_paper_scale).encode())
    return True
