"""Each claim of the two papers: its published effect, and how ours is measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cltoolkit.experiments.presets import SLOW
from cltoolkit.experiments.studies import EQUAL_CHANNELS, LOOSE_EPSILON, TRIAL_VALIDATION
from cltoolkit.figures.needs import dials, interference_ratios, interfering, over_epsilon, plain, turned, variant
from cltoolkit.figures.published import published, published_table
from cltoolkit.figures.sources import CIFAR, CIFAR_10, SUPER, Need
from cltoolkit.results import Result

_RIVALS = [row.method for row in published_table("api", 1) if row.benchmark == CIFAR and row.method != "api"]
_EQUAL = [f"api-equal C={C}" for C in EQUAL_CHANNELS]


@dataclass(frozen=True)
class Claim:
    text: str
    measured: str
    published: float | None  # None where the paper gives no number
    needs: Sequence[Need]
    effect: Callable[..., float]  # of one seed's runs, in the order of `needs`
    within: tuple[float, float] = (0, math.inf)  # the effects that would make it true
    digits: int = 1
    to_the_best: bool = False  # compare the first need only with the most accurate of the others
    close: bool = False  # three seeds could not decide it, so it has eight


def _gap_in(score: str) -> Callable[[Result, Result], float]:
    return lambda ours, theirs: getattr(ours, score) - getattr(theirs, score)


def _memory_ratio(ours: Result, theirs: Result) -> float:
    return ours.memory.mean() / theirs.memory.mean()


def _correlation(*runs: Result) -> float:
    return np.corrcoef([run.agrr[1] for run in runs], [run.accuracy[1, 1] for run in runs])[0, 1]


def _late_gain(ours: Result, theirs: Result) -> float:
    early, late = np.array_split(ours.accuracy[-1] - theirs.accuracy[-1], 2)
    return late.mean() - early.mean()


def _over_equal_growth(adaptive: Result, *equal: Result) -> float:
    """At the same size, or at the nearest that was run."""
    sizes, scores = [run.capacity[-1] for run in equal], [run.acc for run in equal]
    return adaptive.acc - np.interp(adaptive.capacity[-1], sizes, scores)


def _interference(run: Result) -> float:
    """The measure favours I for a random gradient too, so only what goes beyond that counts."""
    layers = np.log10(interference_ratios(run) / interference_ratios(run, "noise")).T
    return float(np.mean([np.nanmean(layer) for layer in layers if np.isfinite(layer).any()]))


def _published_gap(paper: str, table: int | str, first: str, second: str, score: str = "acc", at: str = CIFAR) -> float:
    return published(paper, table, first, score, at) - published(paper, table, second, score, at)


def _api_claims(scale: str) -> list[Claim]:
    api, gpm, dual = Need("api"), plain("gpm"), Need("dualgpm")
    one_seed = scale != "paper"
    size = {method: published("api", 9, method, "mean_memory") for method in ("gpm", "dualgpm", "api")}
    added, acc = ([published("api", 4, label, measure) for label in _EQUAL] for measure in ("added", "acc"))
    return [
        Claim(
            "DualGPM is as accurate as GPM",
            "gap in ACC",
            _published_gap("api", 1, "dualgpm", "gpm"),
            [dual, Need("gpm")],  # a run of its own, or the gap would be zero by construction
            _gap_in("acc"),
            (-1.5, 1.5),
        ),
        *(
            Claim(
                f"{name} needs less memory than GPM",
                "ratio of memory, averaged over the tasks",
                size[need.method] / size["gpm"],
                [need, gpm],
                _memory_ratio,
                (-math.inf, 1),
                digits=2,
            )
            for name, need in (("DualGPM", dual), ("API", api))
        ),
        Claim(
            "Along ε, AGRR predicts a new task's accuracy",
            "correlation over ε within a seed, on task 2",
            None,
            list(over_epsilon(scale).values()),
            _correlation,
            digits=2,
        ),
        Claim(
            "API beats DualGPM", "gap in ACC", _published_gap("api", 1, "api", "dualgpm"), [api, dual], _gap_in("acc")
        ),
        Claim(
            "API beats DualGPM on CIFAR100-sup",
            "gap in ACC",
            _published_gap("api", 1, "api", "dualgpm", at=SUPER),
            [Need("api", SUPER), Need("dualgpm", SUPER)],
            _gap_in("acc"),
        ),
        Claim(
            "API gains most on late tasks",
            "gain over GPM, second half less first",
            None,
            [api, gpm],
            _late_gain,
            close=True,
        ),
        Claim(
            "Adaptive growth beats equal growth",
            "gap in ACC, at the same size",
            published("api", 4, "api", "acc") - float(np.interp(published("api", 4, "api", "added"), added, acc)),
            [api, *(Need("api-equal", CIFAR, {"C": C}) for C in EQUAL_CHANNELS)],
            _over_equal_growth,
            close=True,
        ),
        Claim(
            "API beats every rival in its Table 1",
            "gap in ACC, to the best",
            min(_published_gap("api", 1, "api", rival) for rival in _RIVALS),
            [api, *(Need(rival, one_seed=one_seed and rival in SLOW) for rival in _RIVALS)],
            _gap_in("acc"),
            to_the_best=True,
        ),
    ]


def _sd_claims(scale: str) -> list[Claim]:
    both, leak = variant(scale, "gpm+sd"), dials(scale)["zeta"][-1]
    leaks = ("zeta_residual", "zeta_shared")
    trial = {"validation": TRIAL_VALIDATION, "norm": "batch"} if scale == "laptop" else {}  # runs of sd-choices
    return [
        Claim(
            "Steps in I interfere more than steps in R",
            "log10 of Ω(I) / Ω(R), less that of noise",
            None,
            [interfering(scale)[CIFAR]],
            _interference,
            digits=2,
        ),
        *(
            Claim(
                f"SD helps {name}",
                "gap in ACC",
                _published_gap("sd", 1, f"{name.lower()}+sd", name.lower()),
                [Need(f"{name.lower()}+sd"), plain(name.lower())],
                _gap_in("acc"),
                close=name == "GPM",
            )
            for name in ("GPM", "TRGP", "Adam-NSCL")
        ),
        Claim(
            f"SD also beats GPM at ε = {LOOSE_EPSILON:g}",  # our check: protecting less might be all it takes
            "gap in ACC",
            None,
            [Need("gpm+sd", CIFAR, trial), Need("gpm", CIFAR, trial | {"epsilon": LOOSE_EPSILON})],
            _gap_in("acc"),
        ),
        Claim(
            "SD needs no more memory than GPM",
            "ratio of memory, averaged over the tasks",
            None,  # SD section 4.4 calls what it adds negligible, and measures nothing
            [Need("gpm+sd"), plain("gpm")],
            _memory_ratio,
            (-math.inf, 1.1),
            digits=2,
        ),
        Claim(
            "The paper's ζ add accuracy",
            "gap in ACC, to SD with no leaks",
            _published_gap("sd", 2, "gpm+sd", "gpm+sd soften=false"),
            [both, variant(scale, "gpm+sd", soften=False)],
            _gap_in("acc"),
        ),
        Claim(
            "A leak in I forgets more than one in R",
            f"gap in BWT, at ζ = {leak:g} (published: 0.0005)",
            _published_gap("sd", "section 4.4", f"gpm+sd {leaks[0]}=5e-4", f"gpm+sd {leaks[1]}=5e-4", "bwt", CIFAR_10),
            [turned(scale, name, leak) for name in leaks],
            _gap_in("bwt"),
        ),
        Claim(
            "Decoupling forgets less than a split by energy",
            "gap in BWT",
            None,
            [both, variant(scale, "gpm+sd", control="by-energy")],
            _gap_in("bwt"),
        ),
    ]


def claims(scale: str) -> list[Claim]:
    return _api_claims(scale) + _sd_claims(scale)
