"""The recorded runs that ship with the package."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from cltoolkit.checks import check_name
from cltoolkit.data import BENCHMARKS
from cltoolkit.experiments.job import Job
from cltoolkit.experiments.presets import METHODS, following, preset, protocol_for, usual_settings
from cltoolkit.results import Result, load_result

RECORDS = Path(__file__).parent / "recorded"
SEEDS = (0, 1, 2)


def recorded(method: str, benchmark: str, scale: str | None = None, **settings: Any) -> list[Result]:
    """The shipped results of `cl.run` with these arguments, for seeds 0 to 2. `cl.study` has any others."""
    job = Job(method, benchmark, scale, settings=settings)
    if found := [result for result in records_of(job) if result.seed in SEEDS]:  # so that methods' runs line up
        return found
    others = sorted({str(departures(result) or "the preset") for result in _shelf(job)})
    known = f" Recorded for this method and benchmark: {'; '.join(others)}." if others else ""
    raise LookupError(f"There is no such recorded run. To make it, use: {job.command}.{known}")


def records_of(job: Job, folder: Path | None = None) -> list[Result]:
    """The recorded runs that differ from `job` in nothing but their seed, or in having measured more."""
    wanted = job.all_settings
    measured = set(wanted.pop("measure", ()))
    by_seed = {}
    # Of two runs with one seed, the one that measured less is the closer match, so it comes last.
    for result in sorted(_shelf(job, folder), key=lambda result: -len(result.settings.get("measure", ()))):
        theirs = dict(result.settings)
        if wanted["tasks"] is None and theirs["tasks"] == result.provenance["benchmark_tasks"]:
            theirs["tasks"] = None
        if measured <= set(theirs.pop("measure", ())) and theirs == wanted:
            by_seed[result.seed] = result
    return [by_seed[seed] for seed in sorted(by_seed)]


def record_of(job: Job, folder: Path | None = None) -> Result | None:
    """The one of `records_of(job)` that has the job's seed."""
    return next((result for result in records_of(job, folder) if result.seed == job.seed), None)


def departures(result: Result) -> dict[str, Any]:
    """The settings in which a run of a named method departs from today's preset."""
    check_name("method", result.method, METHODS)
    values = preset(result.method, _protocol(result), result.scale)  # a user's own benchmark has one too
    usual = usual_settings(result.method, values)
    usual |= following(result.method, _protocol(result), usual, result.settings)
    usual["tasks"] = result.provenance["benchmark_tasks"]
    return {name: value for name, value in result.settings.items() if value != usual.get(name)}


def command_for(result: Result) -> str:
    """The command line that makes this run again."""
    if result.method not in METHODS or _protocol(result) not in BENCHMARKS:
        raise ValueError(
            f"No command names {result.method!r} on {result.benchmark!r}, since one of them is your own. "
            "To repeat the run, pass result.settings to cl.run."
        )
    return Job(result.method, result.benchmark, result.scale, result.seed, departures(result)).command


def _protocol(result: Result) -> str:
    return protocol_for(result.benchmark, result.provenance.get("data"))


def _shelf(job: Job, folder: Path | None = None) -> list[Result]:
    folder = folder or RECORDS
    return [_load(path) for path in sorted(folder.glob(f"{job.benchmark_name}_{job.scale}_{job.method_name}_*.json"))]


@cache
def _load(path: Path) -> Result:
    return replace(load_result(path), origin="recorded")
