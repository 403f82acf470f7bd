"""Many runs, on any `concurrent.futures` executor.

A worker gets a job and its checkpoint as bytes, learns a task or a few, and sends back the new checkpoint. Only the
client touches the disk, so workers need not share one, and a lost worker costs only its latest work.
"""

import itertools
import math
import os
import pickle
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cltoolkit.data import Benchmark
from cltoolkit.experiments.executors import Workers, own_device, workers_for
from cltoolkit.experiments.filing import find, saved_in
from cltoolkit.experiments.job import Job, MethodLike
from cltoolkit.experiments.running import keep_checkpoint
from cltoolkit.progress import progress_bar
from cltoolkit.results import Result, load_result
from cltoolkit.storage import check_writable, make_folder, write_or_rescue
from cltoolkit.trainers.provenance import IMPORTED_SOURCE, library_digest

MAX_JOBS = 100_000
SECONDS_PER_TRIP = 3.0  # tasks quicker than this share a trip to the worker, and so a checkpoint
_ATTEMPTS = 3  # for a task whose worker dies
_WHY_WORKERS_DIE = (
    " If memory ran out, use fewer workers. In a script, call cl.sweep under `if __name__ == '__main__':`."
)


@dataclass
class SweepReport:
    results: list[Result] = field(default_factory=list)  # in the order of the jobs, with those that were done before
    failures: list[tuple[Job, str]] = field(default_factory=list)
    skipped: int = 0
    checkpoints: list[Path] = field(default_factory=list)  # one for each result, if the models were kept

    def __repr__(self) -> str:
        counts = f"{len(self.results) - self.skipped} run, {self.skipped} done before, {len(self.failures)} failed"
        return "\n".join([counts, *(f"FAILED {job.command}\n  {reason}" for job, reason in self.failures)])


def grid(
    methods: MethodLike | Iterable[MethodLike],
    benchmark: str | Benchmark,
    scale: str | None = None,
    seeds: Iterable[int] = (0,),
    vary: Mapping[str, Iterable[Any]] | None = None,
    **settings: Any,
) -> list[Job]:
    """A job for each method, seed and combination of the values in `vary`. `settings` hold for all of them."""
    if not isinstance(vary, Mapping | None):
        raise ValueError(f"vary must be a dict such as {{'epsilon': [0.9, 0.97]}}, but it is {vary!r}.")
    chosen = methods if isinstance(methods, Iterable) and not isinstance(methods, str) else [methods]
    axes: list[list[Any]] = []
    for name, values in (("methods", chosen), ("seeds", seeds), *(vary or {}).items()):
        axes.append(list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [])
        if not axes[-1]:
            raise ValueError(f"{name} must be a list of at least one value to try, but it is {values!r}.")
    if (count := math.prod(map(len, axes))) > MAX_JOBS:
        raise ValueError(f"This grid has {count:,} runs, and the limit is {MAX_JOBS:,}. Vary fewer settings at once.")
    return [
        Job(method, benchmark, scale, seed, settings | dict(zip(vary or {}, values, strict=True)))
        for method, seed, *values in itertools.product(*axes)
    ]


def sweep(
    jobs: Iterable[Job],
    out: str | os.PathLike[str],
    *,
    device: str = "auto",
    workers: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    keep_models: bool = False,
) -> SweepReport:
    """Run the jobs, and save each result in the folder `out`.

    What is already there is skipped, what was begun is resumed, and a run that fails is reported while the others go
    on. A file from other code or data stays, and its run is made again beside it.

    Runs go to local processes, or to your own `executor`, or to the Dask `scheduler` at this address. `workers` is
    how many are in progress at once. With `keep_models`, each run's last checkpoint stays, for `load_model`.
    """
    listed = list(jobs) if isinstance(jobs, Iterable) else [jobs]
    if not all(isinstance(job, Job) for job in listed):
        raise ValueError("A sweep takes jobs and a folder, as in cl.sweep(cl.grid('api', benchmark), 'runs').")
    from_main = any(getattr(job.method, "__module__", None) == "__main__" for job in listed)
    if from_main and not (executor or scheduler or hasattr(sys.modules["__main__"], "__file__")):
        raise ValueError(
            "Worker processes cannot see a method that is defined in a notebook. "
            "Import it from a file, or pass executor=concurrent.futures.ThreadPoolExecutor(1)."
        )
    if not (executor or scheduler or all(_can_be_sent(job.make_body) for job in listed)):
        with ThreadPoolExecutor(1) as here:
            return sweep(listed, out, device=device, executor=here, progress=progress, keep_models=keep_models)
    make_folder(folder := Path(out).expanduser())
    by_name = dict(find(job, folder) for job in listed)  # each job once
    waiting = deque(name for name in by_name if not _is_done(folder, name, keep_models))
    done_before, failures = set(by_name) - set(waiting), {}
    if waiting:
        check_writable(folder / f"{max(waiting, key=len)}.json")
        with workers_for([by_name[name] for name in waiting], device, workers, executor, scheduler) as pool:
            failures = _work_through(waiting, by_name, folder, pool, progress, keep_models)

    report = SweepReport()
    for name, job in by_name.items():
        if name not in failures:
            try:
                report.results.append(load_result(folder / f"{name}.json"))
                report.skipped += name in done_before
                if keep_models:
                    report.checkpoints.append(folder / f"{name}.ckpt")
            except (OSError, ValueError) as error:
                failures[name] = f"{error} It was left as it is; delete it to run this job again."
        if name in failures:
            report.failures.append((job, failures[name]))
    return report


def _is_done(folder: Path, name: str, with_model: bool) -> bool:
    if not (folder / f"{name}.json").exists() or not with_model:
        return (folder / f"{name}.json").exists()
    try:
        model = saved_in(folder / f"{name}.ckpt")
    except (OSError, ValueError):
        return False
    return len(model.tasks) == model.settings["tasks"]


def _can_be_sent(make_body: object) -> bool:
    """To a worker process, which sees no lambda and nothing that a notebook defines."""
    try:
        return b"__main__" not in pickle.dumps(make_body)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def advance(job: Job, checkpoint: bytes | None, device: str, keep: bool, library: str) -> tuple[Result, bytes | None]:
    """A worker's part: go on for a task or a few. Returns the result so far, and a checkpoint if one is needed."""
    if IMPORTED_SOURCE not in library:
        raise ValueError("This worker has other code of cltoolkit than the sweep began with. Start both again.")
    trainer, start = job.prepare(own_device(device), library), time.monotonic()
    if checkpoint is not None:
        trainer.resume(checkpoint, f"{job.name}.ckpt")
    while not trainer.finished:
        trainer.learn_task()
        if time.monotonic() - start >= SECONDS_PER_TRIP:
            break
    return trainer.result, None if trainer.finished and not keep else trainer.checkpoint()


def _work_through(
    waiting: deque[str], jobs: dict[str, Job], folder: Path, pool: Workers, progress: bool, keep: bool
) -> dict[str, str]:
    """Returns the reason for each job that failed."""
    failures: dict[str, str] = {}
    lost: Counter[str] = Counter()
    work = partial(advance, keep=keep, library=library_digest())
    unwritten: dict[str, bytes] = {}  # checkpoints that the folder would not take
    running: dict[Future[Any], tuple[str, int]] = {}  # -> the job's name, and the slot that it occupies
    with progress_bar(progress, desc="sweep", total=len(waiting), unit="run") as bar:
        try:
            while waiting or running:
                for slot in sorted(set(range(pool.slots())) - {slot for _, slot in running.values()})[: len(waiting)]:
                    name = waiting.popleft()
                    path = folder / f"{name}.ckpt"
                    saved = unwritten.get(name) or (path.read_bytes() if path.exists() else None)
                    running[pool.submit(slot, work, jobs[name], saved)] = name, slot
                for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
                    name, _ = running.pop(future)
                    try:
                        result, checkpoint = future.result()
                    except Exception as error:
                        lost[name] += 1
                        if isinstance(error, BrokenExecutor) and lost[name] < _ATTEMPTS:
                            waiting.appendleft(name)
                        else:
                            failures[name] = f"{type(error).__name__}: {error}"
                            if isinstance(error, BrokenExecutor):
                                failures[name] += _WHY_WORKERS_DIE
                            bar.update()
                        continue
                    unwritten.pop(name, None)
                    if checkpoint is None or len(result.tasks) == result.settings["tasks"]:
                        failures |= _save(result, checkpoint, folder, name)
                        bar.update()
                    else:
                        if not keep_checkpoint(folder / f"{name}.ckpt", checkpoint):
                            unwritten[name] = checkpoint
                        waiting.appendleft(name)  # finish what is begun before beginning more
                    del lost[name]
        finally:
            for future in running:
                future.cancel()
    return failures


def _save(result: Result, model: bytes | None, folder: Path, name: str) -> dict[str, str]:
    """The failure, if there is one. It says where the result went instead."""
    try:
        result.save(folder / f"{name}.json")
        if model is None:
            (folder / f"{name}.ckpt").unlink(missing_ok=True)
        else:
            write_or_rescue(folder / f"{name}.ckpt", model)
    except OSError as error:
        return {name: str(error)}
    return {}
