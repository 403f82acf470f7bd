"""Make a static site of the lessons, the gallery and the manual, from the stored outputs.

python scripts/make_site.py [--out FOLDER] [--stills]

The pages are copied in the repository's layout, so that their links hold, and Sphinx builds them. Any warning fails.
"""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from publishing import HERE, ROOT, frames, lessons, mathjax
from sphinx.cmd.build import build_main

PAGES = ("README.md", "CHANGELOG.md", "docs/*.md", "figures/**/*.md", "cltoolkit/data/bundled/README.md")
PICTURES = ("figures/**/*.png", "figures/**/*.gif")
LINK = re.compile(r"\[([^\[\]]*)\]\(([\w./-]+)(#[\w-]*)?\)")


def relinked(text: str, page: Path, published: set[Path]) -> str:
    """A link to an unpublished file, such as an assignment, becomes plain text. A broken one stays, and fails."""

    def replace(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve()
        if target.exists() and target not in published:
            return link[1]
        return link[0].replace("README.md", "index.md") if target.name == "README.md" else link[0]

    return LINK.sub(replace, text)


def contents(root: Path) -> str:
    """The side bar. The manual keeps the order of the README's table."""
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+)\.md\)", (root / "README.md").read_text(encoding="utf-8"), re.M)
    parts = {
        "Lessons": [f"notebooks/{path.stem}" for path in lessons(root)],
        "Gallery": ["figures/index", "figures/scoreboard"],
        "Manual": dict.fromkeys([*listed, *(f"docs/{path.stem}" for path in sorted(root.glob("docs/*.md")))]),
    }
    tree = "\n```{{toctree}}\n:hidden:\n:caption: {}\n\n{}\n```\n"
    return "".join(tree.format(caption, "\n".join(names)) for caption, names in parts.items())


def for_readers(cell: nbformat.NotebookNode, drawn: Path | None, lesson: str) -> None:
    """An explorer gets sliders if it has frames, and otherwise a line that calls it a still."""
    outputs = []
    for output in (output for output in cell.outputs if not frames.is_for_jupyter(output)):
        if sliders := frames.moving(output, drawn and drawn / lesson, f"../_static/frames/{lesson}"):
            outputs.append(nbformat.v4.new_output("display_data", {"text/html": sliders}))
            continue
        outputs.append(output)
        if "image/png" in output.get("data", {}):
            cell.metadata.setdefault("mystnb", {"image": {"alt": output.data.get("text/plain", "A figure")}})
        if frames.explorer_in(output):
            outputs.append(
                nbformat.v4.new_output("display_data", {"text/html": f'<p class="still">{frames.STILL}</p>'})
            )
    cell.outputs = outputs


def stage(root: Path, source: Path, drawn: Path | None) -> None:
    pages, pictures = ([path for each in globs for path in root.glob(each)] for globs in (PAGES, PICTURES))
    published = {path.resolve() for path in (*pages, *pictures, *lessons(root))}

    def place(path: Path) -> Path:
        copy = source / path.relative_to(root).with_name(path.name.replace("README", "index"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    for path in pictures:
        shutil.copy(path, place(path))
    for path in pages:
        text = relinked(path.read_text(encoding="utf-8"), path, published)
        text = re.sub(r"\A\*\*(.*)\*\*\n", r"# \1\n", text)  # a table's bold first line is its title
        # Only links lead to the gallery's tables, which Sphinx allows of an orphan.
        text = text + contents(root) if path == root / "README.md" else f"---\norphan: true\n---\n{text}"
        place(path).write_text(text, encoding="utf-8")
    for path in lessons(root):
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = relinked(cell.source, path, published)
            elif cell.cell_type == "code":
                for_readers(cell, drawn, path.stem)
        nbformat.write(notebook, place(path))
    shutil.copy(HERE / "conf.py", source)
    (source / "_static").mkdir()
    for path in (HERE / "custom.css", *HERE.glob("*.js"), mathjax()):
        shutil.copy(path, source / "_static")
    if drawn:
        frames.copy(drawn, source / "_static" / "frames")


def build(root: Path, out: Path, drawn: Path | None = None) -> int:
    """The last site stays until a new one has been built without a warning. `drawn` is a folder of frames."""
    if out.exists() and not (out / ".buildinfo").exists() and (out.is_file() or any(out.iterdir())):
        raise SystemExit(f"{out} holds something other than the site. Give --out a new or empty folder.")
    with tempfile.TemporaryDirectory() as name:
        source, html, trees = (Path(name) / part for part in ("source", "html", "trees"))
        stage(root, source, drawn)
        if failed := build_main(["-q", "-W", "--keep-going", "-d", str(trees), str(source), str(html)]):
            print(
                "The site was not built. Mend what the warnings name, in the repository's own files.", file=sys.stderr
            )
            return failed
        if out.exists():
            shutil.rmtree(out)
        shutil.copytree(html, out)
    print(out / "index.html")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a static site of the course.")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "site", help="default: build/site")
    parser.add_argument("--stills", action="store_true", help="run no lesson, and so have no sliders")
    arguments = parser.parse_args()
    sys.exit(build(ROOT, arguments.out.resolve(), None if arguments.stills else frames.draw(lessons())))
