"""Make a deck of slides from each lesson's cells and stored outputs.

python scripts/make_slides.py [03 05 ...] [--out FOLDER] [--reveal FOLDER] [--stills]

A lesson is cut into blocks (a paragraph, a figure, the rows of a table), each with an estimate of its height, and the
blocks are dealt on to slides. Where an estimate is too low, the deck shrinks that slide in the browser.
"""

import argparse
import base64
import html
import io
import itertools
import math
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import nbformat
import pygments
from bs4 import BeautifulSoup, Tag
from nbconvert.filters import markdown2html, strip_ansi
from nbformat import NotebookNode
from PIL import Image
from publishing import HERE, ROOT, frames, lessons, mathjax
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

REVEAL = "https://unpkg.com/reveal.js@5.2.1"
REVEAL_FILES = ("dist/reveal.js", "dist/reveal.css", "plugin/notes/notes.js", "LICENSE")
# In pixels of a 1280 × 720 slide. publishing/deck.html has the styles that these describe.
WIDTH, HEIGHT, GAP = 1200, 608, 16
PROSE, TABLE = 28, 20  # sizes of type
CODE, PRINTED = (18, 22), (16, 22)  # the largest at which the lines fit; a printed table must not wrap
PROSE_LETTER, CODE_LETTER = 0.47, 0.605  # a letter's width, as a share of the size


@dataclass
class Block:
    """What is never cut. Neighbours with the same `shell`, such as a table's rows, share that element on a slide."""

    html: str
    height: float
    kind: str = "prose"  # or heading, exercise, guess, stub, code, output, table, figure, notes
    shell: tuple[str, str] = ("", "")
    shell_height: float = 0
    starts: str = ""  # slide, fragment, or "-" for no break of our own; nothing leaves it to deal()
    sticks: bool = False  # to the next block, if one slide can hold both


@dataclass
class Slide:
    title: str
    blocks: list[Block] = field(default_factory=list)

    def html(self) -> str:
        """Each run of blocks in its shell. What follows the start of a fragment appears with it."""
        parts, step = [], -1
        for run in runs(self.blocks):
            step += run[0].starts == "fragment" and bool(parts)
            fragment = f' fragment" data-fragment-index="{step}' if step >= 0 else ""
            inside = "".join(block.html for block in run).join(run[0].shell)
            parts.append(f'<div class="{run[0].kind}{fragment}">{inside}</div>')
        return "\n".join(parts)


def runs(blocks: list[Block]) -> list[list[Block]]:
    found: list[list[Block]] = []
    for block in blocks:
        if found and block.shell[0] and block.shell is found[-1][0].shell:
            found[-1].append(block)
        else:
            found.append([block])
    return found


def height(blocks: list[Block]) -> float:
    return sum(block.height for block in blocks) + sum(run[0].shell_height + GAP for run in runs(blocks)) - GAP


def prose_height(text: str, width: float = WIDTH) -> float:
    total = 0.0
    for number, part in enumerate(text.split("$$")):
        if number % 2:  # displayed maths
            total += (100 if re.search(r"\\(d?frac|sum|underbrace|begin)", part) else 56) + 40 * part.count("\\\\")
        else:
            letters = len(re.sub(r"\\[a-zA-Z]+", "x", re.sub(r"[${}^_]", "", " ".join(part.split()))))
            total += math.ceil(letters * PROSE * PROSE_LETTER / width) * PROSE * 1.35
    return total


def whole(blocks: list[Block]) -> list[Block]:
    for block in blocks[:-1]:
        block.sticks = True
    return blocks


def listing(text: str, kind: str) -> list[Block]:
    """Code or printed text, line by line."""
    lines = [line.rstrip() for line in strip_ansi(text).strip("\n").split("\n")]
    text, (least, most) = "\n".join(lines), PRINTED if kind == "output" else CODE
    colours = HtmlFormatter(nowrap=True)
    marked = html.escape(text) if kind == "output" else pygments.highlight(text, PythonLexer(), colours)
    room = (WIDTH - 24) / CODE_LETTER
    longest = max((len(line) for line in lines if 0 < len(line) <= room / least), default=room / least)
    size = min(int(room / longest + 0.001), most)
    shell = (f'<pre style="font-size: {size}px">', "</pre>")
    heights = [math.ceil(len(line) / int(room / size)) * size * 1.25 or size / 2 for line in lines]
    rows = zip(marked.split("\n"), heights, strict=False)
    return whole([Block(f"<div>{line}</div>", tall, kind, shell, 16) for line, tall in rows])


def table(element: Tag) -> list[Block]:
    """Row by row, so that a long table goes on under its heading on the next slide."""
    rows = element.find_all("tr")
    for cell in element.find_all("td"):
        if cell.string and len(cell.string) <= 14:  # such as 0.28 ± 0.06
            cell.string.replace_with(cell.string.replace(" ", "\N{NO-BREAK SPACE}"))
    texts = [[cell.get_text().strip() for cell in row.find_all(["th", "td"])] for row in rows]
    columns = [[row[index] for row in texts if index < len(row)] for index in range(max(map(len, texts)))]
    # As a browser does it: each column gets its longest word, and the rest is shared out by need.
    least = [max(map(len, " ".join(column).split(" "))) or 1 for column in columns]
    needs = [max(1, *map(len, column)) - word for column, word in zip(columns, least, strict=True)]
    spare = (WIDTH - 20 * len(columns)) / (TABLE * 0.53) - sum(least)
    widths = [word + max(spare, 0) * need / max(sum(needs), 1) for word, need in zip(least, needs, strict=True)]
    lines = [max(math.ceil(len(text) / width) for text, width in zip(row, widths, strict=False)) for row in texts]
    heights = [max(count, 1) * TABLE * 1.25 + 11 for count in lines]
    shell = (f"<table>{rows[0]}", "</table>")
    body = zip(rows[1:], heights[1:], strict=True)
    return whole([Block(str(row), tall, "table", shell, heights[0]) for row, tall in body])


def from_html(parent: Tag) -> Iterator[Block]:
    for element in parent.children:
        text = element.get_text().strip()
        if not isinstance(element, Tag):
            if text:
                yield Block(html.escape(text), prose_height(text))
        elif re.fullmatch(r"h\d", element.name) and text.startswith("Exercise"):
            yield Block(f"<h3>{element.decode_contents()}</h3>", 38, "exercise", sticks=True)
        elif re.fullmatch(r"h\d", element.name):
            yield Block(element.decode_contents(), 0, "heading")
        elif element.name == "details":
            yield from answer(element)
        elif element.name == "table":
            yield from table(element) or [Block(str(element), 2 * TABLE)]
        elif element.name == "pre":
            yield from listing(element.get_text(), "code")
        elif element.name in ("ul", "ol"):
            shell = (f"<{element.name}>", f"</{element.name}>")
            for number, item in enumerate(element.find_all("li", recursive=False), int(str(element.get("start", 1)))):
                item["value"] = str(number)
                yield Block(str(item), prose_height(item.get_text(), WIDTH - 40) + 8, shell=shell)
        elif element.name == "blockquote":
            parts = [part.get_text() for part in element.select(":scope > p, li")]
            tall = sum(prose_height(part, WIDTH - 80) + 8 for part in parts) + 24
            yield Block(str(element), tall, "guess" if text.startswith("Guess first") else "prose")
        elif element.name == "div" and element.find(["table", "p", "pre"]):
            yield from from_html(element)
        elif element.name not in ("style", "script"):
            leads_in = element.name == "b" or text.endswith((":", ","))
            yield Block(str(element), prose_height(text), sticks=leads_in)


def answer(fold: Tag) -> list[Block]:
    """A guess's answer appears at a key press. Hints and solutions stay in the notebook."""
    label = fold.summary.extract().get_text().strip() if fold.summary else ""
    if label.startswith(("Hint", "Solution")):
        return []
    return [Block(f'<b class="answer">{html.escape(label)}</b>', 26, starts="fragment", sticks=True), *from_html(fold)]


def parsed(markup: str) -> BeautifulSoup:
    """Links to lessons lead to their decks. The manual is not beside the decks, so links to it become plain text."""
    soup = BeautifulSoup(markup, "html.parser")
    for link in soup.find_all("a"):
        target = str(link.get("href", ""))
        if "anchor-link" in link.get_attribute_list("class"):
            link.decompose()
        elif lesson := re.fullmatch(r"(\w+)\.ipynb(#.*)?", target):
            link["href"] = f"{lesson[1]}.html"
        elif "://" not in target:
            link.unwrap()
    return soup


def from_output(output: NotebookNode, drawn: Path | None) -> list[Block]:
    data = output.get("data", {})
    if frames.is_for_jupyter(output):
        return []
    if drawn and (sliders := frames.moving(output, drawn, f"frames/{drawn.name}")):
        return [Block(sliders, HEIGHT, "figure")]
    if "image/png" in data:
        across, down = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))).size
        # At least as large as in the notebook. It grows into whatever room its slide has left.
        width = min(1.15 * output.metadata.get("image/png", {}).get("width", across), WIDTH)
        tall = min(width * down / across, HEIGHT)
        source, text = "".join(data["image/png"].split()), html.escape(data.get("text/plain", ""))
        style = f"flex-basis: {tall:.0f}px; max-height: {WIDTH * down / across:.0f}px"
        image = f'<img src="data:image/png;base64,{source}" alt="{text}" style="{style}">'
        return [Block(image, tall, "figure")]
    if "text/html" in data:
        return list(from_html(parsed(data["text/html"])))
    if "text/markdown" in data:
        return list(from_html(parsed(markdown2html(data["text/markdown"]))))
    text = output.get("text") or data.get("text/plain", "")
    return listing(text, "output") if text.strip() else []


def from_code(cell: NotebookNode, drawn: Path | None) -> list[Block]:
    if "course.start(" in cell.source or not cell.source.strip():
        return []
    stub, _, last = cell.source.rpartition("\n")
    if re.fullmatch(r"(\w+\.)?check_\w+\(.*\)", last):
        return listing(stub, "stub")
    shown = [block for output in cell.outputs for block in from_output(output, drawn)]
    if any(block.kind in ("figure", "table") for block in shown) or "hide-input" in cell.metadata.get("tags", ()):
        return shown
    code = listing(cell.source, "code")
    if height(code + shown) > HEIGHT and height(shown) > height(code):  # it is there to print a long report
        return shown
    code[-1].sticks = bool(shown)
    return code + shown


def from_cell(cell: NotebookNode, drawn: Path | None) -> list[Block]:
    asked = cell.metadata.get("slideshow", {}).get("slide_type")
    if asked == "skip" or cell.cell_type == "raw":
        return []
    blocks = from_code(cell, drawn) if cell.cell_type == "code" else list(from_html(parsed(markdown2html(cell.source))))
    if asked == "notes":
        inside = "".join("".join(block.html for block in run).join(run[0].shell) for run in runs(blocks))
        return [Block(f'<aside class="notes">{inside}</aside>', -GAP, "notes", starts="-")]
    if blocks and asked:
        blocks[0].starts = "slide" if asked == "subslide" else asked
    return blocks


def keep_exercises_whole(blocks: list[Block]) -> None:
    """An exercise sticks to its stub, and to the paragraph and the formula before it, on which its wording leans."""
    inside = False
    for place, (before, block) in enumerate(itertools.pairwise(blocks)):
        before.sticks |= inside or (block.kind == "exercise" and before.kind == "prose")
        if block.kind == "exercise" and place and "$$" in blocks[place - 1].html:
            blocks[place - 1].sticks = True
        inside = block.kind == "exercise" or (inside and block.kind not in ("stub", "heading"))


def deal(blocks: list[Block]) -> list[Slide]:
    """Start a slide at a heading, after a guess or an exercise, and where the next thing would not fit."""
    keep_exercises_whole(blocks)
    slides = [Slide("")]
    for index, block in enumerate(blocks):
        slide = slides[-1]
        if block.kind == "heading":
            slides.append(Slide(block.html))
            continue
        last = next((each for each in reversed(slide.blocks) if each.kind != "notes"), None)
        if last and block.kind != "notes":
            goes_on = block.shell is last.shell and block.shell[0]
            asked = last.kind in ("guess", "stub") and not goes_on and block.starts not in ("fragment", "-")
            group = [block] if goes_on else together(blocks[index:])
            if block.starts == "slide" or asked or height(slide.blocks + group) > HEIGHT:
                slides.append(Slide(slide.title))
        slides[-1].blocks.append(block)
    return [slide for slide in slides if slide.blocks]


def together(blocks: list[Block]) -> list[Block]:
    """The first block with all that sticks to it; or, if no slide could hold that, with less."""
    chain = blocks[: next((index for index, block in enumerate(blocks) if not block.sticks), len(blocks)) + 1]
    first_run = runs(chain)[0]
    choices = (chain, first_run if first_run[0].shell[0] else chain[:2], chain[:2])
    return next((group for group in choices if height(group) <= HEIGHT), chain[:1])


def deck(notebook: NotebookNode, reveal: str = REVEAL, drawn: Path | None = None) -> str:
    """`drawn` is the folder of this lesson's frames."""
    slides = deal([block for cell in notebook.cells for block in from_cell(cell, drawn)])
    template = jinja2.Template((HERE / "deck.html").read_text(encoding="utf-8"))
    colours = HtmlFormatter().get_style_defs(".body pre")
    return template.render(slides=slides, reveal=reveal, mathjax=mathjax().name, colours=colours)


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Make a deck of slides from each lesson.")
    parser.add_argument("names", nargs="*", help="paths, or the beginnings of names, such as 03 (default: all)")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "slides", help="default: build/slides")
    parser.add_argument("--reveal", type=Path, help="a copy of reveal.js 5 to put beside the decks, for use offline")
    parser.add_argument("--stills", action="store_true", help="run no lesson, and so have no sliders")
    arguments = parser.parse_args(words)

    paths = []
    for name in arguments.names or [""]:
        found = [Path(name)] if Path(name).is_file() else [path for path in lessons() if path.name.startswith(name)]
        paths += found or parser.error(f"No lesson's name starts with {name!r}.")
    if arguments.out.is_file():
        parser.error(f"{arguments.out} is a file. Give --out a folder.")
    local = arguments.out / "reveal.js"
    if arguments.reveal:
        if missing := [name for name in REVEAL_FILES if not (arguments.reveal / name).is_file()]:
            parser.error(f"{arguments.reveal} has no {missing[0]}. Give --reveal the folder of reveal.js itself.")
        for name in REVEAL_FILES:
            (local / name).parent.mkdir(parents=True, exist_ok=True)
            (local / name).write_bytes((arguments.reveal / name).read_bytes())

    arguments.out.mkdir(parents=True, exist_ok=True)
    for path in (mathjax(), HERE / "sliders.js"):
        shutil.copy(path, arguments.out)
    if drawn := None if arguments.stills else frames.draw(paths):
        frames.copy(drawn, arguments.out / "frames")
    for path in paths:
        reveal = local.name if local.is_dir() else REVEAL
        page = deck(nbformat.read(path, as_version=4), reveal, drawn and drawn / path.stem)
        (arguments.out / f"{path.stem}.html").write_text(page, encoding="utf-8")
        print(f"{arguments.out / path.stem}.html: {page.count('<section')} slides")
    return 0


if __name__ == "__main__":
    sys.exit(main())
