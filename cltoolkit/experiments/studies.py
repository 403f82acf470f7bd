"""The sets of runs behind the lessons and the presets, each declared once.

`cltoolkit study NAME --benchmark BENCHMARK` makes one, and `cl.study(name, benchmark)` reads its recorded runs.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from cltoolkit.checks import check_name
from cltoolkit.experiments.job import Job
from cltoolkit.experiments.presets import BASELINES, FAMILIES, NAMED, PROTOCOLS, SLOW, choose_scale
from cltoolkit.experiments.records import SEEDS, record_of
from cltoolkit.experiments.sweeps import grid
from cltoolkit.results import Result

MORE_SEEDS = tuple(range(8))  # for a claim that three could not decide; fixed before the other five were run
EPSILONS = (0.8, 0.9, 0.94, 0.97, 0.99, 0.995)
FINE_EPSILONS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999)
GROWTH = {"rho": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9), "K": (5.0, 10.0)}
PLANE = {  # of the playground's map, by scale: the values of ε, those of ρ, and the seeds
    "quick": ((0.5, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999), (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0), range(5)),
    "laptop": ((0.5, 0.8, 0.9, 0.97, 0.999), (0.0, 0.3, 0.5, 0.7, 0.9), range(2)),
}
EQUAL_CHANNELS = (1, 2, 3)
EPSILON_TASKS = 3
PAPER_EPSILONS, PAPER_EPSILON_TASKS = (0.97, 0.975, 0.98, 0.985, 0.99, 0.995), 5  # API Fig. 3 and 11
SHARPNESS = 0.05  # its authors' value, which we did not tune
SD_TASKS = 10  # after these, I has swallowed R, and R's settings have nothing to act on
OF_SPACES = ("angles", "interference")
LOOSE_EPSILON = 0.94  # what SD gives to R
TRIAL_VALIDATION = 0.1  # twice the usual share, since it decides
GPM_ZETAS = (1e-2, 0.1)
SD_DIALS: dict[str, tuple[float, ...]] = {
    "epsilon": (0.8, 0.9, 0.94, 0.97, 0.99),
    "zeta": (1e-6, 5e-5, 1e-2, 0.1),
}  # each holds the paper's two values
_HALVES = ("soften", "approximate")
BASES = ("gpm", "api", "trgp", "adam-nscl")  # the methods that Space Decoupling is added to
SD_READINGS: tuple[dict[str, Any], ...] = (  # each with the history of line 10
    {},
    {"epsilon": 1.0},  # one cut, and not two
    {"angle": 0.0},
    {"control": "by-count"},
    {"control": "printed-order"},
)
FORGETFUL = ("a-gem",)  # tuned on five tasks, its validation BWT on twenty was below −10

_RATES = (0.025, 0.05, 0.1)

# The one setting that is tuned for each method, and the three values that are tried.
CANDIDATES: dict[str, tuple[str, tuple[float, float, float]]] = {
    "joint": ("lr", (0.05, 0.1, 0.2)),
    "ewc": ("strength", (20.0, 80.0, 320.0)),
    "mas": ("strength", (0.01, 0.1, 1.0)),
    "muc-mas": ("strength", (0.03, 0.3, 3.0)),
    "lwf": ("strength", (0.3, 1.0, 3.0)),
    "afec": ("strength", (20.0, 80.0, 320.0)),
    "ags-cl": ("strength", (0.2, 0.6, 2.0)),
    "er": ("lr", _RATES),
    "gem": ("lr", _RATES),
    "a-gem": ("lr", _RATES),
    "owm": ("alpha", (1e2, 1e3, 1e4)),
    "rgo": ("alpha", (1e-4, 1e-2, 1.0)),
    "fs-dgpm": ("lr", _RATES),
    "connector": ("plastic_lr", (1e-4, 3e-4, 1e-3)),
    "adns": ("slack", (1.0, 3.0, 10.0)),
    "rkr": ("lr", (0.05, 0.1, 0.2)),
    "ccll": ("lr", (0.1, 0.2, 0.4)),
    "apd": ("lr", (5e-4, 1e-3, 2e-3)),  # not sparsity: by ACC alone, a dense network for each task would win
    "den": ("strength", (0.5, 2.0, 8.0)),
    "rcl": ("lr", (0.05, 0.1, 0.2)),
}
_OTHER_CANDIDATES = {
    ("ags-cl", "laptop"): (2.0, 6.0, 20.0),  # behind BatchNorm it needs a firmer hold
    ("apd", "quick"): (1e-3, 2e-3, 4e-3),
}


def candidates(method: str, scale: str) -> dict[str, tuple[float, ...]]:
    name, values = CANDIDATES[method]
    return {name: _OTHER_CANDIDATES.get((method, scale), values)}


def tested_alike(scale: str) -> dict[str, Any]:
    """For a sweep whose loosest runs need batch statistics. `paper` has them anyway, and `quick` has no BatchNorm."""
    return {"norm": "batch"} if scale == "laptop" else {}


def authors_choices(method: str, benchmark: str) -> dict[str, Any]:
    """What a `paper` run needs, beyond its preset, to be set beside the published one."""
    return {"growing": "convolutions"} if (method, benchmark) == ("api", "cifar100-sup") else {}  # as in their LeNet


class Study:
    """A sentence, and the grids of runs that it stands for. Called with a benchmark, it gives their jobs."""

    def __init__(self, text: str, *grids: Callable[[str], list[Job]]) -> None:
        self.text, self.grids = text, grids

    def __call__(self, benchmark: str) -> list[Job]:
        return list({job.name: job for each in self.grids for job in each(benchmark)}.values())


def _runs(methods: str, **options: Any) -> Callable[[str], list[Job]]:
    """`cl.grid` for these methods, with spaces between their names, on any benchmark."""
    return partial(grid, methods.split(), **options)


def _first_ten(methods: str, **options: Any) -> Callable[[str], list[Job]]:
    return _runs(methods, tasks=SD_TASKS, **options)


def _dial(method: str, name: str, values: tuple[float, ...]) -> Callable[[str], list[Job]]:
    return lambda on: grid(method, on, vary={name: values}, tasks=SD_TASKS, **tested_alike(choose_scale(on, None)))


def _tuning(methods: Iterable[str], **trial: Any) -> Callable[[str], list[Job]]:
    return lambda on: [job for m in methods for job in grid(m, on, vary=candidates(m, choose_scale(on, None)), **trial)]


def _over_epsilon(benchmark: str) -> list[Job]:
    tasks = 10 if choose_scale(benchmark, None) == "quick" else EPSILON_TASKS
    return grid("dualgpm", benchmark, seeds=SEEDS, vary={"epsilon": EPSILONS}, ramp=0.0, tasks=tasks)


def _over_growth(benchmark: str) -> list[Job]:
    return grid("api", benchmark, seeds=SEEDS if choose_scale(benchmark, None) == "quick" else (0,), vary=GROWTH)


def _over_the_plane(benchmark: str) -> list[Job]:
    scale = choose_scale(benchmark, None)
    epsilons, rhos, seeds = PLANE[scale]
    return grid("api", benchmark, seeds=seeds, vary={"epsilon": epsilons, "rho": rhos}, **tested_alike(scale))


def _headline(benchmark: str) -> list[Job]:
    seeds = {"dualgpm": (0, 1, 2), "api": (0, 1, 2), "gpm+sd": (0, 2), "trgp": (2,)}
    if benchmark == "cifar100-sup":  # SD's paper does not have it
        seeds = {"dualgpm": (0,), "api": (0,)}
    runs = [(method, seed) for method in seeds for seed in seeds[method]]
    return [Job(method, benchmark, "paper", seed, authors_choices(method, benchmark)) for method, seed in runs]


def _rates(benchmark: str) -> list[Job]:
    if benchmark == "cifar100-sup":
        tried = {"lr": (0.01, 0.02, 0.04), "batch_size": (32, 64)}
        return grid("dualgpm", benchmark, vary=tried, epochs=10, milestones=(8,), tasks=5)
    sgd = grid("dualgpm", benchmark, vary={"lr": (0.02, 0.05), "milestones": ((), (4,))}, tasks=5)
    tried = {"lr": (0.003, 0.01), "cutoff": (10.0, 100.0)}
    return sgd + grid("adam-nscl", benchmark, vary=tried, tasks=5, norm="stored")


_BOTH = {"norm": ("stored", "batch")}
_TRIAL: dict[str, Any] = {"seeds": SEEDS, "validation": TRIAL_VALIDATION}
_SHORT = {name: PROTOCOLS["split-cifar100"]["laptop"][name] for name in ("epochs", "lr", "milestones", "lr_divisor")}
_SHORT |= {"scale": "paper", "grr_batches": 4}

STUDIES = {
    "forgetting": Study("Fine-tuning and DualGPM, to see that a benchmark is learned.", _runs("finetune dualgpm")),
    "statistics": Study(
        "Runs that are tested with each task's stored BatchNorm statistics, and with each test batch's own.",
        _runs("finetune ewc mas", seeds=SEEDS, vary=_BOTH),
        _runs("muc-mas den rgo dualgpm", vary=_BOTH),
        _runs("gpm", vary=_BOTH, epsilon=LOOSE_EPSILON, **_TRIAL),
        _runs("gpm+sd", vary=_BOTH, **_TRIAL),
        _first_ten("gpm", vary={"zeta": (0.0, *GPM_ZETAS)} | _BOTH, seeds=SEEDS),
    ),
    "plasticity": Study(
        "DualGPM, API and fine-tuning (API Fig. 4, 5 and 10).", _runs("dualgpm api", seeds=SEEDS), _runs("finetune")
    ),
    "epsilon": Study("DualGPM's first tasks at a constant ε (API Fig. 3 and 11).", _over_epsilon),
    "paper-epsilon": Study(
        "The same at `paper` scale, over the paper's own values of ε. A run takes most of an hour on one core.",
        _runs("dualgpm", scale="paper", vary={"epsilon": PAPER_EPSILONS}, ramp=0.0, tasks=PAPER_EPSILON_TASKS),
    ),
    "retention": Study(
        "GRR in all three definitions, and each layer's spectrum on the first task.",
        _first_ten("dualgpm", measure=("grr_sample", "grr_squared", "spectrum")),
    ),
    "constant-epsilon": Study(
        "DualGPM at a constant ε, for each place of notebook 03's slider.",
        _runs("dualgpm", seeds=SEEDS, vary={"epsilon": FINE_EPSILONS}, ramp=0.0, grr_batches=1),
    ),
    "growth": Study("API over ρ and K (API Fig. 6).", _over_growth),
    "epsilon-rho": Study("API over ε and ρ together, for the map of notebook 15.", _over_the_plane),
    "starts": Study(
        "API's two starts for new channels.", _runs("api", seeds=SEEDS, vary={"start": ("zero", "authors")})
    ),
    "equal-growth": Study(
        "The same growth in every layer (API Table 4).", _runs("api-equal", vary={"C": EQUAL_CHANNELS})
    ),
    "api-on-gpm": Study("API with GPM's memory in place of DualGPM's (API Table 3).", _runs("api-gpm")),
    "api-rivals": Study(
        "API's nearest rivals (API Tables 1 and 2, and Fig. 7).", _runs("gpm dualgpm api trgp", seeds=SEEDS)
    ),
    "with-and-without-sd": Study(
        "Four methods, each with and without Space Decoupling (SD Table 1 and Fig. 6).",
        *(_runs(f"{base} {base}+sd", seeds=SEEDS) for base in BASES),
    ),
    "sd-pairs": Study(
        "The same for the three methods that SD's paper builds on.",
        *(_runs(f"{base} {base}+sd", seeds=SEEDS) for base in BASES if base != "api"),
    ),
    "interference": Study("Ω(I), Ω(R) and the principal angles (SD Fig. 5).", _first_ten("gpm+sd", measure=OF_SPACES)),
    "sd-dials": Study(
        "GPM+SD with one of its four settings moved at a time (SD Fig. 8).",
        *(_dial("gpm+sd", f"{dial}_{space}", SD_DIALS[dial]) for dial in SD_DIALS for space in ("shared", "residual")),
    ),
    "gpm-dials": Study(
        "Plain GPM over ε, and over ζ (SD Fig. 4).",
        _dial("gpm", "epsilon", (0.9, 0.94, 0.97, 0.99)),
        _dial("gpm", "zeta", GPM_ZETAS),
    ),
    "sd-ablations": Study(
        "GPM+SD with each half switched off, and the two controls (SD Table 2 and Fig. 7).",
        _first_ten("gpm+sd", vary={"control": ("none", "same-dimension", "by-energy")}),
        *(_first_ten("gpm+sd", **{half: False}) for half in _HALVES),
    ),
    "trgp-ablations": Study(
        "TRGP+SD with each half switched off (SD Table 2).",
        *(_first_ten("trgp+sd", **{half: False}) for half in _HALVES),
    ),
    "close-calls": Study(
        "Eight seeds for the claims that three could not decide.",
        _runs("gpm api gpm+sd", seeds=MORE_SEEDS),
        _runs("api-equal", seeds=MORE_SEEDS, vary={"C": EQUAL_CHANNELS}),
    ),
    "timings": Study(
        "Three tasks of each method, for the times of notebooks 09 and 13. Run it with one worker, on an idle machine.",
        _runs(" ".join(name for name, row in NAMED.items() if row.family in FAMILIES), tasks=3),
    ),
    "baselines": Study(
        "Fine-tuning and the comparison methods at their presets (API Table 1 and SD Table 1).",
        *(_runs(method, seeds=(0,) if method in SLOW else SEEDS) for method in ("finetune", *BASELINES)),
    ),
    "scaled": Study("SGP's memory and DualGPM's, alone and under API.", _runs("dualgpm sgp api api+sgp", seeds=SEEDS)),
    "sharpness": Study(
        "TRGP+SD, which has the best validation ACC of SD's methods, with and without sharpness-aware steps.",
        _runs("trgp+sd", seeds=SEEDS, vary={"sharpness": (0.0, SHARPNESS)}),
    ),
    "growers": Study(
        "One seed of five other methods that grow, beside DualGPM and API (API Tables 2 and 8).",
        _runs("rcl den apd ccll rkr dualgpm api"),
    ),
    "headline": Study("The papers' own methods at `paper` scale. A run takes hours on a CPU.", _headline),
    "zero-start": Study(
        "API at `paper` scale with the start and the rounding of the smaller scales, in place of its authors'.",
        _runs("api", scale="paper", start="zero", rounding="nearest"),
    ),
    "summed-history": Study(
        "GPM+SD at `paper` scale with the printed sum as its history.", _runs("gpm+sd", scale="paper", history="sum")
    ),
    "sd-readings": Study(
        "Two open choices of SD under history='sum', in the full-size network with the short `laptop` schedule.",
        _runs("dualgpm", **_SHORT),
        _runs("gpm+sd", vary={"angle": (0.0, 15.0), "ramp": (1.0, 0.0)}, history="sum", **_SHORT),
        _runs("gpm+sd", angle=45.0, history="sum", **_SHORT),
    ),
    "sd-size": Study(
        "What GPM+SD stores in the full-size network, beside DualGPM, with one epoch a task.",
        _runs("gpm+sd dualgpm", scale="paper", epochs=1, grr_batches=4),
    ),
    "sd-choices": Study(
        "GPM+SD at its preset and in other readings of its paper, beside GPM at two thresholds.",
        _runs("gpm+sd", vary=_BOTH, **_TRIAL),
        *(_runs("gpm+sd", history="sum", **_TRIAL, **reading) for reading in SD_READINGS),
        _runs("gpm", vary={"epsilon": (0.97, LOOSE_EPSILON)}, **_TRIAL),
    ),
    "angles": Study("Tuning: three readings of SD's intersection.", _runs("gpm+sd", vary={"angle": (0.0, 5.0, 15.0)})),
    "alphas": Study("Tuning: three strengths of SGP.", _first_ten("sgp api+sgp", vary={"alpha": (1.0, 3.0, 10.0)})),
    "rates": Study("Tuning: four schedules for SGD and four for Adam-NSCL, or six for LeNet, on five tasks.", _rates),
    "thresholds": Study(
        "Tuning: three strengths of protection for four methods, on the first ten tasks.",
        _first_ten("gpm api trgp", vary={"epsilon": (0.94, 0.97, 0.99)}, norm="stored"),
        _first_ten("adam-nscl", vary={"cutoff": (10.0, 30.0, 100.0)}, norm="stored"),
    ),
    "baseline-settings": Study(
        "Tuning: three values for each comparison method, on five tasks.", _tuning(BASELINES, tasks=5)
    ),
    "long-stream": Study(
        "Tuning: the same three values on all the tasks, for a method that then forgot far more than on five.",
        _tuning(FORGETFUL, validation=TRIAL_VALIDATION),
    ),
}


def study(name: str, benchmark: str) -> list[Result]:
    """The recorded runs of a study, in the order in which it declares them."""
    check_name("study", name, STUDIES)
    results = []
    for job in STUDIES[name](benchmark):
        if not (found := record_of(job)):
            command = f"cltoolkit study {name} --benchmark {benchmark}"
            raise LookupError(
                f"The study {name!r} is not recorded on {benchmark!r}: it lacks {job.method_name}, seed {job.seed}. "
                f"To run it, use: {command}"
            )
        results.append(found)
    return results


@cache
def timings() -> dict[str, Result]:
    """Each method's three tasks of Split CIFAR-100 on an idle machine."""
    return {run.method: run for run in study("timings", "split-cifar100")}
