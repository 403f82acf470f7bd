"""After an interrupt, a cell's names hold half of its work. A later cell that reads them says so."""

import ast
from typing import Any


class Interrupts:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.before: dict[str, Any] = {}
        self.unfinished: dict[str, Any] = {}  # what a stopped cell left under each name

    @classmethod
    def watch(cls, shell: Any) -> None:
        """Once for each kernel, however often the top cell is run."""
        if not any(isinstance(getattr(each, "__self__", None), cls) for each in shell.events.callbacks["pre_run_cell"]):
            watcher = cls(shell)
            shell.events.register("pre_run_cell", watcher.before_a_cell)
            shell.events.register("post_run_cell", watcher.after_a_cell)

    def before_a_cell(self, cell: Any) -> None:
        self.before = dict(self.shell.user_ns)
        self.unfinished = {name: value for name, value in self.unfinished.items() if self.before.get(name) is value}
        if self.unfinished and (names := sorted(self._inherited(cell.raw_cell) & self.unfinished.keys())):
            print(
                f"The cell that makes {', '.join(names)} was stopped before its end. Run it again, and then this one."
            )

    def after_a_cell(self, outcome: Any) -> None:
        before, self.before = self.before, {}
        if isinstance(error := outcome.error_in_exec, KeyboardInterrupt):
            changed = {name: value for name, value in self.shell.user_ns.items() if before.get(name) is not value}
            self.unfinished |= {name: value for name, value in changed.items() if not _is_code(value)}
            if not hasattr(error, "__notes__"):  # `cl.run` adds its own, since it may have a checkpoint to go on from
                print("Stopped. Run this cell again, and it starts afresh.")

    def _inherited(self, source: str) -> set[str]:
        """The names that a cell reads, and does not set itself."""
        try:
            names = [
                each for each in ast.walk(ast.parse(self.shell.transform_cell(source))) if isinstance(each, ast.Name)
            ]
        except SyntaxError:
            return set()
        return {each.id for each in names} - {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _is_code(value: object) -> bool:
    """A module, a function or a class is whole as soon as it has its name."""
    return hasattr(value, "__name__")
