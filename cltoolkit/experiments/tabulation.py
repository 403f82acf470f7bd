"""Results as a table, pooled over their seeds and over nothing else."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from cltoolkit.results import Result, tested_differently

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORES = ("acc", "bwt", "validation_acc", "class_incremental_acc")
_ALWAYS_SHOWN = ("method", "benchmark", "scale", "tasks", "origin")


def table(results: Result | Iterable[Result]) -> "DataFrame":
    """A row for each method and setting, with each score's mean and standard deviation over the seeds.

    Settings get a column where they set two rows of one method apart, and `norm` wherever rows were tested with
    different BatchNorm statistics. `results` may be a sweep's report.
    """
    import pandas as pd

    found = getattr(results, "results", results)
    runs = list(found.values() if isinstance(found, dict) else found) if isinstance(found, Iterable) else [found]
    if not runs or not all(isinstance(run, Result) and run.tasks for run in runs):
        raise ValueError("There is nothing to tabulate. Pass one or more results of cl.run, each with a finished task.")
    if any(np.isnan(run.validation_acc) and run.settings["validation"] for run in runs):
        warnings.warn(
            "validation_acc is NaN: a task is too small to hold out two inputs. Raise validation.", stacklevel=2
        )
    groups: dict[str, dict[int, Result]] = {}
    for run in runs:
        by_seed = groups.setdefault(repr(sorted(_identity(run).items())), {})
        if run.seed in by_seed and by_seed[run.seed].acc != run.acc:
            warnings.warn(
                f"Seed {run.seed} of {run.method} is there twice, with two results. The last counts.", stacklevel=2
            )
        by_seed[run.seed] = run

    seeded = [list(by_seed.values()) for by_seed in groups.values()]
    identities = [_identity(group[0]) for group in seeded]
    shown = dict.fromkeys([*_ALWAYS_SHOWN, *_distinguishing(identities)])
    if tested_differently(runs):
        shown["norm"] = None
    rows = [{name: each.get(name) for name in shown} | _scores(g) for each, g in zip(identities, seeded, strict=True)]
    return pd.DataFrame(rows)


def _identity(run: Result) -> dict[str, Any]:
    place = {"method": run.method, "benchmark": run.benchmark, "scale": run.scale, "tasks": len(run.tasks)}
    made_by = {"data": run.provenance.get("fingerprint"), "code": run.provenance.get("code")}
    origin = "recorded" if run.origin == "recorded" else "your runs"
    scenario = "task given" if run.class_incremental_acc is None else "task given; and not, in class_incremental_acc"
    return run.settings | place | made_by | {"origin": origin, "scenario": scenario}


def _distinguishing(identities: list[dict[str, Any]]) -> list[str]:
    first: dict[tuple[Any, ...], dict[str, Any]] = {}
    names = [name for name in ("network", "data") if len({each.get(name) for each in identities}) > 1]
    for each in identities:
        other = first.setdefault(tuple(each[name] for name in _ALWAYS_SHOWN), each)
        names += [name for name in other | each if each.get(name) != other.get(name)]
    return [*names, "scenario"]


def _scores(runs: list[Result]) -> dict[str, float]:
    row: dict[str, float] = {"seeds": len(runs)}
    for name in _SCORES:
        if None not in (values := [getattr(run, name) for run in runs]):
            row[name] = float(np.mean(values))
            row[f"{name}_std"] = float(np.std(values, ddof=1)) if len(runs) > 1 else np.nan
    return row | {"memory": float(np.mean([run.memory[-1] for run in runs]))}
