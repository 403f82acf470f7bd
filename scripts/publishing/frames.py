"""The pictures behind the sliders of the site and the slides. The lessons' own explorers draw them, in a kernel."""

import hashlib
import html
import itertools
import json
import runpy
import shutil
from pathlib import Path

import nbformat
from nbformat import NotebookNode

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LESSONS = ("03", "04", "05", "08", "15")
DIALS = ("epsilon", "rho")
STILL = "A still of an explorer. Its controls work in JupyterLab."
RECORDED = (
    "These frames were recorded from the explorer, and nothing trains here. Its other controls work in JupyterLab."
)


def draw(lessons: list[Path], folder: Path = ROOT / "build" / "frames") -> Path:
    """Run each lesson that has such sliders, unless the folder has frames of this very code and notebook."""
    package = sorted(path for path in (ROOT / "cltoolkit").rglob("*") if path.suffix in (".py", ".json"))
    code = b"".join(path.read_bytes() for path in [*package, Path(__file__)])
    for path in (path for path in lessons if path.name[:2] in LESSONS):
        own, digest = folder / path.stem, hashlib.sha256(code + path.read_bytes()).hexdigest()
        if not (own / digest).exists():
            print(f"Running {path.name} for the frames of its sliders.", flush=True)
            shutil.rmtree(own, ignore_errors=True)
            own.mkdir(parents=True)
            notebook = nbformat.read(path, as_version=4)
            call = f"__import__('runpy').run_path({str(Path(__file__))!r})['record']({str(own.resolve())!r})"
            notebook.cells.append(nbformat.v4.new_code_cell(call))
            runpy.run_path(str(ROOT / "scripts" / "run_notebooks.py"))["execute"](notebook)
            (own / digest).touch()
    return folder


def copy(folder: Path, to: Path) -> None:
    for path in folder.glob("*/*.jpg"):
        (to / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, to / path.parent.name)


def record(place: str) -> None:
    """In the lesson's kernel, after its last cell."""
    from cltoolkit.course import Explorer, Playground
    from cltoolkit.plots.canvas import jpeg, screen_width

    # The playground comes last, since its runs would show as stars on the map.
    for explorer in sorted(Explorer.alive, key=lambda each: isinstance(each, Playground)):
        if not (dials := {name: explorer.controls[name] for name in DIALS if name in explorer.controls}):
            continue
        name = type(explorer).__name__
        sliders = [(each.description, each.index, [text for text, _ in each.options]) for each in dials.values()]
        for indices in itertools.product(*(range(len(each.options)) for each in dials.values())):
            explorer.set(**{key: each.options[at][1] for (key, each), at in zip(dials.items(), indices, strict=True)})
            if isinstance(explorer, Playground):
                explorer.finish()
                explorer.previous = explorer.trained[0]  # a reader comes from anywhere, so always the paper's values
            Path(place, f"{name}-{'-'.join(map(str, indices))}.jpg").write_bytes(jpeg(pixels := explorer.pixels()))
        facts = {"sliders": sliders, "width": screen_width(pixels)}
        Path(place, f"{name}.json").write_text(json.dumps(facts), encoding="utf-8")


def explorer_in(output: NotebookNode) -> str:
    """The name of the explorer whose still this is, or nothing."""
    text = output.get("data", {}).get("text/plain", "")
    return text.removesuffix(" (interactive)") if text.endswith(" (interactive)") else ""


def is_for_jupyter(output: NotebookNode) -> bool:
    """The line above a still, which says how to wake it."""
    return output.get("data", {}).get("text/plain", "").startswith("This is a still picture.")


def moving(output: NotebookNode, folder: Path | None, address: str) -> str:
    """An explorer as HTML for sliders.js, if it has frames in a lesson's `folder`, which a page finds at `address`."""
    name = explorer_in(output)
    if folder is None or not name or not (path := folder / f"{name}.json").exists():
        return ""
    facts = json.loads(path.read_text(encoding="utf-8"))
    controls = "".join(
        f'<label>{html.escape(label)} <input type="range" max="{len(texts) - 1}" value="{start}" autocomplete="off" '
        f'data-texts="{html.escape(json.dumps(texts))}"> <output>{html.escape(texts[start])}</output></label>'
        for label, start, texts in facts["sliders"]
    )
    first = "-".join(str(start) for _, start, _ in facts["sliders"])
    picture = f'<img src="{address}/{name}-{first}.jpg" width="{facts["width"]}" alt="The explorer’s picture">'
    inside = f'<div class="dials" data-prevent-swipe>{controls}</div>{picture}<p class="still">{RECORDED}</p>'
    return f'<div class="moving" data-frames="{address}/{name}">{inside}</div>'
