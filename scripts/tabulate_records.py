"""Rewrite the tables of recorded runs in the README and the docs, between `<!-- table: NAME -->` and `<!-- end -->`.

python scripts/tabulate_records.py
"""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

import cltoolkit as cl

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "docs" / "presets.md"]
PLACE = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
CIFAR = "split-cifar100"

# ACC / BWT on 20-task Split CIFAR-100, from Table 1 of each paper.
PUBLISHED = {
    "gpm": "77.5 / −1.0 (SD)",
    "dualgpm": "78.5 / 0.0 (API)",
    "api": "81.4 / −0.8 (API)",
    "trgp": "80.7 / −0.9 (SD)",
    "adam-nscl": "75.8 / −4.0 (SD)",
    "gpm+sd": "80.7 / −0.7 (SD)",
    "trgp+sd": "83.8 / −0.7 (SD)",
    "adam-nscl+sd": "76.5 / −4.0 (SD)",
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def number(value: float, signed: bool = False) -> str:
    return f"{value:{'+' * signed}z.1f}".replace("-", "−")


def spread(values: Sequence[float], signed: bool = False) -> str:
    """The mean, and the standard deviation over the seeds if there are several."""
    return number(float(np.mean(values)), signed) + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def scores(methods: Iterable[str]) -> str:
    rows = []
    for method in methods:
        runs = cl.recorded(method, CIFAR)
        ours = spread([run.acc for run in runs]), spread([run.bwt for run in runs], signed=True)
        memory = f"{np.mean([run.memory.mean() for run in runs]) / 1e6:.2f} M"
        rows.append((f"`{method}`", len(runs), *ours, memory, PUBLISHED.get(method, "")))
    return table(("Method", "Seeds", "ACC", "BWT", "Memory", "Published ACC / BWT, at full scale"), rows)


def gains() -> str:
    rows = []
    for before, after in (("dualgpm", "api"), *((base, f"{base}+sd") for base in ("gpm", "api", "trgp", "adam-nscl"))):
        pairs = zip(cl.recorded(before, CIFAR), cl.recorded(after, CIFAR), strict=True)
        acc, bwt = zip(*((new.acc - old.acc, new.bwt - old.bwt) for old, new in pairs), strict=True)
        each = ", ".join(number(gain, signed=True) for gain in acc)
        rows.append((f"`{after}` over `{before}`", spread(acc, signed=True), each, spread(bwt, signed=True)))
    return table(("Comparison", "ACC", "ACC, seed by seed", "BWT"), rows)


def tuning(study: str, names: Sequence[str]) -> str:
    runs = sorted(cl.study(study, CIFAR), key=lambda run: list(cl.METHODS).index(run.method))
    rows = []
    for run in runs:
        preset = cl.Job(run.method, CIFAR).all_settings
        shown = [name for name in names if len({r.settings.get(name) for r in runs if r.method == run.method}) > 1]
        values = ", ".join(f"{name} = {_plain(run.settings[name])}" for name in shown)
        chosen = "✓" * all(run.settings[name] == preset[name] for name in shown)
        rows.append((f"`{run.method}`", values, number(run.validation_acc), number(run.validation_bwt, True), chosen))
    return table(("Method", "Settings", "Validation ACC", "Validation BWT", "Preset"), rows)


def _plain(value: object) -> str:
    return str(list(value)) if isinstance(value, tuple) else f"{value:g}"


TABLES: dict[str, Callable[[], str]] = {
    "headline": lambda: scores(("finetune", "dualgpm", "api", "gpm", "gpm+sd")),
    "methods": lambda: scores(method for method in cl.METHODS if not method.startswith("api-")),
    "gains": gains,
    "rates": lambda: tuning("rates", ("lr", "milestones", "cutoff")),
    "thresholds": lambda: tuning("thresholds", ("epsilon", "cutoff", "epsilon_shared", "epsilon_residual")),
    "angles": lambda: tuning("angles", ("angle",)),
}


def refreshed(text: str) -> str:
    return PLACE.sub(lambda place: place[1] + TABLES[place[2]]() + place[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")
