"""The numbers that the two papers print, as they print them. They stand in published.csv and nowhere else."""

import csv
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Published:
    """One method on one benchmark, in one table."""

    benchmark: str
    label: str  # the method's name, and then any settings as NAME=VALUE
    printed: dict[str, str]  # by measure: "81.4±0.4". Memory and added parameters are in millions.

    @property
    def method(self) -> str:
        return self.label.split()[0]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: json.loads(value) for name, value in (word.split("=") for word in self.label.split()[1:])}

    def value(self, measure: str) -> float:
        return float(self.printed[measure].partition("±")[0])


@cache
def published_table(paper: str, table: int | str) -> tuple[Published, ...]:
    """The rows of a table of the paper "api" or "sd"."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row.pop("paper"), row.pop("table")) == (paper, str(table))]
    return tuple(Published(row.pop("benchmark"), row.pop("method"), row) for row in rows)


def published(paper: str, table: int | str, label: str, measure: str, benchmark: str = "split-cifar100") -> float:
    (row,) = (row for row in published_table(paper, table) if (row.benchmark, row.label) == (benchmark, label))
    return row.value(measure)
