"""Progress, as a line of text. A widget would leave an error in a notebook that is saved and opened again."""

import io
import sys
from typing import Any


def progress_bar(shown: bool, **options: Any) -> Any:
    """A line in a notebook or a terminal, which is gone at the end, and nothing in a log file."""
    from tqdm import tqdm

    if shown and "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        return tqdm(file=_NotebookLine(), leave=False, ncols=100, ascii=False, mininterval=0.3, **options)
    return tqdm(disable=not (shown and sys.stderr.isatty()), leave=False, **options)


def progress(title: str, items: Any = None, **options: Any) -> Any:
    """The same for reading and downloading. It appears only after two seconds."""
    return progress_bar(True, iterable=items, desc=title, delay=2, **options)


class _NotebookLine(io.StringIO):
    """One output, which each write replaces. A bar that is never drawn leaves none."""

    output: Any = None

    def write(self, text: str) -> int:
        from IPython.display import display

        if self.output:
            self.output.update({"text/plain": text.strip()}, raw=True)
        elif text.strip():
            self.output = display({"text/plain": text.strip()}, raw=True, display_id=True)
        return len(text)
