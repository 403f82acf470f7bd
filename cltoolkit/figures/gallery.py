"""Writing figures and tables to a folder."""

import io
from collections.abc import Iterable
from pathlib import Path

from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.sources import Source
from cltoolkit.figures.table import Table
from cltoolkit.files import write_atomically

_MARK = "<!-- Written by `cltoolkit figures`. -->"
_INTRODUCTION = """# The papers' figures and tables

Each is our own design, drawn from our runs. The line above it says what the paper leads one to expect, which is not
always what we find; the [scoreboard](scoreboard.md) keeps count. `cltoolkit figures` writes them all, also as PDF, CSV
and LaTeX. Add `--retrain --scale quick`, `laptop` or `paper` to a command to make its runs yourself. Below `paper`
scale the sweeps are smaller than the papers', and SD's take the first ten tasks of the 20-task split.
"""


def write(exhibit: Exhibit, source: Source, folder: Path) -> None:
    """A figure as PNG and PDF, or a table as Markdown, CSV and LaTeX."""
    made, contents = exhibit.make(source), {}
    if isinstance(made, Table):
        contents = {"md": made.markdown().encode(), "csv": made.csv().encode(), "tex": made.latex().encode()}
    else:
        for suffix in ("png", "pdf"):
            buffer = io.BytesIO()
            made.savefig(buffer, format=suffix, metadata={"Software": None} if suffix == "png" else None)
            made.set_layout_engine("none")  # the layout is most of the work, and holds for both
            contents[suffix] = buffer.getvalue()
    for suffix, content in contents.items():
        write_atomically(folder / f"{exhibit.name}.{suffix}", content)


def gallery(exhibits: Iterable[Exhibit]) -> str:
    parts = [f"{_MARK}\n{_INTRODUCTION}"]
    for each in exhibits:
        shown = f"![{each.title}]({each.name}.png)" if each.is_figure else f"[The table]({each.name}.md)"
        parts.append(f"## {each.label}: {each.title}\n\n{each.look_for} `cltoolkit figures {each.name}`\n\n{shown}\n")
    return "\n".join(parts)


def write_gallery(exhibits: Iterable[Exhibit], folder: Path) -> bool:
    """As the folder's README, unless it has one that is not ours. Returns whether it was written."""
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
        return False
    write_atomically(path, gallery(exhibits).encode())
    return True
