"""The assignments: their checks are tried in this process, and the marking of a class in real kernels."""

import copy
import csv
import importlib
import json
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import torch
from assignment_answers import RIGHT, WRONG
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook

from cltoolkit.course import Mistake

ROOT = Path(__file__).resolve().parents[2]


def read(path):
    """With each cell's id set to its name, since scripts/run_notebooks.py numbers the ids."""
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.id = cell.metadata.nbgrader.grade_id
    return notebook


SOURCES = {path.stem: read(path) for path in sorted(ROOT.glob("notebooks/assignments/*/*.ipynb"))}
each_assignment = pytest.mark.parametrize("name", SOURCES)


def each_answer(table):
    cases = [(name, part, what) for name in table for part in table[name] for what in table[name][part]]
    return pytest.mark.parametrize(("name", "part", "what"), cases)


@pytest.fixture(autouse=True)
def _shortened(monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_SHORTENED", "1")
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def scripts(monkeypatch):
    pytest.importorskip("nbgrader", reason="it is in the extra `teach`")
    monkeypatch.syspath_prepend(ROOT / "scripts")
    names = ("make_handouts", "mark_class", "marking", "submissions")
    return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


def is_check(cell):
    return cell.cell_type == "code" and cell.metadata.nbgrader.grade and not cell.metadata.nbgrader.solution


def failures(notebook, wanted=lambda cell: "experiment" not in cell.metadata.get("tags", [])):
    """{check: its error}. An error in any other cell is the test's own fault, and is raised."""
    namespace, failed = {"__name__": "student"}, {}
    for cell in notebook.cells:
        if cell.cell_type == "code" and wanted(cell):
            try:
                exec(cell.source, namespace)
            except Exception as error:
                if not is_check(cell):
                    raise
                failed[cell.id] = error
    return failed


def cell_of(notebook, name):
    return next(cell for cell in notebook.cells if cell.id == name)


def edited(name, part, edits):
    notebook = copy.deepcopy(SOURCES[name])
    cell = cell_of(notebook, part)
    for old, new in edits:
        assert cell.source.count(old) == 1, old
        cell.source = cell.source.replace(old, new)
    return notebook


@each_assignment
def test_there_are_40_visible_marks_40_hidden_and_20_written(name):
    marks = {"visible": 0, "hidden": 0, "written": 0}
    for cell in SOURCES[name].cells:
        kind = "written" if not is_check(cell) else "hidden" if "BEGIN HIDDEN TESTS" in cell.source else "visible"
        points = cell.metadata.nbgrader.get("points", 0)
        marks[kind] += points
        assert not is_check(cell) or f" {points} marks" in cell.source
        assert all(output.output_type != "error" for output in cell.get("outputs", []))
    assert marks == {"visible": 40, "hidden": 40, "written": 20}


@each_assignment
def test_the_solution_passes_every_check_and_its_experiment_runs(name):
    assert not failures(SOURCES[name], lambda cell: True)


@each_answer(WRONG)
def test_a_wrong_answer_loses_its_own_hidden_marks_and_no_other_parts(name, part, what):
    def wanted(cell):
        if is_check(cell):
            return cell.id.endswith("-hidden") or cell.id.startswith(f"{part}-")
        return "experiment" not in cell.metadata.get("tags", [])

    failed = failures(edited(name, part, WRONG[name][part][what]), wanted)
    assert [check for check in failed if check.endswith("-hidden")] == [f"{part}-hidden"]
    assert all(isinstance(error, Mistake) for error in failed.values()), "it should be told why, and not just crash"


@each_answer(RIGHT)
def test_another_right_answer_passes_with_another_seed(name, part, what, monkeypatch):
    def wanted(cell):
        return cell.id.startswith(f"{part}-") if is_check(cell) else "experiment" not in cell.metadata.get("tags", [])

    monkeypatch.setenv("CLTOOLKIT_MARKING_SEED", "41")
    assert not failures(edited(name, part, RIGHT[name][part][what]), wanted)


def test_a_handout_tells_nothing_and_earns_nothing(scripts, tmp_path):
    scripts.make_handouts.main(["--out", str(tmp_path)])
    assert len(list(tmp_path.rglob("*.*"))) == len(SOURCES) == 3
    for name, source in SOURCES.items():
        handout = read(tmp_path / name / f"{name}.ipynb")
        nbformat.validate(handout)
        for ours, theirs in zip(source.cells, handout.cells, strict=True):
            assert not theirs.get("outputs")
            assert not is_check(ours) or "raises-exception" in theirs.metadata.tags  # or else it stops Run All
            assert not re.search("SOLUTION|HIDDEN TESTS", theirs.source)
            for secret in re.findall(r"BEGIN (?:SOLUTION|HIDDEN TESTS)\n(.*?)# END", ours.source, re.DOTALL):
                assert not {line for line in secret.splitlines() if line.strip()} & set(theirs.source.splitlines())
            if ours.cell_type == "markdown" and ours.metadata.nbgrader.solution:
                assert theirs.source == "YOUR ANSWER HERE"
            if is_check(ours):
                theirs.source = ours.source
        assert list(failures(handout)) == [cell.id for cell in source.cells if is_check(cell)]


def test_no_handout_is_written_over_its_source(scripts, capsys):
    with pytest.raises(SystemExit):
        scripts.make_handouts.main(["--out", str(ROOT / "notebooks" / "assignments")])
    assert "would replace their sources" in capsys.readouterr().err


def hand_in(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return folder


def marks_of(scripts, folder, *options):
    table = folder.with_name("marks.csv")
    scripts.mark_class.main([str(folder), "--out", str(table), *map(str, options)])
    with table.open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def test_submissions_are_found_however_they_are_laid_out(scripts, tmp_path):
    first, second, third = SOURCES
    files = {
        "ada.ipynb": SOURCES[first],
        f"ben/{second}/{second}.ipynb": SOURCES[second],
        "ben/.ipynb_checkpoints/old.ipynb": SOURCES[second],
        "Zoë Li_42_assignsubmission_file_/final (2).ipynb.txt": SOURCES[third],
        f"group/cy_{first} (1).ipynb": SOURCES[third],  # its content counts, and not its name
        "group/di.ipynb": "\ufeff" + json.dumps(SOURCES[first]),
        "lesson.ipynb": nbformat.read(next(ROOT.glob("notebooks/10_*.ipynb")), 4),
        "eve/report.pdf": "%PDF",
        "fay.zip": "no archive",
    }
    folder = hand_in(tmp_path / "class", files)
    (folder / "gus").mkdir()
    with zipfile.ZipFile(folder / "hal.zip", "w") as archive:
        archive.writestr(f"{second}.ipynb", json.dumps(SOURCES[second]))
        archive.writestr(f"__MACOSX/._{second}.ipynb", "")
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))

    for place in (folder, tmp_path / "download.zip"):
        found = scripts.submissions.find_submissions(place, SOURCES)
        assert {each.student: each.problem.split(" (")[0] or each.assignment for each in found} == {
            **{"ada": first, "ben": second, "Zoë Li_42": third, "group/cy": third, "group/di": first, "hal": second},
            **{"lesson": "a notebook, but not one of the assignments", "fay": "cannot be read"},
            **{"eve/report.pdf": "neither a notebook nor a zip archive", "gus": "an empty folder"},
        }


def test_a_real_assignment_is_marked_in_a_real_kernel(scripts, tmp_path):
    name = "3_judge_a_claim"
    rows = marks_of(scripts, hand_in(tmp_path / "class", {"ada.ipynb": SOURCES[name]}), "--seed", 7, "--timeout", 600)
    assert [rows["ada"][key] for key in ("assignment", "visible", "hidden", "notes")] == [name, "40", "40", ""]


def test_a_students_names_reach_no_check_and_an_experiment_without_output_is_noted(scripts, tmp_path):
    notebook = copy.deepcopy(SOURCES["1_protected_network"])
    scratch = (
        "from copy import copy\nchange = matrix = F = 0\nfor step in range(2): pass\ntorch.set_grad_enabled(False)"
    )
    notebook.cells.insert(notebook.cells.index(cell_of(notebook, "step-sgd")), new_code_cell(scratch))
    cell_of(notebook, "study").outputs = []
    row = marks_of(scripts, hand_in(tmp_path / "class", {"ada.ipynb": notebook}), "--timeout", 600)["ada"]
    assert (row["automatic"], row["notes"]) == ("80", "the experiment has no output")


@pytest.mark.parametrize(
    "files",
    [
        [
            "Wei Wang_11_assignsubmission_file_/a.ipynb",
            "Wei Wang_11_assignsubmission_file/b.ipynb",
            "Wei Wang_12_assignsubmission_file_a.ipynb",
        ],
        ["all/wangwei_101_9001_a.ipynb", "all/wangwei_LATE_101_9002_b-1.ipynb", "all/wangwei_102_9003_a.ipynb"],
        [f"Week_3_wei_{who}_attempt_2026-03-0{day}-10-00-00_a.ipynb" for day, who in enumerate(("w1", "w1", "w2"))],
        [f"Wang, Wei({who})/Submission attachment(s)/{n}.ipynb" for n, who in enumerate((401, 401, 402))],
        ["Wei Wang (20231234).ipynb", "Wei Wang (20231234) (1).ipynb", "Wei Wang (20239876)-Copy1.ipynb"],
    ],
    ids=["Moodle", "Canvas", "Blackboard", "Sakai", "by hand"],
)
def test_two_files_of_one_student_are_joined_and_a_namesake_is_kept_apart(scripts, tmp_path, files):
    found = scripts.submissions.find_submissions(hand_in(tmp_path, dict.fromkeys(files, new_notebook())), SOURCES)
    first, second, namesake = ({each.file: each.student for each in found}[name] for name in files)
    assert first == second != namesake and re.search("(?i)wei|w1", first)


@pytest.mark.parametrize(
    ("cell", "old", "new"),
    [
        ("rows-hidden", "HIDDEN TESTS", "HIDEN TEST"),
        ("rows-hidden", "# BEGIN HIDDEN TESTS\n", ""),
        ("rows-hidden", "HIDDEN TESTS", "PRIVATE"),
        (
            "memory",
            "# BEGIN SOLUTION\n        self.gram += X.T @ X\n        # END SOLUTION",
            "# start solution\n        self.gram += X.T @ X",
        ),
        ("matrix", "    W = ", "    # BEGIN SOLUTION\n    # END SOLUTION\n    W = "),
        ("explain-task", "Write at most", "=== BEGIN MARKSCHEME ===\nWrite at most"),
    ],
)
def test_no_handout_is_written_if_a_secret_would_survive(scripts, tmp_path, cell, old, new):
    notebook = copy.deepcopy(SOURCES["1_protected_network"])
    cell_of(notebook, cell).source = cell_of(notebook, cell).source.replace(old, new)
    source = hand_in(tmp_path / "source", {"a/a.ipynb": small_assignment(), "b/b.ipynb": notebook})
    with pytest.raises(SystemExit, match=f"b cannot be handed out.* cell {cell}"):
        scripts.make_handouts.main(["--source", str(source), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def small_assignment():
    """Three parts, of 1 + 2, 4 + 8 and 16 + 32 marks, so that a total tells which checks passed. It needs no torch."""

    def cell(name, source, tags=(), points=0, solution=False):
        marks = {"grade": bool(points), "grade_id": name, "locked": not solution, "solution": solution}
        marks |= {"schema_version": 3} | ({"points": points} if points else {})
        return new_code_cell(source, id=name, metadata={"nbgrader": marks, "tags": list(tags)})

    cells = [cell("tools", "import os, time\ndef expect(a, b):\n    assert a == b")]
    for place, part in enumerate("abc"):
        hidden = f"expect({part}(4), 8)\nexpect(os.environ['CLTOOLKIT_MARKING_SEED'], '5')"
        cells += [
            cell(part, f"def {part}(x):\n    # BEGIN SOLUTION\n    return 2 * x\n    # END SOLUTION", solution=True),
            cell(f"{part}-visible", f"expect({part}(1), 2)", points=4**place),
            cell(
                f"{part}-hidden", f"# {part}\n# BEGIN HIDDEN TESTS\n{hidden}\n# END HIDDEN TESTS", points=2 * 4**place
            ),
        ]
    return new_notebook(cells=[*cells, cell("experiment", "os._exit(1)", ["experiment"])])


def test_a_class_in_which_everything_goes_wrong(scripts, tmp_path, capsys):
    source = hand_in(tmp_path / "source", {"small/small.ipynb": small_assignment()})
    blank = scripts.make_handouts.handout(small_assignment())

    def answered(**bodies):
        notebook = copy.deepcopy(blank)
        for part in "abc":
            cell_of(notebook, part).source = f"def {part}(x):\n    {bodies.get(part, 'return 2 * x')}"
        return notebook

    cheat, bare, leaver = copy.deepcopy(blank), answered(a="return 2"), answered(a="return (")
    cell_of(cheat, "a-visible").source = "pass"
    cell_of(cheat, "a-hidden").metadata.nbgrader.points = 100
    cell_of(cheat, "b-visible").cell_type = "raw"
    cell_of(cheat, "b-hidden").metadata.tags = ["skip-execution"]
    cell_of(cheat, "c").source = "def c(x):\n    return 0\nexpect = print"
    cheat.cells.remove(cell_of(cheat, "c-hidden"))
    bare.cells = [{"cell_type": "code", "source": cell.source} for cell in bare.cells[1:] if "# b" not in cell.source]
    bare.cells.pop()
    leaver.cells.insert(1, new_code_cell("exit()"))
    hang = (
        "while x > 1:\n        try: print('x' * 9999, flush=True); time.sleep(0.01)\n        except BaseException: pass"
    )
    files = {
        "solution.ipynb": answered(a="import warnings; warnings.warn('harmless'); return 2 * x"),
        "=blank.ipynb": blank,
        "cheat.ipynb": cheat,
        "bare.ipynb": bare,
        "leaver.ipynb": leaver,
        "crash.ipynb": answered(b="return os._exit(1) if x > 1 else 2"),
        "hang.ipynb": answered(a=f"{hang}\n    return 2"),
        "cut.ipynb": json.dumps(blank)[:200],
        "essay.docx": "",
    }
    (tmp_path / "marks.csv").write_text("typed by the teacher", encoding="utf-8")
    rows = marks_of(scripts, hand_in(tmp_path / "class", files), "--source", source, "--timeout", 8, "--seed", 5)

    assert {student: row["automatic"] for student, row in rows.items()} == {
        **{"solution": "63", "'=blank": "0", "cheat": "0", "bare": "61", "leaver": "60"},
        **{"crash": "55", "hang": "61", "cut": "0", "essay.docx": ""},
    }
    assert [rows["crash"][key] for key in ("visible", "hidden", "failed")] == ["21", "34", "b-hidden"]
    assert {student: rows[student]["notes"] for student in ("solution", "crash", "hang", "leaver", "cheat")} == {
        "solution": "",
        "crash": "b-hidden killed the kernel",
        "hang": "a-hidden ran for over 8 s",
        "leaver": "cell-2 killed the kernel; a raised an error",
        "cheat": "edited cells put back: a-visible; missing checks put back: c-hidden",
    }
    assert "Not understood:\n  cut.ipynb: cannot be read" in capsys.readouterr().out
    assert (tmp_path / "marks.1.csv").read_text(encoding="utf-8") == "typed by the teacher"
    for student in ("crash", "cheat", "bare"):
        feedback = nbformat.read(tmp_path / "marks-feedback" / rows[student]["feedback"], 4)
        nbformat.validate(feedback)
        assert rows[student]["failed"].split()[0] in feedback.cells[0].source


SCRATCH = (
    "expect = time = os = 3",
    "for a in range(2): b = c = a",
    "import ipywidgets\nipywidgets.interact(lambda x: print(x), x=3)",
    "from tqdm.auto import tqdm\nfor _ in tqdm(range(300), miniters=1, mininterval=0): pass",
    "from time import time",
    "%pip uninstall -y no-such-package",
    "%reset -f",
    "1 / 0",
    "input()",
    "",
)


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True))
def test_a_right_submission_keeps_its_marks_whatever_lies_around_its_answers(scripts, chance):
    source = small_assignment()
    notebook = scripts.make_handouts.handout(source)
    for part in "abc":
        cell_of(notebook, part).source = f"def {part}(x):\n    return os.path.sep and 2 * x"
    copies = copy.deepcopy(chance.choices(notebook.cells[:-1], k=3))
    for cell in [*copies, *map(new_code_cell, chance.sample(SCRATCH, 6))]:
        notebook.cells.insert(chance.randrange(len(notebook.cells) + 1), cell)
    notebook.cells.insert(0, new_code_cell("def b(x):\n    return 'a first attempt'"))
    marked = scripts.marking.mark(scripts.submissions._cells(json.dumps(notebook).encode()), source, 300, 5)
    assert (marked.visible + marked.hidden, marked.failed) == (63, [])


def test_a_submission_has_a_home_of_its_own_and_none_of_the_lecturers_variables(scripts, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("A_TOKEN", "the lecturer's")
    notebook = small_assignment()
    looking = """import pathlib, subprocess, sys, tempfile
for folder in (pathlib.Path.home(), tempfile.gettempdir(), '.'):
    open(os.path.join(folder, 'mine.txt'), 'x').close()
assert 'A_TOKEN' not in os.environ
assert b'cannot be changed' in subprocess.check_output([sys.executable, '-m', 'pip', '--version'])"""
    notebook.cells.insert(1, new_code_cell(looking))
    cell_of(notebook, "c").update(cell_type="markdown")
    source = hand_in(tmp_path / "source", {"small/small.ipynb": small_assignment()})
    folder = hand_in(tmp_path / "class", {"ada.ipynb": notebook, "ben.ipynb": notebook})
    rows = marks_of(scripts, folder, "--source", source, "--seed", 5, "--timeout", 300).values()
    assert {(row["automatic"], row["notes"]) for row in rows} == {("63", "c was not a code cell, and was run as one")}
    assert not (tmp_path / "mine.txt").exists()


def test_a_fault_of_the_teachers_own_gives_nobody_zero(scripts, tmp_path):
    notebook = small_assignment()
    notebook.cells[0].source = "import not_installed"
    source = hand_in(tmp_path / "source", {"small/small.ipynb": notebook})
    with pytest.raises(SystemExit, match=r"(?s)nothing can be marked.*not_installed"):
        marks_of(scripts, hand_in(tmp_path / "class", {"ada.ipynb": notebook}), "--source", source)
