"""Making the runs that figures need, after saying what they will cost."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from cltoolkit import data
from cltoolkit.checks import counted
from cltoolkit.data.public import where_found
from cltoolkit.devices import choose_device, hardware_name
from cltoolkit.experiments import Job, SweepReport, sweep
from cltoolkit.figures import cost
from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.sources import TIMED, Source


def missing_jobs(
    exhibits: Iterable[Exhibit], source: Source, benchmarks: Collection[str] = ()
) -> dict[Path, list[Job]]:
    """The runs still to be made, by the folder that they go to. A run that several figures need is there once."""
    missing: dict[Path, dict[str, Job]] = {}
    for need in (need for exhibit in exhibits for need in exhibit.needs(source.scale).values()):
        if not benchmarks or need.benchmark in benchmarks:
            missing.setdefault(source.folder_for(need), {}).update({job.name: job for job in source.missing(need)})
    return {folder: list(jobs.values()) for folder, jobs in sorted(missing.items()) if jobs}


def estimate(
    exhibits: Iterable[Exhibit], source: Source, benchmarks: Collection[str] = (), device: str = "auto"
) -> str:
    """The missing runs, their time on this machine and their data: first in all, and then figure by figure."""
    exhibits, place = list(exhibits), choose_device(device)
    if not (every := list(chain(*missing_jobs(exhibits, source, benchmarks).values()))):
        return f"0 runs to make, in {source.folder}."

    def time(jobs: list[Job]) -> str:
        seconds = sum(cost.seconds(job, place) for job in jobs)
        return f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{max(1, round(seconds / 60))} min"

    lines = [
        f"{counted(len(every), 'run')} to make, in {source.folder}: roughly {time(every)} one after another on "
        f"{hardware_name(place)}, and less with several workers."
    ]
    for each in exhibits:
        if jobs := list(chain(*missing_jobs([each], source, benchmarks).values())):
            titles = ", ".join(data_set.title for data_set in cost.data_sets(jobs)) or "the bundled images"
            lines.append(f"  {each.name:12}{counted(len(jobs), 'run'):>9}{time(jobs):>14}   {titles}")
    if len(lines) > 2:
        lines.append("Figures share runs, so these rows add up to more than the whole.")
    if absent := [data_set.title for data_set in cost.data_sets(every) if not where_found(data_set)]:
        lines.append(f"Not on this machine yet: {', '.join(absent)}. --retrain downloads what it needs.")
    return "\n".join(lines)


def retrain(
    exhibits: Iterable[Exhibit],
    source: Source,
    benchmarks: Collection[str] = (),
    say: Callable[[str], object] = print,
    device: str = "auto",
    **options: Any,
) -> SweepReport:
    """Make the missing runs in `source.folder`. `options` are those of `cl.sweep`. Repeat the call to resume it."""
    exhibits, report = list(exhibits), SweepReport()
    say(estimate(exhibits, source, benchmarks, device))
    folders, usable = missing_jobs(exhibits, source, benchmarks), set()
    for name, job in {job.benchmark_name: job for job in chain(*folders.values())}.items():
        try:
            data.load(name)
            usable.add(name)
        except OSError as error:  # its data set cannot be had; the other figures can still be made
            report.failures.append((job, f"{error} No run on {name} was made."))
            say(f"The data of {name} cannot be had, so its runs are left out.")
    for folder, wanted in folders.items():
        jobs = [job for job in wanted if job.benchmark_name in usable]
        if folder == source.folder / TIMED and jobs:
            say(f"The last {len(jobs)} are timed, and run one at a time. Leave the machine idle.")
            options |= {"workers": 1}
        part = sweep(jobs, folder, device=device, **options)
        report.results += part.results
        report.failures += part.failures
    return report
