"""Every file in notebooks/ is tested here. docs/architecture.md gives the conventions that these tests rely on."""

import re
import runpy
import symtable
from collections import Counter
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell
from simulated_gpu import in_child_processes

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RUNNER = runpy.run_path(str(ROOT / "scripts" / "run_notebooks.py"))
CHECK_CALL = re.compile(r"(\w+\.)?check_\w+\(.*\)")
SOLUTION = re.compile(r"<summary>(?:<b>)?Solution.*?```python\n(.*?)```", re.DOTALL)
LOCAL_PATH = re.compile(r"(?<![\w.])/(home|Users|tmp|root|work)/|site-packages|[A-Z]:\\Users")

each_notebook = pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


def exercises(notebook):
    """The index, the check's call and the printed solution of each exercise."""
    cells = notebook.cells
    calls = {
        index: cell.source.splitlines()[-1]
        for index, cell in enumerate(cells)
        if cell.cell_type == "code" and cell.source and CHECK_CALL.fullmatch(cell.source.splitlines()[-1])
    }
    for index, call in calls.items():
        folded = cells[index + 1].source
        assert "Hint" in folded and SOLUTION.search(folded), f"the cell after {call} needs a hint and a solution"
        yield index, call, SOLUTION.search(folded)[1]


def run_on_the_simulated_gpu(notebook):
    variables = {"CLTOOLKIT_SHORTENED": "1", "CLTOOLKIT_SCALE": "quick", "CLTOOLKIT_DEVICE": "cuda"}
    with in_child_processes():
        # Cells call torch.linalg.svd themselves, and some print its rounding error, which only MKL_CBWR makes repeat.
        RUNNER["execute"](notebook, **variables, MKL_CBWR="AUTO")


def test_an_interrupt_says_what_running_the_cell_again_will_do(capsys):
    shell = InteractiveShell.instance()
    try:
        shell.run_cell("from cltoolkit import course\ndef stop(*_): raise KeyboardInterrupt")
        for _ in range(2):
            shell.run_cell("lesson = course.start(device='cpu')")
        for cell in ("stop()", "lesson.run('finetune', epochs=1, progress=stop)"):
            capsys.readouterr()
            shell.run_cell(cell)
            assert capsys.readouterr().out.count("afresh.\n") == 1
        for cell, asks in (("steps = []\nstop()", 0), ("len(steps)", 1), ("1", 0), ("steps = [1]", 0), ("steps[0]", 0)):
            shell.run_cell(cell)
            assert capsys.readouterr().out.count("makes steps was stopped") == asks
    finally:
        InteractiveShell.clear_instance()


def test_a_planted_device_fault_stops_a_notebook():
    notebook = nbformat.read(ROOT / "notebooks" / "00_forgetting.ipynb", as_version=4)
    top = next(cell for cell in notebook.cells if cell.cell_type == "code")
    notebook.cells = [top, new_code_cell("lesson.prepare('finetune').network.heads[0].weight.detach().numpy()")]
    with pytest.raises(CellExecutionError, match="can't convert cuda:0 device type tensor to numpy"):
        run_on_the_simulated_gpu(notebook)


@each_notebook
def test_it_runs_on_a_gpu_and_again_from_the_bottom_up_and_its_explorers_and_exercises_work(path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    again = [(cell, new_code_cell(cell.source)) for cell in reversed(code)]
    for index, call, solution in reversed(list(exercises(notebook))):
        notebook.cells.insert(index + 1, new_code_cell(f"_probes.try_exercise(globals(), {call!r}, {solution!r})"))
    notebook.cells.insert(0, new_code_cell("import kernel_probes as _probes"))
    notebook.cells.insert(0, new_code_cell(f"__import__('sys').path.append({str(HERE)!r})"))
    notebook.cells += [
        new_code_cell(f"_probes.try_wrong_answers({str(HERE / 'wrong_answers' / f'{path.stem}.py')!r})"),
        new_code_cell("_probes.work_explorers()"),
        *(second for _, second in again),
    ]
    run_on_the_simulated_gpu(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    steady = [(first, second) for first, second in again if "timing" not in first.metadata.get("tags", ())]
    assert not [first.source for first, second in steady if shown(first) != shown(second)], "these cells changed"


def shown(cell):
    """A cell's text and pictures."""
    data = [output.get("data", {}) for output in cell.outputs]
    text = "".join(output.get("text", "") for output in cell.outputs)
    return text, [(each.get("text/plain"), each.get("image/png")) for each in data if each.get("text/plain")]


def bound_and_inherited(source):
    """The global names that a cell binds, and those that it takes from other cells."""
    top = symtable.symtable(source, "cell", "exec")
    scopes, read = [top], set()
    for scope in scopes:
        scopes += scope.get_children()
        read |= {each.get_name() for each in scope.get_symbols() if each.is_referenced() and each.is_global()}
    bound = {each.get_name() for each in top.get_symbols() if each.is_assigned() or each.is_imported()}
    return bound, read - bound


@each_notebook
def test_a_name_that_passes_between_cells_has_one_meaning(path):
    """Otherwise running an earlier cell again would change what a later one computes."""
    cells = [bound_and_inherited(cell.source) for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    bindings = Counter(name for bound, _ in cells for name in bound)
    assert not {name for _, inherited in cells for name in inherited if bindings[name] > 1}


@each_notebook
def test_it_has_the_parts_of_a_lesson(path):
    notebook = nbformat.read(path, as_version=4)
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    assert prose[0].startswith(f"# {path.stem[:2]}")
    assert all(f"**{part}" in prose[0] for part in ("Goals", "Time", "Equations"))
    device = "cpu" if path.stem[:2] in ("01", "02", "10") else "auto"  # these would only take room on a shared GPU
    assert f'course.start(scale="quick", device="{device}")' in code[0]
    assert any("**Guess first" in text for text in prose)
    assert len(list(exercises(notebook))) >= 2
    assert "## What to remember" in prose[-1]
    assert max(len(source.splitlines()) for source in code) <= 25


@each_notebook
def test_it_is_committed_ready_to_read(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    texts = [output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1)), "run scripts/run_notebooks.py"
    assert not any(output.output_type == "error" or output.get("name") == "stderr" for output in outputs)
    assert any(text.endswith("(interactive)") for text in texts), "no explorer's still"
    assert not any("shortened for testing" in text for text in texts)
    assert not any(RUNNER["WIDGET"] in output.get("data", {}) for output in outputs)
    assert notebook.metadata == RUNNER["METADATA"]
    assert not LOCAL_PATH.search("\n".join([*texts, *(cell.source for cell in notebook.cells)]))
    assert path.stat().st_size < 1_500_000
