"""Rewrite the tables of recorded runs in the README and the docs, between `<!-- table: NAME -->` and `<!-- end -->`.

python scripts/tabulate_records.py
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import cltoolkit as cl
from cltoolkit.experiments.baseline_presets import CANDIDATES
from cltoolkit.experiments.records import records_of
from cltoolkit.experiments.studies import headline
from cltoolkit.figures.needs import plain
from cltoolkit.figures.published import published_table
from cltoolkit.figures.sources import CIFAR, SUPER, TITLES, Source
from cltoolkit.figures.table import Table, number, spread
from cltoolkit.figures.tables import COLUMNS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "presets.md"]
PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return Table(header, list(rows)).markdown()


def as_published(method: str, benchmark: str = CIFAR) -> str:
    """ACC / BWT from Table 1 of API, or of SD for the methods that SD builds on or that API lacks."""
    for paper in ("sd", "api") if method in ("gpm", "trgp") else ("api", "sd"):
        for row in published_table(paper, 1):
            if (row.benchmark, row.label) == (benchmark, method):
                return f"{number(row.value('acc'))} / {number(row.value('bwt'))} ({paper.upper()})"
    return ""


def scores(methods: Iterable[str]) -> str:
    rows = []
    for method in methods:
        runs = cl.recorded(method, CIFAR)
        ours = spread([run.acc for run in runs]), spread([run.bwt for run in runs], signed=True)
        memory = f"{np.mean([run.memory.mean() for run in runs]) / 1e6:.2f} M" + " †" * bool(
            runs[0].stored_images.any()
        )
        rows.append((f"`{method}`", len(runs), *ours, memory, as_published(method)))
    return table(("Method", "Seeds", "ACC", "BWT", "Memory", "Published ACC / BWT, at full scale"), rows)


def at_paper_scale() -> str:
    runs = [run for benchmark in (SUPER, CIFAR) for job in headline(benchmark) for run in records_of(job)]
    rows = []
    for run in runs:
        ours = run.seed, number(run.acc), number(run.bwt, signed=True)
        rows.append([TITLES[run.benchmark], f"`{run.method}`", *ours, as_published(run.method, run.benchmark)])
    machines = " and ".join(sorted({_machine(run.provenance) for run in runs}))
    hours = [f"{extreme(run.seconds for run in runs) / 3600:.1f}" for extreme in (min, max)]
    header = ("Benchmark", "Method", "Seed", "ACC", "BWT", "Published ACC / BWT")
    return f"{table(header, rows)}\nEach run took {' to '.join(hours)} hours, on {machines}.\n"


def _machine(provenance: Mapping[str, Any]) -> str:
    threads = provenance["threads"]
    return provenance["hardware"] + f" ({threads} thread{'s' * (threads > 1)})" * (provenance["device"] == "cpu")


def sizes() -> str:
    """Every size that the API paper prints for the headline methods."""
    rows = []
    for source, measure in ((9, "mean_memory"), (3, "memory"), (4, "added"), (8, "capacity"), (2, "capacity")):
        column = COLUMNS[measure]
        for row in published_table("api", source):
            if row.label not in ("gpm", "dualgpm", "api") or (row.label, measure) == ("gpm", "capacity"):
                continue
            if runs := Source("paper").runs(plain(row.method, row.benchmark), ""):
                ours = float(np.mean([column.measure(run) for run in runs]))
                method = f"`{row.method}`" + ", derived" * runs.derived
                theirs = f"{row.printed[measure]} (Table {source})"
                ratio = number(ours / row.value(measure), 2)
                rows.append([runs.place, method, column.heading, number(ours, column.digits), theirs, ratio])
    return table(("Benchmark", "Method", "Size", "Ours", "Published, in the API paper", "Ratio"), rows)


def baseline_tuning() -> str:
    def cell(method: str, name: str, benchmark: str) -> str:
        runs = [run for run in cl.study("baseline-settings", benchmark) if run.method == method]
        chosen = cl.Job(method, benchmark).all_settings[name]
        texts = {run.settings[name]: f"{run.settings[name]:g}: {number(run.validation_acc)}" for run in runs}
        return ", ".join(f"**{text}**" if value == chosen else text for value, text in texts.items())

    rows = [
        (f"`{method}`", f"`{name}`", cell(method, name, CIFAR), cell(method, name, "rotated-fashion"))
        for method, (name, _) in CANDIDATES.items()
    ]
    return table(("Method", "Setting", "`laptop`: value and validation ACC", "`quick`: the same"), rows)


def tuning(study: str, names: Sequence[str]) -> str:
    runs = sorted(cl.study(study, CIFAR), key=lambda run: list(cl.METHODS).index(run.method))
    rows = []
    for run in runs:
        preset = cl.Job(run.method, CIFAR).all_settings
        shown = [name for name in names if len({r.settings.get(name) for r in runs if r.method == run.method}) > 1]
        values = ", ".join(f"{name} = {_plain(run.settings[name])}" for name in shown)
        chosen = "✓" * all(run.settings[name] == preset[name] for name in shown)
        rows.append(
            (f"`{run.method}`", values, number(run.validation_acc), number(run.validation_bwt, signed=True), chosen)
        )
    return table(("Method", "Settings", "Validation ACC", "Validation BWT", "Preset"), rows)


def _plain(value: object) -> str:
    return str(list(value)) if isinstance(value, tuple) else f"{value:g}"


TABLES: dict[str, Callable[[], str]] = {
    "headline": lambda: scores(("finetune", "dualgpm", "api", "gpm", "gpm+sd")),
    "paper": at_paper_scale,
    "sizes": sizes,
    "methods": lambda: scores(method for method in cl.METHODS if not method.startswith("api-")),
    "baselines": baseline_tuning,
    "rates": lambda: tuning("rates", ("lr", "milestones", "cutoff")),
    "thresholds": lambda: tuning("thresholds", ("epsilon", "cutoff", "epsilon_shared", "epsilon_residual")),
    "angles": lambda: tuning("angles", ("angle",)),
    "readings": lambda: tuning("sd-readings", ("angle", "ramp")),
}


def refreshed(text: str) -> str:
    return PLACE.sub(lambda place: place[1] + TABLES[place[2]]() + place[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
