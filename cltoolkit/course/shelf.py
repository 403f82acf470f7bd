"""A student's runs, as files beside the notebook, so that they outlive the kernel."""

import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cltoolkit.storage import check_header, header, write_or_rescue

FOLDER = Path("my-runs")  # relative, so that it moves with the notebook's folder
FORMAT_VERSION = 1


class Shelf:
    """One explorer's folder. A file holds one run: the controls' values, and what came of them."""

    def __init__(self, name: str) -> None:
        self.folder = FOLDER / name

    def paths(self) -> Iterator[Path]:
        """The oldest first."""
        return iter(sorted(self.folder.glob("run-*.json")))

    def read(self, path: Path) -> tuple[dict[str, Any], Any]:
        content = json.loads(path.read_bytes())
        check_header(content, "explorer-run", FORMAT_VERSION, path)
        return content["controls"], content["outcome"]

    def add(self, controls: dict[str, Any], outcome: Any) -> None:
        content = {**header("explorer-run", FORMAT_VERSION), "controls": controls, "outcome": outcome}
        write_or_rescue(self.folder / f"run-{time.time_ns()}.json", json.dumps(content, default=repr).encode())

    def set_aside(self) -> Path | None:
        """Empty the shelf, and return where its files went. A stray click must not lose an evening's runs."""
        if not self.folder.exists():
            return None
        places = (self.folder.with_name(f"{self.folder.name}-cleared-{number}") for number in itertools.count(1))
        return self.folder.rename(next(place for place in places if not place.exists()))
