"""What runs inside a submission's kernel. The checks get names of their own, and only the answers cross over."""

from types import ModuleType
from typing import Any

from IPython import get_ipython
from IPython.utils.capture import capture_output

shell = get_ipython()
teachers: dict[str, Any] = {"__name__": "__main__"}
definitions: dict[str, Any] = {}  # the last function, class or module that each of the student's names held


def _is_definition(value: object) -> bool:
    return isinstance(value, ModuleType | type) or (callable(value) and hasattr(value, "__qualname__"))


def _note_definitions(_: object) -> None:
    definitions.update({name: value for name, value in shell.user_ns.items() if _is_definition(value)})


def check(given: list[str], answers: list[str], source: str) -> None:
    """A scratch cell may have used the name `step` or `np` for a number, so such names get their definitions back."""
    shell.user_ns.update(definitions)
    with capture_output():  # the student has seen what these print
        for code in given:
            _run(code)
    teachers.update({name: shell.user_ns[name] for name in answers if name in shell.user_ns})
    _run(source)


def _run(code: str) -> None:
    exec(compile(shell.transform_cell(code), "<the teacher's cell>", "exec"), teachers)


shell.events.register("post_run_cell", _note_definitions)
