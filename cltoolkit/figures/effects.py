"""Effects measured in pairs of runs, with their intervals, and the one rule that turns them into verdicts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cltoolkit.results import Result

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
