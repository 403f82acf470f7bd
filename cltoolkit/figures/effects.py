"""Effects with their uncertainty, and the one rule that turns them into verdicts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cltoolkit.results import Result

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "cannot be told at this scale"
RULE = (
    "Our ± is two standard errors. A claim holds if that whole interval lies where the claim is true, does not hold "
    "if none of it does, and otherwise cannot be told. For a gap in ACC or BWT, the error comes from the spread over "
    "seeds, pooled over the projection methods at the same number of tasks. For the rest it comes from the effect's "
    "own spread, over seeds or, for Ω, over layers."
)


@dataclass(frozen=True)
class Effect:
    value: float
    error: float  # two standard errors; infinite if there is nothing to estimate them from

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Effect":
        error = 2 * np.std(samples, ddof=1) / len(samples) ** 0.5 if len(samples) > 1 else math.inf
        return cls(float(np.mean(samples)), float(error))

    def verdict(self, low: float, high: float) -> str:
        least, most = self.value - self.error, self.value + self.error
        if low < least and most < high:
            return HOLDS
        return FAILS if most < low or least > high else UNCLEAR


def paired(first: Iterable[Result], second: Iterable[Result]) -> list[tuple[Result, Result]]:
    by_seed = {run.seed: run for run in second}
    return [(run, by_seed[run.seed]) for run in first if run.seed in by_seed]


def seed_noise(groups: Iterable[Sequence[Result]], score: Callable[[Result], float], tasks: int) -> float:
    """The standard deviation of a score after this many tasks, pooled over groups of runs that differ in their seed."""
    samples = [[score(replace(run, tasks=run.tasks[:tasks])) for run in runs] for runs in groups if len(runs) > 1]
    freedom = sum(len(each) - 1 for each in samples)
    return math.sqrt(sum(len(each) * np.var(each) for each in samples) / freedom) if freedom else math.inf


def gap(first: Sequence[float], second: Sequence[float], noise: float) -> Effect:
    """The difference of two means, where one run's standard deviation is `noise`."""
    return Effect(float(np.mean(first) - np.mean(second)), 2 * noise * math.sqrt(1 / len(first) + 1 / len(second)))
