"""Mark one notebook: run the student's cells, and then the teacher's checks on the answers that they leave."""

import copy
import logging
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from make_handouts import handout, is_check
from marking_room import room
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionComplete, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode, v4
from nbgrader import utils
from submissions import defined_in

MOST_KERNELS = 12  # for one notebook: enough for several parts that each hang in every check
MOST_MESSAGES = 200  # from one cell
SILENT = logging.Logger("marking", logging.CRITICAL)  # what goes wrong is in the notes


@dataclass
class Marked:
    cells: list[NotebookNode]  # the student's notebook, with the teacher's cells and their outputs
    visible: float
    hidden: float
    failed: list[str]
    notes: list[str]


def mark(cells: list[NotebookNode], source: NotebookNode, timeout: int, seed: int) -> Marked:
    ours = [cell for cell in source.cells if _is_run(cell)]
    answers = [name for cell in ours if utils.is_solution(cell) for name in defined_in(cell)]
    given = [cell.source for cell in ours if utils.is_locked(cell) and not is_check(cell)]
    cells, notes = restore(cells, source)
    notes += _wake_answers(cells, answers)
    order = [_name(cell) for cell in source.cells if is_check(cell)]
    checks = sorted(filter(is_check, cells), key=lambda cell: order.index(cell.id))
    end = next((place for place, cell in enumerate(cells) if _tagged(cell, "experiment")), len(cells))
    theirs = [
        cell
        for place, cell in enumerate(cells)
        if _is_run(cell) and not is_check(cell) and (place < end or set(defined_in(cell)) & set(answers))
    ]
    notes += _on_the_experiment(cells, source)
    with room(seed) as (folder, variables):
        notes += _run(Runner(folder, variables, timeout, given, answers), theirs + checks)

    passed = [cell for cell in checks if cell.metadata.get("outcome") == "ok"]
    if len(passed) < len(checks):
        counts = Counter(name for cell in theirs for name in defined_in(cell))
        notes += [f"no cell defines {name}" for name in answers if not counts[name]]
        notes += [f"{name} is defined more than once, and the last counts" for name in answers if counts[name] > 1]
    hidden = sum(cell.metadata.nbgrader.points for cell in passed if "BEGIN HIDDEN TESTS" in cell.source)
    visible = sum(cell.metadata.nbgrader.points for cell in passed) - hidden
    return Marked(cells, visible, hidden, [cell.id for cell in checks if cell not in passed], notes)


def restore(cells: list[NotebookNode], source: NotebookNode) -> tuple[list[NotebookNode], list[str]]:
    """The student's cells, with each locked one as the teacher wrote it, and every check present once."""
    originals = {_name(cell): cell for cell in copy.deepcopy(source.cells) if "nbgrader" in cell.metadata}
    handed_out = {_name(cell): cell.source.strip() for cell in handout(source).cells if "nbgrader" in cell.metadata}
    by_text = {text: name for name, text in handed_out.items() if utils.is_locked(originals[name])}
    restored, seen, edited = [], set(), []
    for number, cell in enumerate(cells, 1):
        name = by_text.get(cell.source.strip(), cell.id)  # by its text, if an editor has dropped the metadata
        cell.id = f"cell-{number}"
        if name not in originals:
            restored.append(cell)
            continue
        original = originals[name]
        original.id, cell.metadata.tags = name, original.metadata.get("tags", [])
        if not utils.is_locked(original) or _tagged(original, "experiment"):
            cell.id = cell.id if name in seen else name
            restored.append(cell)
        else:
            if cell.source.strip() not in (handed_out[name], original.source.strip()):
                edited.append(name)
                restored.append(cell)  # their version may hold an import that they need, so it runs, for no marks
            if name not in seen:
                restored.append(original)
        seen.add(name)
    missing = [name for name, cell in originals.items() if is_check(cell) and name not in seen]
    end = next((place for place, cell in enumerate(restored) if _tagged(cell, "experiment")), len(restored))
    restored[end:end] = [NotebookNode(originals[name], id=name) for name in missing]
    for cell in filter(is_check, restored):
        cell.outputs = []
        cell.metadata.pop("outcome", None)
    changes = (("edited cells put back", edited), ("missing checks put back", missing))
    return restored, [f"{what}: {' '.join(dict.fromkeys(names))}" for what, names in changes if names]


def _wake_answers(cells: list[NotebookNode], answers: list[str]) -> list[str]:
    """One key turns code into Markdown. Such a cell is run, unless a code cell has the same answer."""
    lacking = set(answers) - {name for cell in cells if cell.cell_type == "code" for name in defined_in(cell)}
    asleep = [cell for cell in cells if "nbgrader" not in cell.metadata and lacking & set(defined_in(cell))]
    for cell in asleep:
        cell.update(cell_type="code", source=re.sub(r"(?m)^```.*$", "", cell.source), outputs=[], execution_count=None)
        cell.pop("attachments", None)
    return [f"{cell.id} was not a code cell, and was run as one" for cell in asleep]


def _on_the_experiment(cells: list[NotebookNode], source: NotebookNode) -> list[str]:
    """It is not run again. Its outputs are those from the student's part of it on, or else from the last check on."""
    parts = [cell for cell in source.cells if cell.cell_type == "code" and _tagged(cell, "experiment")]
    own = [_name(cell) for cell in parts if utils.is_solution(cell)]
    last_check = max(place for place, cell in enumerate(cells) if is_check(cell))
    start = next((place for place, cell in enumerate(cells) if cell.id in own), last_check + 1)
    kinds = {output.get("output_type") for cell in cells[start:] for output in cell.get("outputs", ())}
    return ["the experiment has no output"] if own and not kinds - {"error"} else []


def _run(runner: "Runner", steps: list[NotebookNode]) -> list[str]:
    """A cell that hangs or kills the kernel is dropped, and a new kernel goes on without it."""
    notes = []
    for _ in range(MOST_KERNELS):
        if not (stop := runner.run(steps)):
            break
        cell, what = stop
        notes.append(f"{cell.id} {what}")
        cell.metadata.outcome = "stopped"
        cell.outputs = [v4.new_output("error", ename="Stopped", evalue=what, traceback=[f"This cell {what}."])]
        steps = [each for each in steps if each is not cell and not (is_check(each) and "outcome" in each.metadata)]
        if not any(map(is_check, steps)):
            break
    else:
        notes.append(f"gave up after {MOST_KERNELS} kernels")
    raised = [cell.id for cell in steps if cell.metadata.get("outcome") == "error" and not is_check(cell)]
    return notes + [f"{name} raised an error" for name in raised]


@dataclass
class Runner:
    folder: Path
    variables: dict[str, str]
    timeout: int
    given: list[str]  # the teacher's code, which runs first in case a cell of it was deleted, and before each check
    answers: list[str]  # the names that the checks take from the student

    def run(self, steps: list[NotebookNode]) -> tuple[NotebookNode, str] | None:
        """Run them in a new kernel. If one ends it, return that cell and what it did."""
        client = _Client(v4.new_notebook(), kernel_name="python3", log=SILENT, record_timing=False, timeout=None)
        client.shutdown_kernel, client.startup_timeout, client.store_widget_state = "immediate", 300, False
        with client.setup_kernel(cwd=self.folder, env=self.variables, stdout=DEVNULL, stderr=DEVNULL):
            try:
                for code in ['__import__("marking_kernel");', *self.given]:
                    client.run_alone(code)
            except Exception as error:
                raise SystemExit(f"The assignment's own cells fail here, so nothing can be marked: {error}") from None
            client.timeout, client.allow_errors = self.timeout, True
            for cell in steps:
                checking = f'__import__("marking_kernel").check({self.given!r}, {self.answers!r}, {cell.source!r})'
                try:
                    done = client.run_alone(checking if is_check(cell) else cell.source)
                except CellTimeoutError:
                    return cell, f"ran for over {self.timeout} s"
                except DeadKernelError:
                    return cell, "killed the kernel"
                cell.outputs, cell.metadata.outcome = done.outputs, done.metadata.get("outcome", "ok")
        return None


class _Client(NotebookClient):
    """Notes the kernel's own word on each cell. Going by outputs would fail a right answer that gives a warning."""

    def run_alone(self, code: str) -> NotebookNode:
        self.nb.cells, self.messages, self._display_id_map = [v4.new_code_cell(code)], 0, {}
        return self.execute_cell(self.nb.cells[0], 0)

    def handle_comm_msg(self, *_: Any) -> None:
        """Nobody will move a submission's widgets."""

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> NotebookNode | None:
        self.messages += 1
        if self.messages > MOST_MESSAGES:  # an endless loop that prints would fill the memory
            raise CellExecutionComplete
        if msg["msg_type"] == "stream":
            msg["content"]["text"] = msg["content"]["text"][:2000]
        return super().process_message(msg, cell, cell_index)

    def on_cell_executed(self, **event: Any) -> None:
        reply = event["execute_reply"]["content"]
        if any(each.get("source") == "ask_exit" for each in reply.get("payload", [])):
            raise DeadKernelError("exit()")  # or else the next cell would get the blame
        event["cell"].metadata.outcome = reply["status"]


def _name(cell: NotebookNode) -> str:
    return cell.metadata.nbgrader.get("grade_id", "")


def _tagged(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def _is_run(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and not _tagged(cell, "experiment")
