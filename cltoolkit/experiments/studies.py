"""The sets of runs behind the lessons, each declared once. `cltoolkit study NAME` makes one, and `study` reads it."""

from collections.abc import Callable

from cltoolkit.checks import check_name
from cltoolkit.experiments.job import Job
from cltoolkit.experiments.records import records_of
from cltoolkit.experiments.sweeps import grid
from cltoolkit.results import Result

SEEDS = (0, 1, 2)


def methods(benchmark: str) -> list[Job]:
    """Fine-tuning and the projection methods at their presets."""
    return grid(["finetune", "dualgpm"], benchmark, seeds=SEEDS)


STUDIES: dict[str, Callable[[str], list[Job]]] = {"methods": methods}


def study(name: str, benchmark: str) -> list[Result]:
    """The recorded runs of a study, in the order of its jobs."""
    check_name("study", name, STUDIES)
    results = []
    for job in STUDIES[name](benchmark):
        found = [result for result in records_of(job) if result.seed == job.seed]
        if not found:
            raise LookupError(
                f"{name!r} is not recorded on {benchmark!r}. To run it: cltoolkit study {name} --benchmark {benchmark}"
            )
        results += found
    return results
