"""Effects measured in pairs of runs, with their intervals, and the one rule that turns them into verdicts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from cltoolkit.results import Result
from cltoolkit.trainers.provenance import MACHINE, agree

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "cannot be told at this scale"
ONE_SEED, UNPAIRED = "no verdict: one seed", "no verdict: the runs make no pair"
RULE = (
    "Runs are compared in pairs that share a seed, a type of processor and a thread count. Our ± is Student's 95 % "
    "interval for the mean over the pairs. A claim holds if that whole interval lies where the claim is true, does not "
    "hold if none of it does, and otherwise cannot be told. One seed gives no verdict. Many rows are judged at once, "
    "so expect about one interval in twenty to miss."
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
    """For each seed, a run from every group, if they are all `comparable`."""
    by_seed = [{run.seed: run for run in runs} for runs in groups]
    matched = [tuple(runs[seed] for runs in by_seed) for seed in by_seed[0] if all(seed in runs for runs in by_seed)]
    return [runs for runs in matched if all(comparable(*pair) for pair in combinations(runs, 2))]


def comparable(first: Result, second: Result) -> bool:
    """Whether they were rounded alike. Training amplifies any difference there into points of accuracy."""
    places = [first.provenance, second.provenance]
    places += [earlier for facts in places for earlier in facts.get("earlier", [])]  # where a resumed run began
    if not agree(places, MACHINE):
        return False
    # Older records say less of their machine. But under one optimiser, projection methods coincide on task 1.
    alike = all("grr" in run.tasks[0] for run in (first, second))
    alike &= all(first.settings[name] == second.settings[name] for name in ("optimizer", "lr"))
    return not alike or first.tasks[0]["accuracy"] == second.tasks[0]["accuracy"]
