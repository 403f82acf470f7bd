"""Writing figures and tables to a folder, with a page that says what each one shows."""

import io
from collections.abc import Collection, Iterable
from pathlib import Path

from cltoolkit.figures.diagrams import layer_diagram, paradigm_diagram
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
and LaTeX. Add `--retrain --scale quick`, `laptop` or `paper` to a command to make its runs yourself, and `--cost` to
learn first how long that takes. `paper` scale is the papers' protocol. `laptop` scale has narrow networks, short
training and smaller sweeps, and SD's sweeps there take the first ten tasks of the 20-task split.

## The two methods

![One layer of API on three tasks](api_method.png)

API gives a layer that is short of room some more inputs, which are mixes Bᵀx of those that it has, with weights V of
their own. An old task goes on computing only with the blocks that it had. Compare API Fig. 1.

![Projection without and with Space Decoupling](sd_method.png)

SD splits the old tasks' directions into those that they share (I) and the rest (R). It cuts R harder, and lets more of
a step through there. Compare SD Fig. 1 to 3.
"""

# What the shipped runs show in each figure. Read these again whenever the records change.
_AT_LAPTOP_SCALE = {
    "api_fig03": "The steps and the accuracy both rise with AGRR over the whole range of ε, as the paper found.",
    "api_fig04": "API is ahead of GPM, but on Split CIFAR-100 its lead does not grow along the stream and TRGP's is "
    "mostly larger, which is not what the paper found.",
    "api_fig05": "DualGPM's store turns and falls as in the paper, but API ends above GPM, which is the opposite: "
    "Eq. 11 adds the same few channels however wide a layer is, and they make this narrow network a third larger.",
    "api_fig06": "Accuracy and memory both rise with ρ and with K, as the paper found, but for dips that one seed can "
    "give by chance.",
    "api_fig07": "API keeps less than GPM on 5-Datasets, as in the paper, but over twenty tasks these narrow networks "
    "grow so much that it keeps far more, which on Mini-ImageNet is the opposite of the paper.",
    "api_fig08": "DualGPM stores fewer vectors than GPM in every layer shown, as the paper found, though API's new "
    "channels can lift a narrow layer above GPM again.",
    "api_fig09": "API trains a little more slowly than GPM, no more slowly than TRGP but for noise, and several times "
    "as fast as FS-DGPM, as the paper found.",
    "api_fig10": "Both measures fall, and API stays above GPM from task 2 on, as the paper found.",
    "api_fig11": "Task 3 repeats the pattern of task 2, as the paper found.",
    "sd_fig04": "A leak helps each new task, as the paper found, but here it must be far larger than the paper's to "
    "be seen, and then it costs more than it gains.",
    "sd_fig05": "Every line lies far above 1, as the paper found, though a random gradient would give a part of that.",
    "sd_fig06": "SD protects fewer directions and ends more accurate, as in the paper, but on CIFAR-100 it forgets "
    "more than GPM, which is the opposite: their stored BatchNorm statistics count any drift as forgetting.",
    "sd_fig07": "Each control ends about where SD does, with gaps smaller than those between seeds, so we do not "
    "see the paper's effect.",
    "sd_fig08": "Loosening I costs far more than loosening R, as the paper found, though only at values much looser "
    "than the paper's.",
}
_AT_PAPER_SCALE = {
    "api_fig03": "The accuracy rises with AGRR, as the paper found, but the steps do not: over these long runs a "
    "network with less room keeps a higher loss, and so probably a longer raw gradient.",
    "api_fig04": "On the one seed that TRGP was run with, API gains most on the later tasks, as the paper found, but "
    "TRGP gains more than API on most tasks, where the paper has API ahead.",
    "api_fig05": "DualGPM's and API's stores both turn and end far below GPM's, as the paper found.",
    "api_fig07": "On CIFAR100-sup, which the paper does not draw, its widest layer is only a third protected, so "
    "DualGPM saves little and API keeps more than GPM.",
    "api_fig08": "DualGPM turns down in each layer once it is half protected, as the paper found, and so does API "
    "except in layer 3, where its new channels keep it level for most of the stream.",
    "api_fig10": "Both measures fall, and API stays above GPM from task 2 on, as the paper found.",
    "api_fig11": "The accuracy rises with AGRR on each task, as the paper found, though with more scatter than on "
    "task 2, and the steps again stay about level.",
    "sd_fig05": "Every line lies far above 1, as the paper found, and only the first layer is ever left without an R.",
    "sd_fig06": "SD protects fewer directions, as the paper found, but it ends more accurate in only one of these two "
    "pairs, and in both it forgets more, where the paper's SD forgets less.",
}
FINDINGS = {"laptop": _AT_LAPTOP_SCALE, "paper": _AT_PAPER_SCALE}


def write(exhibit: Exhibit, source: Source, folder: Path) -> bool:
    """A figure as PNG and PDF, or a table as Markdown, CSV and LaTeX. One with no run in it replaces nothing."""
    made = exhibit.make(source)
    if _is_empty(made, exhibit, source) and any(folder.glob(f"{exhibit.name}.*")):
        return False
    _save(made, exhibit.name, folder)
    return True


def _is_empty(made: Picture | Table, exhibit: Exhibit, source: Source) -> bool:
    return not (made.axes if isinstance(made, Picture) else any(exhibit.find(source).values()))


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


def _shown(exhibit: Exhibit, source: Source, folder: str = "") -> str:
    path, at = folder + exhibit.name, f"`{source.scale}` scale"
    shown = f"![{exhibit.title}]({path}.png)" if exhibit.is_figure else f"[The table at {at}]({path}.md)"
    finding = FINDINGS.get(source.scale, {}).get(exhibit.name) if source == Source(source.scale) else None
    return f"{shown}\n\n**At {at}:** {finding}" if finding else shown


def gallery(exhibits: Iterable[Exhibit], source: Source, at_paper_scale: Collection[str] = ()) -> str:
    """The version at `paper` scale leads, for the exhibits that have one in the subfolder."""
    parts, full = [f"{_MARK}\n{_INTRODUCTION}".rstrip()], Source("paper")
    for each in exhibits:
        parts += [f"## {each.label}: {each.title}", f"{each.look_for} `cltoolkit figures {each.name}`"]
        if each.name in at_paper_scale:
            parts.append(_shown(each, full, f"{PAPER_SCALE}/"))
        parts.append(_shown(each, source))
        if at_paper_scale and each.name not in at_paper_scale and each is not scoreboard:
            parts.append(f"It has no runs at `paper` scale. To make them: `{full.command(each.name)}`")
    return "\n\n".join(parts) + "\n"


def write_gallery(
    exhibits: Iterable[Exhibit], source: Source, folder: Path, at_paper_scale: Collection[str] = ()
) -> bool:
    """As the folder's README, unless it has one that is not ours. Returns whether it was written."""
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
        return False
    _save(layer_diagram(), "api_method", folder)
    _save(paradigm_diagram(), "sd_method", folder)
    write_atomically(path, gallery(exhibits, source, at_paper_scale).encode())
    return True
