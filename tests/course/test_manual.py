"""The README and the docs: their examples run, and their links lead somewhere."""

import inspect
import json
import operator
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cltoolkit as cl
from cltoolkit import cli
from cltoolkit.settings import settings_of

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FRAGMENTS = "## Writing a lesson"  # the examples below this heading are outlines of a lesson's parts


def blocks(page, language):
    text = page.read_text(encoding="utf-8").partition(FRAGMENTS)[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def runs_here(page, block):
    """Not if it needs a missing extra. Those of protect.md run in test_protect_pretrained.py: the imports are slow."""
    extras = re.findall(r"^(?:from|import) (accelerate|lightning|peft|timm|transformers)\b", block, re.MULTILINE)
    return not extras or (page.name != "protect.md" and all(map(find_spec, extras)))


def the_readers_own_things():
    """What the examples take for granted: a model, a loop, and some images."""
    model = nn.Sequential()
    for name, part in {"flat": nn.Flatten(), "body": nn.Linear(64, 16), "head": nn.Linear(16, 10)}.items():
        model.add_module(name, part)
    images, labels = np.random.default_rng(0).integers(0, 256, (100, 8, 8), dtype=np.uint8), np.arange(100) % 10
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(f"animals/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"animals/{label}/{number}.png")
    loader, pairs = [(torch.tensor(images) / 255, torch.tensor(labels))], list(zip(images, labels, strict=True))

    def train(model, optimizer, loader):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    features = images.reshape(100, -1)
    arrays = [
        [(features[part][labels[part] % 2 == t], labels[part][labels[part] % 2 == t]) for part in np.s_[:60, 60:]]
        for t in (0, 1)
    ]
    return {
        "arrays": arrays,
        **{"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1), "train": train, "torch": torch},
        **{"loader": loader, "tasks": [loader, loader], "old_batches": loader, "new_batches": loader},
        **{"images": images, "labels": labels, "train_set": pairs, "test_set": pairs, "__name__": "example"},
    }


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = the_readers_own_things()
    for block in blocks(page, "python"):
        if runs_here(page, block):
            exec(block, namespace)
    assert capsys.readouterr().out


def test_the_commands_are_ones_that_the_program_accepts():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cltoolkit ")]
    assert len(commands) > 10
    for words in commands:
        _, unknown = cli.parser().parse_known_args(words)
        assert not unknown or words[0] == "lab", words


def test_every_link_leads_to_a_file_and_a_heading():
    texts = {page: page.read_text(encoding="utf-8") for page in [*PAGES, ROOT / "figures" / "README.md"]}
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = json.loads(path.read_bytes())["cells"]
        texts[path] = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    for page, text in texts.items():
        for file, anchor in re.findall(r"\]\(([\w./-]*\.\w+)?(?:#([\w-]+))?\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", texts.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, file, anchor)


def test_every_method_setting_and_public_name_is_documented():
    methods, reference = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("methods.md", "reference.md"))
    names = {*cl.METHODS, *(name for method in cl.METHODS.values() for name in settings_of(method))}
    assert not [name for name in names if f"`{name}`" not in methods]
    assert not [name for name in cl.__all__ if f"`cl.{name}" not in reference and name != "__version__"]


def test_the_signatures_in_the_reference_are_the_functions_own():
    (block,) = blocks(ROOT / "docs" / "reference.md", "text")
    for name, arguments in re.findall(r"^cl\.([\w.]+)\((.*)\)$", block, re.MULTILINE):
        signature = inspect.signature(operator.attrgetter(name)(cl))
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        assert f"({arguments})" == str(inspect.Signature(bare)).replace("'", '"'), name
    assert block.count("cl.") == len(block.splitlines()) > 8
