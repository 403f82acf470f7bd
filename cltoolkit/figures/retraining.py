"""Making the runs that figures need, after saying what they will cost."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from cltoolkit import data
from cltoolkit.checks import counted
from cltoolkit.data.public import where_found
from cltoolkit.experiments import Job, SweepReport, sweep
from cltoolkit.experiments.executors import workers_for
from cltoolkit.figures import cost
from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.sources import TIMED, Source


class Missing:
    """The runs that some exhibits lack. Each is listed under its file's path, so that a shared run is there once."""

    def __init__(self, exhibits: Iterable[Exhibit], source: Source, benchmarks: Collection[str] = ()) -> None:
        self.folder = source.folder
        self.by_exhibit: dict[str, dict[Path, Job]] = {}
        for each in exhibits:
            needs = [
                need for need in each.needs(source.scale).values() if not benchmarks or need.benchmark in benchmarks
            ]
            if jobs := {source.folder_for(need) / job.name: job for need in needs for job in source.missing(need)}:
                self.by_exhibit[each.name] = jobs
        self.jobs = {path: job for jobs in self.by_exhibit.values() for path, job in jobs.items()}

    def estimate(self, device: str = "auto", executor: Executor | None = None, scheduler: str | None = None) -> str:
        """Their number, their time and their data: first in all, and then figure by figure."""
        if not (every := list(self.jobs.values())):
            return f"0 runs to make, in {self.folder}."
        # A worker takes the time, since this process may see no GPU, or would hold one that admits only one process.
        with workers_for(every, device, 1, executor, scheduler) as pool:
            hardware, times = pool.submit(0, cost.on_this_worker, every).result()
        seconds = dict(zip(self.jobs, times, strict=True))
        lines = [
            f"{counted(len(every), 'run')} to make, in {self.folder}: roughly {_duration(sum(times))} one after "
            f"another on {hardware}, and less with several workers."
        ]
        for name, jobs in self.by_exhibit.items():
            titles = ", ".join(data_set.title for data_set in cost.data_sets(jobs.values())) or "the bundled images"
            time = _duration(sum(seconds[path] for path in jobs))
            lines.append(f"  {name:12}{counted(len(jobs), 'run'):>9}{time:>14}   {titles}")
        if len(self.by_exhibit) > 1:
            lines.append("Figures share runs, so these rows add up to more than the whole.")
        if absent := [data_set.title for data_set in cost.data_sets(every) if not where_found(data_set)]:
            lines.append(f"Not on this machine yet: {', '.join(absent)}. --retrain downloads what it needs.")
        return "\n".join(lines)


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{max(1, round(seconds / 60))} min"


def retrain(
    exhibits: Iterable[Exhibit],
    source: Source,
    benchmarks: Collection[str] = (),
    say: Callable[[str], object] = print,
    device: str = "auto",
    **options: Any,
) -> SweepReport:
    """Make the missing runs in `source.folder`. `options` are those of `cl.sweep`. Repeat the call to resume it."""
    missing, report, usable = Missing(exhibits, source, benchmarks), SweepReport(), set()
    say(missing.estimate(device, options.get("executor"), options.get("scheduler")))
    for name, job in {job.benchmark_name: job for job in missing.jobs.values()}.items():
        try:
            data.load(name)
            usable.add(name)
        except OSError as error:  # its data set cannot be had; the other figures can still be made
            report.failures.append((job, f"{error} No run on {name} was made."))
            say(f"The data of {name} cannot be had, so its runs are left out.")
    for folder in sorted({path.parent for path in missing.jobs}):
        jobs = [job for path, job in missing.jobs.items() if path.parent == folder and job.benchmark_name in usable]
        if folder == source.folder / TIMED and jobs:
            say(f"The last {len(jobs)} are timed, and run one at a time. Leave the machine idle.")
            options |= {"workers": 1}
        part = sweep(jobs, folder, device=device, **options)
        report.results += part.results
        report.failures += part.failures
    return report
