"""`run` and `prepare`: from names to a result."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import filelock
import torch

from cltoolkit import migrate
from cltoolkit.data import Benchmark
from cltoolkit.experiments.filing import find, free_name, going_on_as
from cltoolkit.experiments.job import Job, MethodLike
from cltoolkit.progress import progress_bar
from cltoolkit.results import Result
from cltoolkit.storage import cache_folder, check_writable, decode_checkpoint, write_atomically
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

    `network` is a name, or a function that returns your own `nn.Module`, from inputs to features. With
    `class_incremental=True` the last model is also scored without the task's identity.

    With a path as `checkpoint`, the run is saved there after every task, and goes on from there if the file exists.
    With True the file is in the user's cache, and is removed at the end; that is the default for named methods and
    networks above `quick` scale, so repeating an interrupted call resumes it. `last_result()` has the tasks that were
    finished, and `load_model(path)` the model. Above `quick` scale, the result is also kept in the cache.
    """
    job = Job(method, benchmark, scale, seed, {"tasks": tasks, "epochs": epochs, **settings})
    if checkpoint is None:
        checkpoint = job.scale != "quick" and isinstance(method, str) and job.make_body is None
    path: Path | None = None
    if checkpoint is True:
        name, job = find(job, folder := cache_folder() / "checkpoints")
        path = folder / f"{name}.ckpt"
    elif isinstance(checkpoint, str | os.PathLike):
        path = Path(checkpoint).expanduser()
    elif checkpoint is not False:
        raise ValueError(f"checkpoint must be the path of a file, True or False, but it is {checkpoint!r}.")

    with _alone_with(path) if path else nullcontext():
        result = _train(job, path, device, progress)
        if job.scale != "quick":
            _keep_result(job, result, say=progress is True)
        if path and checkpoint is True:
            path.unlink(missing_ok=True)
    return result


def _train(job: Job, path: Path | None, device: str | torch.device, progress: Progress) -> Result:
    global _last_result
    trainer = _resumed(job, path, device) if path and path.is_file() else job.prepare(device)
    if path and not trainer.finished:
        check_writable(path)
        write_atomically(path, trainer.checkpoint())  # so that a state which cannot be stored fails before the work
    _last_result = trainer.result
    if progress is True and trainer.result.tasks:
        print(f"Going on from a checkpoint, with {len(trainer.result.tasks)} of {trainer.length} tasks learned.")
    with _reporting(trainer, progress) as report:
        try:
            while not trainer.finished:  # API Algorithm 2, line 6; SD Algorithm 3, line 2
                _last_result = trainer.learn_task()
                if path:
                    keep_checkpoint(path, trainer.checkpoint())
                report()
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{len(trainer.result.tasks)} of {trainer.length} tasks were finished; cl.last_result() has them. "
                + ("Repeat the call to go on from there." if path else "Repeat the call to start afresh.")
            )
            raise
    return trainer.result


@contextmanager
def _alone_with(path: Path) -> Iterator[None]:
    """Two runs that wrote one checkpoint would each replace the other's model. A kill frees the lock."""
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another run is using {path} just now. Give each run a checkpoint of its own.") from None
    except (OSError, NotImplementedError):  # a folder that can only be read, or a file system without locks
        pass
    try:
        yield
    finally:
        with suppress(OSError):
            os.remove(lock.lock_file)
        lock.release()


def _keep_result(job: Job, result: Result, say: bool) -> None:
    path = (folder := cache_folder() / "results") / f"{free_name(job, folder)}.json"
    try:
        result.save(path)
    except OSError as error:  # it says where the result went instead
        warnings.warn(str(error), stacklevel=3)
    else:
        if say:
            print(f"The result is kept in {str(path).replace(str(Path.home()) + os.sep, '~' + os.sep, 1)}")


def last_result() -> Result:
    """The finished tasks of the latest `run`, also when it was interrupted or failed."""
    if _last_result is None:
        raise ValueError("No run has been started yet. Call cl.run first.")
    return _last_result


def _resumed(job: Job, path: Path, device: str | torch.device) -> Trainer:
    content = path.read_bytes()
    saved = Result.from_dict(decode_checkpoint(content, path).get("result"), path)
    for earlier in job.as_released() if migrate.is_earlier(saved.provenance) else ():
        if all(saved.settings.get(name) == value for name, value in earlier.all_settings.items() if name != "tasks"):
            job = going_on_as(earlier, job, path)
            break
    trainer = job.prepare(device)
    trainer.resume(content, path)
    return trainer


def keep_checkpoint(path: Path, content: bytes) -> bool:
    """A checkpoint that cannot be written must not end the run that it is there to protect."""
    try:
        write_atomically(path, content)
    except OSError as error:
        warnings.warn(f"The run goes on, but {path} could not be updated: {error.strerror or error}", stacklevel=3)
        return False
    return True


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
