"""Comparing runs: effects measured in pairs, the rule that turns them into verdicts, and `cl.table`."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cltoolkit.checks import check_name
from cltoolkit.experiments.job import Job
from cltoolkit.results import Result, tested_differently

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORES = ("acc", "bwt", "validation_acc", "class_incremental_acc")
_ALWAYS_SHOWN = ("method", "benchmark", "scale", "tasks", "origin")
_SCENARIOS = ("task given", "task given; and not, in class_incremental_acc")
HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "cannot be told at this scale"
ONE_SEED, UNPAIRED = "no verdict: one seed", "no verdict: the runs make no true pair"
_AGREEMENT = 1.0  # points of accuracy
RULE = (
    "Runs are compared in pairs that share a seed. Our ± is Student's 95 % interval for the mean over the pairs. A "
    "claim holds if that whole interval lies where the claim is true, does not hold if none of it does, and otherwise "
    "cannot be told. One seed gives no verdict, and no number either if its runs differ by a point on task 1. Many "
    "rows are judged at once, so expect about one interval in twenty to miss."
)


@dataclass(frozen=True)
class Effect:
    value: float
    error: float  # half of the 95 % interval; infinite from one sample

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Effect":
        from scipy.special import stdtrit

        count = len(samples)
        error = stdtrit(count - 1, 0.975) * np.std(samples, ddof=1) / count**0.5 if count > 1 else math.inf
        return cls(float(np.mean(samples)), float(error))

    def verdict(self, low: float, high: float) -> str:
        if math.isinf(self.error):
            return ONE_SEED
        least, most = self.value - self.error, self.value + self.error
        if low < least and most < high:
            return HOLDS
        return FAILS if most < low or least > high else UNCLEAR


def paired(*groups: Iterable[Result]) -> list[tuple[Result, ...]]:
    """For each seed that all the groups have, a run from each. Another machine adds noise, but favours no run."""
    by_seed = [{run.seed: run for run in runs} for runs in groups]
    return [tuple(runs[seed] for runs in by_seed) for seed in by_seed[0] if all(seed in runs for runs in by_seed)]


def head_start(pairs: Sequence[Sequence[Result]]) -> float:
    """How far the runs of a single pair are apart on task 1, before any method acts; 0 if that does not matter.

    Over several pairs such luck is part of the noise that we measure. In one, it would pass for an effect.
    """
    gap = float(np.ptp([run.accuracy[0, 0] for run in pairs[0]])) if len(pairs) == 1 else 0.0
    return gap if gap >= _AGREEMENT else 0.0


def table(results: Result | Iterable[Result], against: str | None = None) -> "DataFrame":
    """A row for each method and setting, with each score's mean and standard deviation over the seeds.

    Settings get a column where they set two rows of one method apart, and `norm` wherever rows were tested with
    different BatchNorm statistics. `results` may be a sweep's report, whose failed seeds are then listed. With a
    method's name as `against`, `gain` is the ACC over that method's, seed by seed, and `gain_interval` is its ±.
    """
    import pandas as pd

    found, failed = getattr(results, "results", results), [job for job, _ in getattr(results, "failures", ())]
    runs = list(found.values() if isinstance(found, dict) else found) if isinstance(found, Iterable) else [found]
    if not (runs or failed) or not all(isinstance(run, Result) and run.tasks for run in runs):
        raise ValueError("There is nothing to tabulate. Pass one or more results of cl.run, each with a finished task.")
    if any(np.isnan(run.validation_acc) and run.settings["validation"] for run in runs):
        warnings.warn("validation_acc is NaN: a task is too small to hold any out. Raise validation.", stacklevel=2)
    rows = _rows(runs, failed)
    shown = dict.fromkeys([*_ALWAYS_SHOWN, *_distinguishing(rows), *(["norm"] if tested_differently(runs) else [])])
    frame = pd.DataFrame(
        [{name: row.identity.get(name) for name in shown} | _scores(row.runs.values()) for row in rows]
    )
    if failed:
        frame.insert(len(shown) + 1, "failed_seeds", [", ".join(map(str, row.failed)) for row in rows])
    if against is not None:
        check_name("method to compare against", against, {run.method for run in runs})
        frame[["gain", "gain_interval"]] = [_gain(row, rows, against) for row in rows]
    return frame


@dataclass
class _Row:
    identity: dict[str, Any]  # all that its runs share, which is everything but their seeds
    runs: dict[int, Result]
    failed: list[int]


def _rows(runs: list[Result], failed: list[Job]) -> list[_Row]:
    rows: dict[str, _Row] = {}
    for run in runs:
        place = {"method": run.method, "benchmark": run.benchmark, "scale": run.scale, "tasks": len(run.tasks)}
        made_by = {"data": run.provenance.get("fingerprint"), "code": run.provenance.get("code")}
        origin = "recorded" if run.origin == "recorded" else "your runs"
        kind = {"origin": origin, "scenario": _SCENARIOS[run.class_incremental_acc is not None]}
        identity = run.settings | place | made_by | kind
        row = rows.setdefault(repr(sorted(identity.items())), _Row(identity, {}, []))
        if row.runs.get(run.seed, run).acc != run.acc:
            warnings.warn(f"Seed {run.seed} of {run.method} has two results. The last counts.", stacklevel=3)
        row.runs[run.seed] = run
    for job in failed:
        place = {"method": job.method_name, "benchmark": job.benchmark_name, "scale": job.scale, "code": job.code}
        known = {name: value for name, value in job.all_settings.items() if (name, value) != ("tasks", None)} | place
        known |= {"origin": "your runs", "scenario": _SCENARIOS[job.class_incremental]}
        key = next((key for key, row in rows.items() if known.items() <= row.identity.items()), repr(known))
        rows.setdefault(key, _Row(known, {}, [])).failed.append(job.seed)
    return list(rows.values())


def _distinguishing(rows: list[_Row]) -> list[str]:
    names = [name for name in ("network", "data") if len({row.identity.get(name) for row in rows if row.runs}) > 1]
    first: dict[tuple[Any, ...], dict[str, Any]] = {}
    for each in (row.identity for row in rows):
        other = first.setdefault(tuple(each[name] for name in _ALWAYS_SHOWN if name != "tasks"), each)
        names += [name for name in other if each.get(name, other[name]) != other[name]]
    return [*names, "scenario"]


def _scores(group: Iterable[Result]) -> dict[str, float]:
    if not (runs := list(group)):
        return {"seeds": 0}
    row: dict[str, float] = {"seeds": len(runs)}
    for name in _SCORES:
        if None not in (values := [getattr(run, name) for run in runs]):
            row[name] = float(np.mean(values))
            row[f"{name}_std"] = float(np.std(values, ddof=1)) if len(runs) > 1 else np.nan
    memory = np.mean([run.memory for run in runs], axis=0)
    return row | {"memory": float(memory[-1]), "mean_memory": float(memory.mean())}


def _gain(row: _Row, rows: list[_Row], against: str) -> tuple[float, float]:
    """Over that method's row on the same tasks. Of several, it takes the one whose settings are nearest."""

    def distance(other: _Row) -> int:
        return sum(value != row.identity.get(name, value) for name, value in other.identity.items())

    wanted = {name: row.identity.get(name) for name in ("benchmark", "data", "scale", "tasks")} | {"method": against}
    bases = sorted((other for other in rows if wanted.items() <= other.identity.items()), key=distance)
    if len(bases) > 1 and distance(bases[0]) == distance(bases[1]):
        raise ValueError(
            f"Several rows of {against!r} are as near to {row.identity['method']!r}. Pass the runs of one."
        )
    pairs = paired(row.runs.values(), bases[0].runs.values()) if bases else []
    if not pairs or head_start(pairs):
        return np.nan, np.nan
    effect = Effect.of([ours.acc - theirs.acc for ours, theirs in pairs])
    return effect.value, effect.error if len(pairs) > 1 else np.nan
