"""The runs, and the measures of them, that several figures, tables and claims share."""

from typing import Any

import numpy as np

from cltoolkit.experiments.studies import (
    EPSILON_TASKS,
    EPSILONS,
    OF_SPACES,
    PAPER_EPSILON_TASKS,
    PAPER_EPSILONS,
    SD_DIALS,
    SD_TASKS,
    tested_alike,
)
from cltoolkit.figures.exhibit import Needs
from cltoolkit.figures.sources import CIFAR, CIFAR_10, MINI, Need
from cltoolkit.results import Result


def plain(method: str, benchmark: str = CIFAR) -> Need:
    """A method at its preset, for anything but a comparison of GPM's accuracy with DualGPM's."""
    return Need(method, benchmark, derivable=method == "gpm")


def over_epsilon(scale: str) -> Needs:
    values, tasks = (PAPER_EPSILONS, PAPER_EPSILON_TASKS) if scale == "paper" else (EPSILONS, EPSILON_TASKS)
    return {value: Need("dualgpm", CIFAR, {"epsilon": value, "ramp": 0.0, "tasks": tasks}) for value in values}


def variant(scale: str, method: str, benchmark: str = CIFAR, **settings: Any) -> Need:
    """A run of an ablation. Below `paper` scale it is on ten tasks of Split CIFAR-100, as in the lessons."""
    if scale == "paper":
        return Need(method, benchmark, settings)
    return Need(method, CIFAR, settings | {"tasks": SD_TASKS})


def dials(scale: str) -> dict[str, tuple[float, ...]]:
    return {"epsilon": (0.9, 0.94, 0.97, 0.99), "zeta": (1e-6, 5e-5, 1e-4, 5e-4)} if scale == "paper" else SD_DIALS


def turned(scale: str, dial: str, value: float) -> Need:
    """GPM+SD with one of its four dials moved."""
    return variant(scale, "gpm+sd", CIFAR_10, **{dial: value}, **tested_alike(scale))


def interfering(scale: str) -> Needs:
    return {
        CIFAR: variant(scale, "gpm+sd", measure=OF_SPACES),
        MINI: Need("gpm+sd", MINI, {"measure": OF_SPACES}, scale == "paper"),
    }


def training_seconds(run: Result) -> float:
    return run.seconds - float(run.series("seconds_test").sum())


def omega(run: Result, space: str, kind: str = "omega") -> np.ndarray:
    """(tasks, layers) Ω of the real gradients, or with kind="noise" of random ones. NaN where the space was empty."""
    values = run.series(f"{kind}_{space}")
    return np.where(values > 0, values, np.nan)


def interference_ratios(run: Result, kind: str = "omega") -> np.ndarray:
    """Ω(I) / Ω(R): (tasks, layers)."""
    return omega(run, "shared", kind) / omega(run, "residual", kind)
