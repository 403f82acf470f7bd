"""`run` and `prepare`: from names to a result."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from cltoolkit.data import Benchmark
from cltoolkit.experiments.job import Job, MethodLike
from cltoolkit.files import cache_folder, write_atomically
from cltoolkit.results import Result
from cltoolkit.trainers import Trainer

Progress = bool | Callable[[int, int], object]  # a bar or none, or a function of (tasks done, tasks in all)

_last_result: Result | None = None


def prepare(
    method: MethodLike,
    benchmark: str | Benchmark,
    scale: str | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    **settings: Any,
) -> Trainer:
    """The run that `run` would make, not yet started, to step through with `learn_task`."""
    return Job(method, benchmark, scale, seed, settings).prepare(device)


def run(
    method: MethodLike,
    benchmark: str | Benchmark,
    scale: str | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    tasks: int | None = None,
    epochs: int | None = None,
    *,
    checkpoint: str | os.PathLike[str] | bool | None = None,
    progress: Progress = True,
    **settings: Any,
) -> Result:
    """Train a method on a benchmark. Whatever is omitted comes from the preset.

    With a path as `checkpoint`, the run is saved there after every task, and goes on from there if the file exists.
    With True the file is in the user's cache, and is removed at the end; that is the default for named methods above
    `quick` scale, so repeating an interrupted call resumes it. `last_result()` has the tasks that were finished.
    """
    global _last_result
    job = Job(method, benchmark, scale, seed, {"tasks": tasks, "epochs": epochs, **settings})
    if checkpoint is None:
        checkpoint = job.scale != "quick" and isinstance(method, str)
    if isinstance(checkpoint, bool):
        path = cache_folder() / "checkpoints" / f"{job.name}.ckpt" if checkpoint else None
    elif isinstance(checkpoint, str | os.PathLike):
        path = Path(checkpoint).expanduser()
    else:
        raise ValueError(f"checkpoint must be the path of a file, True or False, but it is {checkpoint!r}.")

    trainer = job.prepare(device)
    if path and path.is_file():
        trainer.resume(path.read_bytes(), path)
    elif path:
        write_atomically(path, trainer.checkpoint())  # so that a path we cannot write to fails before the work
    _last_result = trainer.result
    with _reporting(trainer, progress) as report:
        try:
            while not trainer.finished:
                _last_result = trainer.learn_task()
                if path:
                    write_atomically(path, trainer.checkpoint())
                report()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{len(trainer.result.tasks)} of {trainer.length} tasks were finished; cl.last_result() has them."
                + " Repeat the call to go on from there." * bool(path)
            )
            raise
    if path and checkpoint is True:
        path.unlink(missing_ok=True)
    return trainer.result


def last_result() -> Result:
    """The finished tasks of the latest `run`, also when it was interrupted or failed."""
    if _last_result is None:
        raise ValueError("No run has been started yet. Call cl.run first.")
    return _last_result


def progress_bar(shown: bool, **options: Any) -> Any:
    """A widget in a notebook, a line in a terminal, and nothing in a log file."""
    from tqdm.auto import tqdm

    return tqdm(disable=not (shown and ("ipykernel" in sys.modules or sys.stderr.isatty())), leave=False, **options)


@contextmanager
def _reporting(trainer: Trainer, progress: Progress) -> Iterator[Callable[[], object]]:
    if callable(progress):
        yield lambda: progress(len(trainer.result.tasks), trainer.length)
        return
    with progress_bar(
        progress, desc=trainer.result.method, total=trainer.length, initial=len(trainer.result.tasks), unit="task"
    ) as bar:
        trainer.show_progress = lambda text: bar.set_postfix_str(text, refresh=trainer.result.scale != "quick")
        yield bar.update
