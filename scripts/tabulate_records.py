"""Rewrite the tables of recorded runs in the README and the docs, between `<!-- table: NAME -->` and `<!-- end -->`.

python scripts/tabulate_records.py
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import cltoolkit as cl
from cltoolkit.checks import counted
from cltoolkit.experiments.comparing import Effect, paired
from cltoolkit.experiments.records import departures, records_of
from cltoolkit.experiments.studies import BASES, CANDIDATES, SHARPNESS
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


def ours(runs: Sequence[cl.Result]) -> str:
    return f"{spread([run.acc for run in runs])} / {spread([run.bwt for run in runs], signed=True)}" if runs else ""


def memory(runs: Sequence[cl.Result]) -> str:
    return f"{np.mean([run.memory.mean() for run in runs]) / 1e6:.2f}" + "†" * bool(runs[0].stored_images.any())


def for_newcomers() -> str:
    rows = []
    for method in ("finetune", "gpm", "dualgpm", "api", "gpm+sd"):
        small, large = cl.recorded(method, CIFAR), records_of(cl.Job(method, CIFAR, "paper"))
        rows.append((f"`{method}`", ours(small), small[0].statistics, memory(small), ours(large), as_published(method)))
    header = ("Method", "Ours, `laptop` scale", "Its statistics", "Its mean memory (M)", "Ours, `paper` scale")
    return table((*header, "Published"), rows)


def all_methods() -> str:
    rows = []
    for method in (name for name in cl.METHODS if not name.startswith("api-")):
        runs = cl.recorded(method, CIFAR)
        rows.append((f"`{method}`", len(runs), runs[0].statistics, ours(runs), memory(runs), as_published(method)))
    return table(("Method", "Seeds", "Statistics", "ACC / BWT", "Mean memory (M)", "Published, at full scale"), rows)


def gain(first: Sequence[cl.Result], second: Sequence[cl.Result], score: str = "acc") -> str:
    effect = Effect.of([getattr(one, score) - getattr(other, score) for one, other in paired(first, second)])
    return number(effect.value, 1, True) + (f" ± {effect.error:.1f}" if math.isfinite(effect.error) else "")


def grouped(study: str, *ignored: str) -> dict[str, list[cl.Result]]:
    """A study's runs, by their method and what they change in its preset."""
    groups: dict[str, list[cl.Result]] = {}
    for run in cl.study(study, CIFAR):
        changed = [f"{name}={value}" for name, value in departures(run).items() if name not in ignored]
        groups.setdefault(" ".join([run.method, *changed]), []).append(run)
    return groups


def statistics() -> str:
    rows = []
    for label, runs in grouped("statistics", "norm", "validation").items():
        stored, batch = ([run for run in runs if run.statistics == norm] for norm in ("stored", "batch"))
        rows.append((f"`{label}`", len(batch), ours(stored), ours(batch), gain(batch, stored)))
    return table(("Run", "Seeds", "ACC / BWT, `stored`", "ACC / BWT, `batch`", "Paired gap in ACC"), rows)


def at_paper_scale() -> str:
    rows = []
    studies = [("headline", SUPER), ("headline", CIFAR), ("zero-start", CIFAR), ("summed-history", CIFAR)]
    for run in (run for study in studies for run in cl.study(*study)):
        words = [run.method, *(f"{name}={value}" for name, value in departures(run).items() if name != "measure")]
        made = f"{run.seed}; {run.seconds / 3600:.1f} h on {_machine(run.provenance)}"
        method, theirs = " ".join(f"`{word}`" for word in words), as_published(run.method, run.benchmark)
        rows.append([TITLES[run.benchmark], method, ours([run]), theirs, made])
    return table(("Benchmark", "Method", "ACC / BWT", "Published", "Seed and machine"), rows)


def _machine(provenance: Mapping[str, Any]) -> str:
    counts = groupby(part["threads"] for part in (*provenance.get("earlier", ()), provenance))
    threads = ", then ".join(counted(count, "thread") for count, _ in counts)
    return provenance["hardware"] + f" ({threads})" * (provenance["device"] == "cpu")


def sizes() -> str:
    """Every size that the API paper prints for the headline methods."""
    rows = []
    for source, measure in ((9, "mean_memory"), (3, "memory"), (4, "added"), (8, "capacity"), (2, "capacity")):
        column = COLUMNS[measure]
        for row in published_table("api", source):
            if row.label not in ("gpm", "dualgpm", "api") or (row.label, measure) == ("gpm", "capacity"):
                continue
            if runs := Source("paper").runs(plain(row.method, row.benchmark), ""):
                size = number(float(np.mean([column.measure(run) for run in runs])), column.digits)
                method = f"`{row.method}`" + ", derived" * runs.derived + f", {runs.place}" * (row.benchmark != CIFAR)
                rows.append([method, column.heading, size, f"{row.printed[measure]} (Table {source})"])
    return table(("Method", "Size", "Ours", "In the API paper"), rows)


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


def tuning(study: str, names: Sequence[str], benchmark: str = CIFAR) -> str:
    """A row for each method: the values tried, each with its validation ACC and BWT, and the preset in bold."""
    runs, rows = cl.study(study, benchmark), []
    for method in dict.fromkeys(run.method for run in runs):
        own, preset = [run for run in runs if run.method == method], cl.Job(method, benchmark).all_settings
        shown = [name for name in names if len({run.settings.get(name) for run in own}) > 1]
        cells = []
        for run in own:
            text = "/".join(_plain(run.settings[name]) for name in shown) + ": " * bool(shown)
            text += f"{number(run.validation_acc)} ({number(run.validation_bwt, signed=True)})"
            cells.append(f"**{text}**" if all(run.settings[name] == preset[name] for name in shown) else text)
        rows.append((f"`{method}`", "/".join(f"`{name}`" for name in shown), ", ".join(cells)))
    return table(("Method", "Setting", "Value: validation ACC (BWT)"), rows)


def sd_choices() -> str:
    groups, rows = grouped("sd-choices", "validation"), []
    for label, runs in groups.items():
        scores = (np.mean([getattr(run, f"validation_{name}") for run in runs]) for name in ("acc", "bwt"))
        usual = groups["gpm+sd" if runs[0].statistics == "stored" else "gpm+sd norm=batch"]
        lead = "" if runs is usual else gain(runs, usual, "validation_acc")
        rows.append((f"`{label}`", runs[0].statistics, *map(number, scores), lead))
    return table(("Run", "Statistics", "Validation ACC", "BWT", "Paired gain, with its 95 % interval"), rows)


def gains() -> str:
    """What each addition does to the method that it builds on."""
    pairs = [(f"{base}+sd", base, {}) for base in BASES]
    pairs += [("sgp", "dualgpm", {}), ("api+sgp", "api", {}), ("api", "api", {"start": "authors"})]
    pairs += [("trgp+sd", "trgp+sd", {"sharpness": SHARPNESS})]
    rows = []
    for method, base, settings in pairs:
        added, usual = cl.recorded(method, CIFAR, **settings), cl.recorded(base, CIFAR)
        ratio = np.mean([one.memory.mean() / other.memory.mean() for one, other in paired(added, usual)])
        label = " ".join([method, *(f"{name}={value}" for name, value in settings.items())])
        rows.append((f"`{label}`", f"`{base}`", gain(added, usual), gain(added, usual, "bwt"), f"{ratio:.2f}"))
    return table(("Run", "Against", "Gain in ACC", "Gain in BWT", "Ratio of mean memory"), rows)


def _plain(value: object) -> str:
    return str(list(value)) if isinstance(value, tuple) else f"{value:g}"


TABLES: dict[str, Callable[[], str]] = {
    "headline": for_newcomers,
    "paper": at_paper_scale,
    "sizes": sizes,
    "methods": all_methods,
    "choices": sd_choices,
    "gains": gains,
    "statistics": statistics,
    "baselines": baseline_tuning,
    "long": lambda: tuning("long-stream", ("lr",)),
    "rates": lambda: tuning("rates", ("lr", "milestones", "cutoff")),
    "lenet": lambda: tuning("rates", ("lr", "batch_size"), SUPER),
    "thresholds": lambda: tuning("thresholds", ("epsilon", "cutoff")),
    "alphas": lambda: tuning("alphas", ("alpha",)),
    "angles": lambda: tuning("angles", ("angle",)),
    "readings": lambda: tuning("sd-readings", ("angle", "ramp")),
}


def refreshed(text: str) -> str:
    return PLACE.sub(lambda place: place[1] + TABLES[place[2]]() + place[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
