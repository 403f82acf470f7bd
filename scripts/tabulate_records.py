"""Rewrite the tables of recorded runs in the README and the docs, between `<!-- table: NAME -->` and `<!-- end -->`.

python scripts/tabulate_records.py
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import cltoolkit as cl
from cltoolkit.experiments.records import departures, records_of
from cltoolkit.experiments.studies import CANDIDATES, headline
from cltoolkit.figures.effects import Effect, paired
from cltoolkit.figures.needs import plain
from cltoolkit.figures.published import published_table
from cltoolkit.figures.sources import CIFAR, SUPER, TITLES, Source
from cltoolkit.figures.table import Table, number, spread
from cltoolkit.figures.tables import COLUMNS
from cltoolkit.results import average_accuracy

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
        rows.append((f"`{method}`", ours(small), memory(small), ours(large), as_published(method)))
    return table(("Method", "Ours, `laptop` scale", "Its memory (M)", "Ours, `paper` scale", "Published"), rows)


def all_methods() -> str:
    found = {method: cl.recorded(method, CIFAR) for method in cl.METHODS if not method.startswith("api-")}
    rows = [(f"`{name}`", len(runs), ours(runs), memory(runs), as_published(name)) for name, runs in found.items()]
    return table(("Method", "Seeds", "ACC / BWT", "Memory (M)", "Published, at full scale"), rows)


def at_paper_scale() -> str:
    runs = [run for benchmark in (SUPER, CIFAR) for job in headline(benchmark) for run in records_of(job)]
    rows = []
    for run in runs:
        made = f"{run.seed}; {run.seconds / 3600:.1f} h on {_machine(run.provenance)}"
        rows.append(
            [TITLES[run.benchmark], f"`{run.method}`", ours([run]), as_published(run.method, run.benchmark), made]
        )
    return table(("Benchmark", "Method", "ACC / BWT", "Published", "Seed and machine"), rows)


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
    groups: dict[str, list[cl.Result]] = {}
    for run in cl.study("sd-choices", CIFAR):
        changed = [f"{name}={value}" for name, value in departures(run).items() if name != "validation"]
        groups.setdefault(" ".join([run.method, *changed]), []).append(run)
    preset, rows = groups["gpm+sd"], []
    for label, runs in groups.items():
        gain = Effect.of([run.validation_acc - usual.validation_acc for run, usual in paired(runs, preset)])
        scores = (
            number(float(np.mean([getattr(run, f"validation_{name}") for run in runs]))) for name in ("acc", "bwt")
        )
        rows.append(
            (f"`{label}`", *scores, "" if runs is preset else f"{number(gain.value, 1, True)} ± {gain.error:.1f}")
        )
    return table(("Run", "Validation ACC", "BWT", "Paired gain, with its 95 % interval"), rows)


def scaled() -> str:
    runs, rows = cl.study("scaled", CIFAR), []
    for pair in (("dualgpm", "sgp"), ("api", "api+sgp")):
        control, soft = ([run for run in runs if run.method == method] for method in pair)
        gain = Effect.of([run.acc - usual.acc for run, usual in paired(soft, control)])
        for own, text in ((control, ""), (soft, f"{number(gain.value, 1, True)} ± {gain.error:.1f}")):
            final = np.mean([run.memory[-1] for run in own]) / 1e6
            rows.append((f"`{own[0].method}`", ours(own), memory(own), f"{final:.2f}", text))
    return table(("Method", "ACC / BWT", "Memory (M)", "At the end", "Paired gain, with its 95 % interval"), rows)


def scaled_at_paper_scale() -> str:
    rows = []
    for run in cl.study("scaled-headline", CIFAR):
        learned, final = run.accuracy.diagonal().mean(), run.memory[-1] / 1e6
        early = average_accuracy(run.accuracy[:8, :8])  # as far as the two records were rounded alike
        rows.append((f"`{run.method}`", number(early), ours([run]), number(learned), memory([run]), f"{final:.2f}"))
    return table(("Method", "ACC after task 8", "ACC / BWT", "When just learned", "Memory (M)", "At the end"), rows)


def _plain(value: object) -> str:
    return str(list(value)) if isinstance(value, tuple) else f"{value:g}"


TABLES: dict[str, Callable[[], str]] = {
    "headline": for_newcomers,
    "paper": at_paper_scale,
    "sizes": sizes,
    "methods": all_methods,
    "choices": sd_choices,
    "scaled": scaled,
    "scaled_paper": scaled_at_paper_scale,
    "baselines": baseline_tuning,
    "long": lambda: tuning("long-stream", ("strength", "lr")),
    "rates": lambda: tuning("rates", ("lr", "milestones", "cutoff")),
    "lenet": lambda: tuning("rates", ("lr", "batch_size"), SUPER),
    "thresholds": lambda: tuning("thresholds", ("epsilon", "cutoff", "epsilon_shared", "epsilon_residual")),
    "alphas": lambda: tuning("alphas", ("alpha",)),
    "angles": lambda: tuning("angles", ("angle",)),
    "readings": lambda: tuning("sd-readings", ("angle", "ramp")),
}


def refreshed(text: str) -> str:
    return PLACE.sub(lambda place: place[1] + TABLES[place[2]]() + place[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
