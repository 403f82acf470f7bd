"""What a guard does to each tensor, as a table for a terminal or a notebook."""

import html
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from cltoolkit.checks import counted
from cltoolkit.guard.held import MAX_GROUPS, Held
from cltoolkit.guard.inventory import Item

_SHORT = 30  # tensors; above this, those that are not projected are grouped


@dataclass(frozen=True)
class Row:
    name: str
    treatment: str  # "projected", "frozen" or "excluded"; "free" before the first `remember`, or if admitted
    note: str = ""
    rank: int | None = None  # protected dimensions,
    dim: int | None = None  # out of these
    stored: int | None = None  # basis vectors held
    bytes: int | None = None  # that the memory takes
    leak: float | None = None  # the share of the last update that reached the protected space
    grr: float | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """`report["conv1.weight"]` is a `Row`, and iterating gives one for each parameter and buffer."""

    rows: tuple[Row, ...]
    tasks: int

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, name: str) -> Row:
        return {row.name: row for row in self.rows}[name]

    def __repr__(self) -> str:
        return self.table()

    @property
    def projected(self) -> list[Row]:
        return [row for row in self.rows if row.treatment == "projected"]

    @property
    def agrr(self) -> float | None:
        """The mean GRR over the projected layers, if the report was given batches."""
        ratios = [row.grr for row in self.rows if row.grr is not None]
        return fmean(ratios) if ratios else None

    @property
    def bytes(self) -> int:
        return sum(row.bytes or 0 for row in self.rows)

    def table(self, full: bool = False) -> str:
        """As text. With `full`, a large model too gets a line for every tensor."""
        cells = self._cells(full)
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.ljust if _is_text(title) else str.rjust for title in cells[0]]
        lines = ["  ".join(pad(c, w) for pad, c, w in zip(pads, line, widths, strict=True)).rstrip() for line in cells]
        more = ["report.table(full=True) lists every tensor."] if len(cells) <= len(self.rows) else []
        return "\n".join([self._summary(), *lines, *more])

    def _repr_html_(self) -> str:
        short, full = _html_table(self._cells(False)), _html_table(self._cells(True))
        more = f"<details><summary>All {len(self.rows)} tensors</summary>{full}</details>" if short != full else ""
        # The classes keep Jupyter from reading a name with dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._summary()}</p>{short}{more}</div>'

    def _summary(self) -> str:
        if not self.tasks:
            return "Nothing is protected until the first remember()."
        counts = Counter(row.treatment for row in self.rows)
        treated = ", ".join(f"{counts[treatment]} {treatment}" for treatment in ("projected", "frozen", "excluded"))
        treated += f", {counts['free']} free" if counts["free"] else ""
        agrr = "" if self.agrr is None else f" AGRR {self.agrr:.2f}."
        return f"{counted(self.tasks, 'task')} remembered in {_size(self.bytes)}: {treated}.{agrr}"

    def _cells(self, full: bool) -> list[list[str]]:
        lines = [["tensor", "treatment", "rank", "memory", "leak", "GRR", "note"]]
        for row in self.rows if full or len(self.rows) <= _SHORT else self._grouped():
            rank = "" if row.rank is None else f"{row.rank} of {row.dim}"
            memory = "" if row.bytes is None else _size(row.bytes)
            leak = "" if row.leak is None else f"{row.leak:.0e}" if row.leak else "0"
            lines.append([row.name, row.treatment, rank, memory, leak, "" if row.grr is None else f"{row.grr:.2f}"])
            lines[-1].append(row.note)
        used = [index for index, column in enumerate(zip(*lines, strict=True)) if any(column[1:])]
        return [[line[index] for index in used] for line in lines]

    def _grouped(self) -> list[Row]:
        groups: dict[tuple[str, str, float | None], list[str]] = {}
        for row in self.rows:
            if row.treatment != "projected":
                groups.setdefault((row.treatment, row.note, row.leak), []).append(row.name)
        return self.projected + [
            Row(first + (f" and {len(others)} more" if others else ""), treatment, note, leak=leak)
            for (treatment, note, leak), (first, *others) in groups.items()
        ]


def row_for(name: str, item: Item, held: Held, with_leak: bool, grr: float | None) -> Row:
    """The row of a tensor that is protected."""
    leak = held.leak(item.tensor) if with_leak else None
    if not held.memory:
        return Row(name, "frozen", held.reason, leak=leak)
    rank, dim, stored, scalars = map(held.memory.total, ("rank", "dim", "stored", "scalars"))
    return Row(name, "projected", _note(item, rank == dim), rank, dim, stored, 8 * scalars, leak, grr)


def _note(item: Item, full: bool) -> str:
    notes = [f"also {name}" for name in list(item.owners)[1:]]
    if item.groups > 1:
        notes.append(f"{item.groups} groups" + (" in one memory" if item.groups > MAX_GROUPS else ""))
    return ", ".join(notes + (["full: cannot learn"] if full else []))


def _is_text(title: str) -> bool:
    return title in ("tensor", "treatment", "note")


def _html_table(cells: list[list[str]]) -> str:
    sides = ["left" if _is_text(title) else "right" for title in cells[0]]

    def line(texts: list[str], tag: str) -> str:
        pairs = zip(sides, map(html.escape, texts), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs) + "</tr>"

    body = "".join(line(texts, "td") for texts in cells[1:])
    return f"<table><thead>{line(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
