"""The sets of runs behind the lessons and the presets, each declared once.

`cltoolkit study NAME --benchmark BENCHMARK` makes one, and `cl.study(name, benchmark)` reads its recorded runs.
"""

from collections.abc import Callable
from typing import Any

from cltoolkit.checks import check_name
from cltoolkit.experiments.job import Job
from cltoolkit.experiments.presets import PROTOCOLS, choose_scale
from cltoolkit.experiments.records import SEEDS, newest_records
from cltoolkit.experiments.registry import BASELINES, SLOW
from cltoolkit.experiments.sweeps import grid
from cltoolkit.results import Result

MORE_SEEDS = tuple(range(8))  # for a claim that three could not decide; fixed before the other five were run
EPSILONS = (0.8, 0.9, 0.94, 0.97, 0.99, 0.995)
GROWTH = {"rho": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9), "K": (5.0, 10.0)}
EQUAL_CHANNELS = (1, 2, 3)
EPSILON_TASKS = 3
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
    ("ags-cl", "laptop"): (2.0, 6.0, 20.0),  # behind BatchNorm it needs a far firmer hold
    ("apd", "quick"): (1e-3, 2e-3, 4e-3),
}


def candidates(method: str, scale: str) -> dict[str, tuple[float, ...]]:
    name, values = CANDIDATES[method]
    return {name: _OTHER_CANDIDATES.get((method, scale), values)}


def _is_quick(benchmark: str) -> bool:
    return choose_scale(benchmark, None) == "quick"


def tested_alike(scale: str) -> dict[str, Any]:
    """For a sweep whose loosest runs need batch statistics. `paper` has them anyway, and `quick` has no BatchNorm."""
    return {"norm": "batch"} if scale == "laptop" else {}


def _first_ten(method: str, benchmark: str, vary: dict[str, tuple], **settings: Any) -> list[Job]:
    return grid(method, benchmark, vary=vary, tasks=SD_TASKS, **settings)


def forgetting(benchmark: str) -> list[Job]:
    """One run each of fine-tuning and DualGPM, to see that a benchmark is learned, and can be forgotten."""
    return grid(["finetune", "dualgpm"], benchmark)


def plasticity(benchmark: str) -> list[Job]:
    """DualGPM and API at their presets, and one run of fine-tuning (API Fig. 4, 5 and 10)."""
    return grid(["dualgpm", "api"], benchmark, seeds=SEEDS) + grid("finetune", benchmark)


def statistics(benchmark: str) -> list[Job]:
    """Runs that are tested with each task's stored BatchNorm statistics, and again with each test batch's own."""
    both = {"norm": ("stored", "batch")}
    jobs = grid(["finetune", "ewc", "mas", "ags-cl"], benchmark, seeds=SEEDS, vary=both)
    jobs += grid(["muc-mas", "den", "rgo", "dualgpm"], benchmark, vary=both)
    jobs += grid("gpm", benchmark, seeds=SEEDS, vary=both, epsilon=LOOSE_EPSILON, validation=TRIAL_VALIDATION)
    return jobs + _first_ten("gpm", benchmark, {"zeta": (0.0, *GPM_ZETAS)} | both, seeds=SEEDS)


def epsilon(benchmark: str) -> list[Job]:
    """DualGPM's first tasks at a constant ε (API Fig. 3 and 11)."""
    tasks = 10 if _is_quick(benchmark) else EPSILON_TASKS
    return grid("dualgpm", benchmark, seeds=SEEDS, vary={"epsilon": EPSILONS}, ramp=0.0, tasks=tasks)


def retention(benchmark: str) -> list[Job]:
    """GRR in all three definitions, and each layer's spectrum on the first task."""
    return grid("dualgpm", benchmark, tasks=10, measure=("grr_sample", "grr_squared", "spectrum"))


def growth(benchmark: str) -> list[Job]:
    """API over ρ and K (API Fig. 6)."""
    return grid("api", benchmark, vary=GROWTH)


def starts(benchmark: str) -> list[Job]:
    """API with its new channels started at zero, and as its authors start them."""
    return grid("api", benchmark, seeds=SEEDS, vary={"start": ("zero", "authors")})


def equal_growth(benchmark: str) -> list[Job]:
    """API with the same growth in every layer (API Table 4)."""
    return grid("api-equal", benchmark, vary={"C": EQUAL_CHANNELS})


def api_on_gpm(benchmark: str) -> list[Job]:
    """API with GPM's memory in place of DualGPM's (API Table 3)."""
    return grid("api-gpm", benchmark)


def api_rivals(benchmark: str) -> list[Job]:
    """API and the projection methods that its paper compares it with (API Tables 1 and 2, and Fig. 7)."""
    return grid(["gpm", "dualgpm", "api", "trgp"], benchmark, seeds=SEEDS)


def sd_pairs(benchmark: str) -> list[Job]:
    """The three methods that SD's paper builds on, each with and without it (SD Table 1 and Fig. 6)."""
    return [job for job in with_and_without_sd(benchmark) if not job.method_name.startswith("api")]


def with_and_without_sd(benchmark: str) -> list[Job]:
    """Four methods, each with and without Space Decoupling (SD Table 1 and Fig. 6)."""
    return grid([base + suffix for base in BASES for suffix in ("", "+sd")], benchmark, seeds=SEEDS)


def interference(benchmark: str) -> list[Job]:
    """Ω(I) and Ω(R) by layer and task (SD Fig. 5), and each task's principal angles to the history."""
    return _first_ten("gpm+sd", benchmark, {}, measure=OF_SPACES)


def sd_dials(benchmark: str) -> list[Job]:
    """GPM+SD with one of its four settings moved at a time (SD Fig. 8)."""
    dials = {f"{dial}_{space}": values for dial, values in SD_DIALS.items() for space in ("shared", "residual")}
    alike = tested_alike(choose_scale(benchmark, None))
    jobs = [job for name, values in dials.items() for job in _first_ten("gpm+sd", benchmark, {name: values}, **alike)]
    return list({job.name: job for job in jobs}.values())  # each dial passes through the preset


def gpm_dials(benchmark: str) -> list[Job]:
    """Plain GPM over ε, and over ζ (SD Fig. 4)."""
    alike = tested_alike(choose_scale(benchmark, None))
    over_epsilon = _first_ten("gpm", benchmark, {"epsilon": (0.9, 0.94, 0.97, 0.99)}, **alike)
    return over_epsilon + _first_ten("gpm", benchmark, {"zeta": GPM_ZETAS}, **alike)


def sd_ablations(benchmark: str) -> list[Job]:
    """GPM+SD with each half switched off, and the two controls (SD Table 2 and Fig. 7)."""
    jobs = _first_ten("gpm+sd", benchmark, {"control": ("none", "same-dimension", "by-energy")})
    return jobs + [job for half in _HALVES for job in _first_ten("gpm+sd", benchmark, {half: (False,)})]


def trgp_ablations(benchmark: str) -> list[Job]:
    """TRGP+SD with each half switched off (SD Table 2)."""
    return [job for half in _HALVES for job in _first_ten("trgp+sd", benchmark, {half: (False,)})]


def close_calls(benchmark: str) -> list[Job]:
    """Eight seeds for the claims that three could not decide."""
    jobs = grid(["gpm", "api", "gpm+sd"], benchmark, seeds=MORE_SEEDS)
    return jobs + grid("api-equal", benchmark, seeds=MORE_SEEDS, vary={"C": EQUAL_CHANNELS})


def yardsticks(benchmark: str) -> list[Job]:
    """DualGPM on further types of processor. Notebook 09 divides a run's time by DualGPM's on the same type."""
    jobs = grid("dualgpm", benchmark, seeds=(*SEEDS, 3)) + grid("dualgpm", benchmark, measure=("spectrum",))
    return jobs + grid("dualgpm", benchmark, norm="batch")


def baselines(benchmark: str) -> list[Job]:
    """Fine-tuning and the comparison methods at their presets (API Table 1 and SD Table 1)."""
    methods = ("finetune", *BASELINES)
    return [job for method in methods for job in grid(method, benchmark, seeds=(0,) if method in SLOW else SEEDS)]


def scaled(benchmark: str) -> list[Job]:
    """SGP's memory, alone and under API, in pairs with DualGPM's."""
    return grid(["dualgpm", "sgp", "api", "api+sgp"], benchmark, seeds=SEEDS)


def growers(benchmark: str) -> list[Job]:
    """One seed of five other methods that grow, beside DualGPM and API (API Tables 2 and 8)."""
    # Measuring more gives the two controls records of their own, whose times are from their rivals' processor.
    controls = grid(["dualgpm", "api"], benchmark, measure=("spectrum",))
    return grid(["rcl", "den", "apd", "ccll", "rkr"], benchmark) + controls


def authors_choices(method: str, benchmark: str) -> dict[str, Any]:
    """What a `paper` run needs, beyond its preset, to be set beside the published one."""
    return {"growing": "convolutions"} if (method, benchmark) == ("api", "cifar100-sup") else {}  # as in their LeNet


def headline(benchmark: str) -> list[Job]:
    """The papers' own methods at `paper` scale, with one seed. Each run takes hours on a CPU."""
    methods = ["dualgpm", "api"] + ["gpm+sd"] * (benchmark != "cifar100-sup")  # SD's paper does not use that one
    return [Job(method, benchmark, "paper", settings=authors_choices(method, benchmark)) for method in methods]


def sd_readings(benchmark: str) -> list[Job]:
    """Two open choices of SD under `history="sum"`, in the full-size network with the short `laptop` schedule."""
    laptop = PROTOCOLS["split-cifar100"]["laptop"]
    short: dict[str, Any] = {name: laptop[name] for name in ("epochs", "lr", "milestones", "lr_divisor")}
    short["grr_batches"] = 4
    jobs = grid("dualgpm", benchmark, "paper", **short)
    short["history"] = "sum"
    jobs += grid("gpm+sd", benchmark, "paper", vary={"angle": (0.0, 15.0), "ramp": (1.0, 0.0)}, **short)
    return jobs + grid("gpm+sd", benchmark, "paper", angle=45.0, **short)


def sd_size(benchmark: str) -> list[Job]:
    """What GPM+SD stores in the full-size network, beside DualGPM, with one epoch a task."""
    return grid(["gpm+sd", "dualgpm"], benchmark, "paper", epochs=1, grr_batches=4)


def sd_choices(benchmark: str) -> list[Job]:
    """GPM+SD at its preset and in other readings of its paper, beside GPM at two thresholds."""
    trial: dict[str, Any] = {"seeds": SEEDS, "validation": TRIAL_VALIDATION}
    jobs = grid("gpm+sd", benchmark, **trial)
    jobs += [job for reading in SD_READINGS for job in grid("gpm+sd", benchmark, history="sum", **trial, **reading)]
    return jobs + grid("gpm", benchmark, vary={"epsilon": (0.97, LOOSE_EPSILON)}, **trial)


def baseline_settings(benchmark: str) -> list[Job]:
    """Tuning: three values of one setting for every comparison method, on the first five tasks."""
    scale = choose_scale(benchmark, None)
    return [job for method in BASELINES for job in grid(method, benchmark, vary=candidates(method, scale), tasks=5)]


def long_stream(benchmark: str) -> list[Job]:
    """Tuning: the same three values on all the tasks, for a method that then forgot far more than on five."""
    scale = choose_scale(benchmark, None)
    trial: dict[str, Any] = {"validation": TRIAL_VALIDATION}
    return [job for method in FORGETFUL for job in grid(method, benchmark, vary=candidates(method, scale), **trial)]


def angles(benchmark: str) -> list[Job]:
    """Tuning: three readings of SD's intersection, at the paper's thresholds."""
    return grid("gpm+sd", benchmark, vary={"angle": (0.0, 5.0, 15.0)})


def alphas(benchmark: str) -> list[Job]:
    """Tuning: three strengths of SGP's protection, alone and under API, on the first ten tasks."""
    return grid(["sgp", "api+sgp"], benchmark, vary={"alpha": (1.0, 3.0, 10.0)}, tasks=10)


def rates(benchmark: str) -> list[Job]:
    """Tuning: four schedules for SGD and four for Adam-NSCL, on the first five tasks. LeNet has six of its own."""
    if benchmark == "cifar100-sup":
        tried = {"lr": (0.01, 0.02, 0.04), "batch_size": (32, 64)}
        return grid("dualgpm", benchmark, vary=tried, epochs=10, milestones=(8,), tasks=5)
    sgd = grid("dualgpm", benchmark, vary={"lr": (0.02, 0.05), "milestones": ((), (4,))}, tasks=5)
    tried = {"lr": (0.003, 0.01), "cutoff": (10.0, 100.0)}
    return sgd + grid("adam-nscl", benchmark, vary=tried, tasks=5, norm="stored")


def thresholds(benchmark: str) -> list[Job]:
    """Tuning: three strengths of protection for four methods, on the first ten tasks."""
    alike: dict[str, Any] = {"tasks": 10, "norm": "stored"}
    jobs = grid(["gpm", "api", "trgp"], benchmark, vary={"epsilon": (0.94, 0.97, 0.99)}, **alike)
    return jobs + grid("adam-nscl", benchmark, vary={"cutoff": (10.0, 30.0, 100.0)}, **alike)


STUDIES: dict[str, Callable[[str], list[Job]]] = {
    declared.__name__.replace("_", "-"): declared
    for declared in (
        *(forgetting, statistics, plasticity, epsilon, retention, growth, starts, equal_growth, api_on_gpm, api_rivals),
        *(with_and_without_sd, sd_pairs, interference, sd_dials, gpm_dials, sd_ablations, trgp_ablations),
        *(close_calls, yardsticks, baselines, scaled, growers, headline, sd_readings, sd_size, sd_choices),
        *(angles, alphas, rates, thresholds, baseline_settings, long_stream),
    )
}


def study(name: str, benchmark: str) -> list[Result]:
    """The recorded runs of a study, in the order in which it declares them."""
    check_name("study", name, STUDIES)
    results = []
    for job in STUDIES[name](benchmark):
        found = [result for result in newest_records(job) if result.seed == job.seed]
        if not found:
            command = f"cltoolkit study {name} --benchmark {benchmark}"
            raise LookupError(f"The study {name!r} is not recorded on {benchmark!r}. To run it, use: {command}")
        results += found
    return results
