"""`cltoolkit lab`, `cltoolkit doctor`, the wheel, and a notebook on the wrong kernel."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import cltoolkit as cl
from cltoolkit.cli import doctor, lab, main

ROOT = Path(__file__).resolve().parents[2]
NOTEBOOKS = sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))


def test_lab_adds_what_is_missing_and_never_replaces_a_file(tmp_path, capsys):
    folder = tmp_path / "my course"
    assert main(["lab", str(folder), "--copy-only"]) == 0
    assert sorted(path.name for path in folder.glob("*.ipynb")) == NOTEBOOKS
    (folder / NOTEBOOKS[0]).write_text("my work")
    (folder / NOTEBOOKS[1]).unlink()
    capsys.readouterr()
    assert main(["lab", str(folder), "--copy-only"]) == 0
    assert (folder / NOTEBOOKS[0]).read_text() == "my work" and (folder / NOTEBOOKS[1]).exists()
    said = capsys.readouterr().out.splitlines()
    assert len(said) == 2 and said[0].startswith("1 new file") and said[1].startswith(f"Kept your {NOTEBOOKS[0]}")


def test_the_copys_links_between_notebooks_and_docs_lead_somewhere(tmp_path):
    lab.copy_course(tmp_path)
    links = [
        page.parent / link
        for page in tmp_path.rglob("*.*")
        for link in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))[#)]", page.read_text(encoding="utf-8"))
        if not (page.suffix == ".md" and link.startswith("../figures/"))  # `cltoolkit figures` makes those
    ]
    assert links and not [link for link in links if not link.exists()]


def test_lab_starts_jupyterlab_in_the_folder_with_the_remaining_options(tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen

    def pretend(command, cwd):
        started.extend([command, cwd])
        return popen([sys.executable, "-c", "raise SystemExit(7)"])

    monkeypatch.setattr(lab.subprocess, "Popen", pretend)
    assert main(["lab", str(tmp_path), "--no-browser", "--port=8890"]) == 7
    assert started[0][:4] == [sys.executable, "-P", "-m", "jupyterlab"]
    assert started[0][-2:] == ["--no-browser", "--port=8890"]
    assert started[1] == tmp_path


def test_lab_refuses_a_file_as_its_folder(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert main(["lab", str(tmp_path / "file")]) == 2 and "a file is in the way" in capsys.readouterr().err


def test_the_doctor_finds_this_installation_well(monkeypatch, tmp_path, capsys):
    (tmp_path / "train_32x32.mat").touch()
    (tmp_path / "test_32x32.mat").touch()
    monkeypatch.setenv("CLTOOLKIT_DATA", str(tmp_path))
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert all(words in said for words in (cl.__version__, "Device", f"SVHN: {tmp_path}", "Widgets can show", "ACC"))


def test_the_doctor_gives_each_problem_its_fix_and_goes_on(monkeypatch, tmp_path):
    versions, real = {"cltoolkit": "0.2", "jupyterlab_widgets": "1.1.0", "ipywidgets": "8.1.0"}, doctor._version
    monkeypatch.setattr(doctor, "_version", lambda name: versions.get(name) or real(name))
    monkeypatch.setenv("CLTOOLKIT_DATA", str(tmp_path / "nowhere"))
    problems = [finding for finding in doctor.examine("cuda:99") if finding.state == "problem"]
    expected = ("unrelated package", "no device", "not a folder", "Widgets cannot show", "trial run")
    assert all(words in each.text and each.fix for words, each in zip(expected, problems, strict=True))


@pytest.mark.parametrize("stranger", [False, True])
def test_a_notebook_on_the_wrong_kernel_says_so(tmp_path, stranger):
    if stranger:
        (tmp_path / "cltoolkit.py").write_text("class Wordlist: ...")
    for name in NOTEBOOKS:
        cells = json.loads((ROOT / "notebooks" / name).read_bytes())["cells"]
        top = "".join(next(cell["source"] for cell in cells if cell["cell_type"] == "code"))
        ran = subprocess.run([sys.executable, "-S", "-c", top], cwd=tmp_path, capture_output=True, text=True)
        assert "This kernel lacks the course, or has the unrelated" in ran.stderr.splitlines()[-1]


def test_the_wheel_has_everything_and_works_outside_the_checkout(tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    for name in ("cltoolkit", "notebooks", "docs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    wanted = {path.relative_to(source).as_posix() for path in source.glob("*/**/*") if path.is_file()}
    wanted = {name for name in wanted if not name.startswith("notebooks/assignments/")}  # they hold the solutions
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(site)
    assert shipped == {name if name.startswith("cltoolkit/") else f"cltoolkit/{name}" for name in wanted}

    home.mkdir()
    script = f"""
from cltoolkit import cli
assert cli.__file__.startswith({str(site)!r})
assert cli.main(["lab", "--copy-only"]) == cli.main(["figures", "api_fig10", "sd_table2"]) == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=home, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert sorted(path.name for path in home.glob("cltoolkit-course/*.ipynb")) == NOTEBOOKS
    assert (home / "figures" / "sd_table2.md").read_bytes() == (ROOT / "figures" / "sd_table2.md").read_bytes()
