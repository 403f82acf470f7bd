"""The bibliography, the slides and the site."""

import base64
import functools
import gc
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from lab_browser import CHROMIUM_FLAGS, find_chromium
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts"))
make_site, make_slides = map(pytest.importorskip, ("make_site", "make_slides"))  # they need the extra `teach`

LESSONS = {path.stem: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
BIBLIOGRAPHY = (ROOT / "docs" / "bibliography.md").read_text(encoding="utf-8")
ENTRIES = dict(re.findall(r"^- \*\*(.+? \(\d{4}[a-z]?\))\.\*\* .+ \*.+\.\* .+\n  For (.+)", BIBLIOGRAPHY, re.M))
SOURCES = re.compile(r"^\*\*Sources\*\*, in \[the bibliography\]\(\.\./docs/bibliography\.md\): (.*)\.$", re.M)
CITATION = re.compile(r"([A-Z][\w-]+ et al\.|and [A-Z][\w-]+)(?:, | \()((?:19|20)\d\d[a-z]?)")
PROJECTORS = ((1280, 720), (1024, 768))
pytestmark = pytest.mark.filterwarnings("ignore:'myst_")  # Sphinx's notices to its extensions


@pytest.fixture(autouse=True)
def without_collecting_garbage():
    """Sphinx and BeautifulSoup make so many objects that collecting them takes much of the time."""
    gc.disable()
    yield
    gc.enable()


def prose(notebook):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return [output.data for output in outputs if "image/png" in output.get("data", {})]


def pixels(found):
    return [base64.b64decode(data["image/png"]) for data in found]


def stills(notebook):
    return [data for data in figures(notebook) if data["text/plain"].endswith("(interactive)")]


def solutions(notebook):
    return re.findall(r"<summary>(?:<b>)?Solution.*?```python\n(.*?)```", prose(notebook), re.DOTALL)


def squeezed(text):
    return "".join(text.split())


def test_the_bibliography_and_the_lessons_agree():
    assert len(ENTRIES) == BIBLIOGRAPHY.count("\n- "), "an entry is malformed, or two have one name"
    for name, notebook in LESSONS.items():
        text = prose(notebook)
        listed = {key for key, use in ENTRIES.items() if name[:2] in use.partition(". Lesson")[2]}
        line = SOURCES.search(text)
        assert line, f"{name} should end with a line of sources like notebook 00's, naming {'; '.join(sorted(listed))}"
        assert set(line[1].split("; ")) == listed, name
        for authors, year in CITATION.findall(SOURCES.sub("", text)):
            assert any(f"{authors} ({year}" in key for key in listed), f"{name} cites {authors}, {year}"


def test_the_bibliography_has_every_method_and_data_set():
    import cltoolkit as cl

    subjects = set(re.findall(r"[\w-]+", " ".join(ENTRIES.values()).lower()))
    variants = {"finetune", "joint", "api-gpm", "api-equal"}  # no paper of their own
    assert not {part for name in cl.METHODS for part in name.split("+")} - variants - subjects
    credit = (ROOT / "docs" / "data.md").read_text(encoding="utf-8").partition("### Credit")[2].partition("\n## ")[0]
    data_sets = ", ".join(re.findall(r"^\| (.+?) \|", credit, re.M)[1:]).lower().split(", ")
    assert len(data_sets) > 5 and not set(data_sets) - subjects


@pytest.mark.parametrize("name", LESSONS)
def test_a_deck_has_the_lessons_figures_and_questions_and_no_solution(name):
    notebook = LESSONS[name]
    deck = BeautifulSoup(make_slides.deck(notebook), "html.parser").select_one(".slides")
    assert [base64.b64decode(image["src"].split(",")[1]) for image in deck("img")] == pixels(figures(notebook))
    assert len(deck.select(".guess")) == prose(notebook).count("**Guess first")
    assert not deck.select(".guess ~ :not(.fragment, .notes)"), "the outcome is beside the question"
    text = squeezed(deck.get_text())
    assert solutions(notebook) and not [each for each in solutions(notebook) if squeezed(each) in text]
    assert not deck("details") and "course.start(" not in text and "Whattoremember" in text


def slides_of(*cells):
    return BeautifulSoup(make_slides.deck(new_notebook(cells=list(cells))), "html.parser")("section")


def test_a_cells_slide_type_is_honoured_and_survives_a_run():
    import run_notebooks

    kinds = {"a": "slide", "b": "-", "c": "subslide", "d": "fragment", "e": "skip", "f": "notes"}
    cells = [new_markdown_cell(text, metadata={"slideshow": {"slide_type": kind}}) for text, kind in kinds.items()]
    notebook = new_notebook(cells=cells)
    run_notebooks.tidy(notebook)
    first, second = slides_of(*map(nbformat.from_dict, notebook.cells))
    assert [squeezed(slide.get_text()) for slide in (first, second)] == ["ab", "cdf"]
    assert [squeezed(second.select_one(part).get_text()) for part in (".fragment", "aside")] == ["d", "f"]


def test_long_things_go_on_to_the_next_slide_and_lose_nothing():
    marks = [f"x{number}x" for number in range(60)]
    table = "| head |\n|---|\n" + "".join(f"| {mark} |\n" for mark in marks)
    printed = new_code_cell("report()", outputs=[new_output("stream", text="\n".join(marks))])
    for cell in (new_markdown_cell(table), new_markdown_cell("".join(f"1. {mark}\n" for mark in marks)), printed):
        slides = slides_of(cell)
        assert 3 <= len(slides) <= 6
        assert re.findall(r"x\d+x", " ".join(slide.get_text() for slide in slides)) == marks
        assert all(slide.th for slide in slides if slide.table)
        assert all(slide("li")[-1]["value"] == "60" for slide in slides[-1:] if slide.li)


def test_the_site_is_whole_and_stands_alone(tmp_path):
    site = tmp_path / "site"
    assert make_site.build(ROOT, site) == 0
    pages = {path: path.read_text(encoding="utf-8") for path in site.rglob("*.html")}
    anchors = {path: {"", *re.findall(r' id="(.*?)"', page)} for path, page in pages.items()}
    resolve = functools.cache(lambda folder, name: (folder / unquote(name)).resolve())
    for path, page in pages.items():
        links = set(re.findall(r'<(\w+)[^<>]* (?:href|src)="(.*?)"', page))
        assert {"a", "link", "script"} <= {tag for tag, _ in links}
        for tag, link in links:
            url = urlsplit(link)
            if url.scheme or url.netloc:
                assert tag == "a", (path.name, link)
                continue
            target = resolve(path.parent, url.path) if url.path else path
            assert target.is_file() and url.fragment in anchors.get(target, {""}), (path.name, link)
    assert not [path for path in site.rglob("*.css") if re.search(rb"(url\(|@import )\W*(http|//)", path.read_bytes())]

    for name, notebook in LESSONS.items():
        plain = re.sub(r"</?span(?: class=.\w+.)?>", "", pages[site / "notebooks" / f"{name}.html"])  # for speed
        page = BeautifulSoup(plain, "html.parser")
        shown = [(site / "notebooks" / image["src"]).read_bytes() for image in page.select(".cell_output img")]
        same = shown == pixels(figures(notebook))  # outside the assert, where pytest would diff the bytes for minutes
        assert same, name
        assert len(page.select(".still")) == len(stills(notebook)) > 0
        folded = [squeezed(code.get_text()) for code in page.select("details:not([open]) pre")]
        assert all(squeezed(each) in folded for each in solutions(notebook))
        assert not [text for text in page.select_one("article")("p") if "$" in text.get_text()], "maths was missed"
    assert {path.stem for path in (site / "notebooks").iterdir()} == set(LESSONS) and not list(site.rglob("*.ipynb"))
    assert {path.stem for path in (site / "docs").iterdir()} == {path.stem for path in ROOT.glob("docs/*.md")}
    assert '"notebooks/03_gpm_and_dualgpm"' in (site / "searchindex.js").read_text(encoding="utf-8")


def test_a_broken_link_fails_the_site_and_an_assignment_stays_out(tmp_path, capsys):
    root, site = tmp_path / "course", tmp_path / "site"
    files = {
        "README.md": "# Course\n\nSee [the homework](notebooks/assignments/a/a.ipynb).\n",
        "figures/README.md": "# Gallery\n",
        "figures/scoreboard.md": "**Score**\n",
        "docs/page.md": "# Page\n",
        "notebooks/00_one.ipynb": nbformat.writes(new_notebook(cells=[new_markdown_cell("# One")])),
        "notebooks/assignments/a/a.ipynb": nbformat.writes(new_notebook(cells=[new_markdown_cell("# Secret")])),
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    with pytest.raises(SystemExit, match="something other than the site"):
        make_site.build(root, root / "docs")
    assert make_site.build(root, site) == 0
    assert not [path for path in site.rglob("*.*") if b"Secret" in path.read_bytes()]
    (root / "docs" / "page.md").write_text("# Page\n\n[Gone](gone.md)\n", encoding="utf-8")
    assert make_site.build(root, site) != 0 and "gone" in capsys.readouterr().err
    assert "Gone" not in (site / "docs" / "page.html").read_text(encoding="utf-8")


@pytest.mark.browser
def test_the_sliders_move_on_the_site_and_in_a_deck_and_a_phone_can_read_it(tmp_path):
    drawn = make_site.frames.draw(make_site.lessons())
    assert make_site.build(ROOT, tmp_path / "site", drawn) == 0
    assert sum(path.stat().st_size for path in (tmp_path / "site").rglob("*")) < 100e6
    make_slides.main(["15", "--out", str(tmp_path / "slides")])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 1366, "height": 657}, has_touch=True)
        for name in LESSONS:
            page.goto((tmp_path / "site" / "notebooks" / f"{name}.html").as_uri())
            assert bool(page.locator(".moving").count()) == (name[:2] in make_site.frames.LESSONS), name
            assert "bring it to life" not in page.locator("article").inner_text()
        for path in ("slides/15_playground.html", "site/notebooks/15_playground.html"):
            page.goto((tmp_path / path).as_uri())
            explorer = page.locator(".moving").first
            epsilon, rho = explorer.locator("input").all()
            epsilon.hover()
            page.mouse.down()
            page.mouse.move(0, epsilon.bounding_box()["y"], steps=5)
            page.mouse.up()
            rho.tap(position={"x": rho.bounding_box()["width"] - 3, "y": 5})
            rho.press("ArrowLeft")
            assert (
                explorer.locator("output").all_inner_texts() == ["0.5", "0.9"] and "recorded" in explorer.inner_text()
            )
            shown = explorer.locator("img").evaluate("one => one.decode().then(() => one.src)")
            wanted = drawn / "15_playground" / "Playground-0-5.jpg"
            assert Path(unquote(urlsplit(shown).path)).read_bytes() == wanted.read_bytes()

        page.set_viewport_size({"width": 390, "height": 750})
        page.goto((tmp_path / "site" / "notebooks" / "03_gpm_and_dualgpm.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.locator(".mobile-header .nav-overlay-icon").tap()
        page.locator(".sidebar-search").tap()
        assert page.locator(".sidebar-search").bounding_box()["y"] < 300
        page.reload()
        page.locator("article .cell_output img").first.tap()
        page.wait_for_url(re.compile(r"\.(png|jpg)$"))


# For each slide: how far anything reaches beyond the window, and the smallest type, in the window's pixels.
MEASURE = """() => [...document.querySelectorAll('section')].map((slide, number) => {
    window.Reveal ? Reveal.slide(number, 0, 99) : slide.scrollIntoView();
    const range = document.createRange(), walk = document.createTreeWalker(slide, NodeFilter.SHOW_TEXT);
    const boxes = [...slide.querySelectorAll('img, table, mjx-container > svg')].map(e => e.getBoundingClientRect());
    let type = Infinity;
    while (walk.nextNode()) {
        const parent = walk.currentNode.parentElement, part = parent.closest('.body, h2');
        if (!walk.currentNode.data.trim() || parent.closest('mjx-container, aside')) continue;
        range.selectNode(walk.currentNode);
        boxes.push(range.getBoundingClientRect());
        const scale = part.getBoundingClientRect().width / part.offsetWidth;
        type = Math.min(type, scale * parseFloat(getComputedStyle(parent).fontSize));
    }
    const beyond = Math.max(...boxes.flatMap(b => [-b.left, -b.top, b.right - innerWidth, b.bottom - innerHeight]));
    return {number, beyond, type, raw: /[$]/.test([...slide.querySelectorAll('p, li, td, h2')].map(
        each => each.textContent)) || !!slide.querySelector('[data-mjx-error]')};
})"""


@pytest.mark.browser
@pytest.mark.parametrize("with_reveal", [True, False], ids=["reveal.js", "no network"])
def test_no_slide_is_cut_off_or_too_small_on_a_projector(with_reveal, tmp_path):
    if not find_chromium() or (with_reveal and not shutil.which("npm")):
        pytest.skip("This needs Chromium, and npm to fetch reveal.js.")
    if with_reveal:
        subprocess.run([shutil.which("npm"), "pack", make_slides.REVEAL.rpartition("/")[2]], cwd=tmp_path, check=True)
        shutil.unpack_archive(next(tmp_path.glob("*.tgz")), tmp_path)
    make_slides.main(["--stills", "--out", str(tmp_path), *["--reveal", str(tmp_path / "package")] * with_reveal])
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_chromium(), args=CHROMIUM_FLAGS).new_page(offline=True)
        page.set_default_timeout(300_000)
        for name in LESSONS:
            page.goto((tmp_path / f"{name}.html").as_uri())
            page.wait_for_selector("[data-ready]", state="attached")
            assert page.evaluate("'Reveal' in window") == with_reveal
            for width, height in PROJECTORS:
                page.set_viewport_size({"width": width, "height": height})
                page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
                slides = page.evaluate(MEASURE)
                assert len(slides) > 10
                least = 15.9 * width / 1280
                faults += [(name, width, s) for s in slides if s["beyond"] > 0 or s["type"] < least or s["raw"]]
    assert not faults
