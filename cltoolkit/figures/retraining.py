"""Making the runs that figures need."""

import time
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cltoolkit.checks import counted
from cltoolkit.devices import own_random_stream
from cltoolkit.experiments import Job, SweepReport, sweep
from cltoolkit.experiments.records import SEEDS, records_of
from cltoolkit.figures.exhibit import Exhibit
from cltoolkit.figures.sources import CIFAR, TIMED, Source
from cltoolkit.trainers.method import make_optimizer

_TRIAL_STEPS = 5
_OVERHEAD = 1.25  # for testing after each task


def missing_jobs(
    exhibits: Iterable[Exhibit], source: Source, benchmarks: Collection[str] = ()
) -> dict[Path, list[Job]]:
    """The runs still to be made, by the folder that they go to. A run that several figures need is there once."""
    missing: dict[Path, dict[str, Job]] = {}
    for need in (need for exhibit in exhibits for need in exhibit.needs(source.scale).values()):
        if not benchmarks or need.benchmark in benchmarks:
            missing.setdefault(source.folder_for(need), {}).update({job.name: job for job in source.missing(need)})
    return {folder: list(jobs.values()) for folder, jobs in sorted(missing.items()) if jobs}


def retrain(
    exhibits: Iterable[Exhibit],
    source: Source,
    benchmarks: Collection[str] = (),
    say: Callable[[str], object] = print,
    device: str = "auto",
    **options: Any,
) -> SweepReport:
    """Make the missing runs in `source.folder`. `options` are those of `cl.sweep`. Repeat the call to resume it."""
    report, folders, seconds = SweepReport(), missing_jobs(exhibits, source, benchmarks), 0.0
    unusable: set[str] = set()
    for jobs in folders.values():
        for job in list(jobs):
            try:
                if job.benchmark_name not in unusable:
                    seconds += estimate_seconds(job, device)
                    continue
            except OSError as error:  # its data set cannot be had; the other figures can still be made
                unusable.add(job.benchmark_name)
                report.failures.append((job, f"{error} No run on {job.benchmark_name} was made."))
            jobs.remove(job)
    count = sum(map(len, folders.values()))
    plan = f"{counted(count, 'run')} to make, in {source.folder}"
    say(f"{plan}: {_roughly(seconds)}." if count else f"{plan}.")
    for folder, jobs in folders.items():
        if folder == source.folder / TIMED and jobs:
            say(f"The last {len(jobs)} are timed, and run one at a time. Leave the machine idle.")
            options |= {"workers": 1}
        part = sweep(jobs, folder, device=device, **options)
        report.results += part.results
        report.failures += part.failures
    return report


def estimate_seconds(job: Job, device: str) -> float:
    """A few plain steps timed here, times the run's length, times what the method cost in the recorded runs."""
    settings = job.configured()[1]
    lengths, per_image = _pace(job.benchmark_name, str(job.scale), settings.network, device)
    return _OVERHEAD * _relative_cost(job.method_name) * per_image * settings.epochs * sum(lengths[: settings.tasks])


@cache
def _pace(benchmark: str, scale: str, network: str, device: str) -> tuple[list[int], float]:
    """Each task's number of images, and the seconds that fine-tuning spends on one."""
    trainer = Job("finetune", benchmark, scale, settings={"network": network}).prepare(device)
    method, task, paces = trainer.method, trainer.task(0), []
    optimizer = make_optimizer(method.trainable(task), trainer.settings)
    with own_random_stream(trainer.device), torch.enable_grad():
        for images, labels in islice(task.batches(), _TRIAL_STEPS):
            start = time.perf_counter()
            method.loss(images, labels, task).backward()
            optimizer.step()
            trainer.network.shared_weights()[0].sum().item()  # so that a GPU has finished
            paces.append((time.perf_counter() - start) / len(images))
    return [len(each.train) for each in trainer.benchmark.tasks], float(np.median(paces))


@cache
def _relative_cost(method: str) -> float:
    found = (records_of(Job(name, CIFAR)) for name in (method, "finetune"))
    own, plain = ([run.seconds for run in runs if run.seed in SEEDS] for runs in found)
    return float(np.mean(own) / np.mean(plain)) if own and plain else 1.0


def _roughly(seconds: float) -> str:
    amount = f"{seconds / 3600:.0f} hours" if seconds > 7200 else f"{max(1, round(seconds / 60))} min"
    return f"roughly {amount} one after another, and less with several workers or with early stopping"
