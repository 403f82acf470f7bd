"""The one way to find a job's files in a folder. A file is used only if it holds the very run that is asked for."""

import glob
import itertools
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cltoolkit import migrate
from cltoolkit.experiments.job import Job
from cltoolkit.results import Result, load_result
from cltoolkit.storage import decode_checkpoint, write_atomically
from cltoolkit.trainers.provenance import differences, identity
from cltoolkit.version import __version__


def find(job: Job, folder: Path) -> tuple[str, Job]:
    """The name of the job's files in this folder, and the job as it was begun there, perhaps by an earlier release."""
    if not files_named(folder, job.name) and any(folder.glob(f"*_seed{job.seed}.*")):
        for earlier in job.as_released():
            for name in dict.fromkeys([earlier.name, earlier.name_for(None)]):  # release 0.1 took no digest of code
                if (found := released_files(folder, name)) and _hold(found, earlier):
                    return name, going_on_as(earlier, job, found[0])
        _explain_corrected_reading(job, folder)
    return free_name(job, folder), job


def free_name(job: Job, folder: Path) -> str:
    """The first name under which the folder has nothing, or has this job's run."""
    return next(name for name in numbered_names(job) if _hold(files_named(folder, name), job))


def numbered_names(job: Job) -> Iterator[str]:
    """NAME, NAME-2, NAME-3, ... A file that has become stale stays, and the run takes the next name."""
    yield (first := job.name)
    yield from (f"{first}-{number}" for number in itertools.count(2))


def files_named(folder: Path, name: str) -> list[Path]:
    return [path for suffix in (".json", ".ckpt") if (path := folder / f"{name}{suffix}").exists()]


def saved_in(path: Path) -> Result:
    """The result in a file of either kind."""
    if path.suffix == ".json":
        return load_result(path)
    return Result.from_dict(decode_checkpoint(path.read_bytes(), path).get("result"), path)


def released_files(folder: Path, name: str) -> list[Path]:
    """The result and the checkpoint of this name, if an earlier release began them."""
    found = files_named(folder, name)
    with suppress(ValueError):  # it is damaged, and whoever opens it will say so
        return found if found and migrate.is_earlier(saved_in(found[0]).provenance) else []
    return found


def going_on_as(earlier: Job, job: Job, path: Path) -> Job:
    """`earlier`, with a warning if its settings are not the job's."""
    if changed := [f"{name}={value!r}" for name, value in earlier.unlike(job).items()]:
        warnings.warn(
            f"{path} was begun under an earlier preset, and keeps {', '.join(changed)}. "
            "For today's preset, move it away.",
            stacklevel=4,
        )
    return earlier


def _hold(paths: list[Path], job: Job) -> bool:
    """Whether these files are of this job's run.

    Another release's file cannot tell whether today's code was edited. So we note beside it what we first took it for.
    """
    for path in paths:
        try:
            there = identity(saved_in(path))
        except ValueError:  # it is damaged, and whoever opens it will say so
            continue
        try:
            here = job.identity()
        except Exception:  # the user's code can fail in any way, and the run will report it
            return False
        note = path.with_name(f".{path.stem}.{__version__}")
        if differences(there, here) or (note.exists() and differences(json.loads(note.read_bytes()), _as_json(here))):
            return False
        if there.get("cltoolkit") != __version__ and not note.exists():
            with suppress(OSError):  # an archive that can only be read
                write_atomically(note, json.dumps(_as_json(here)).encode())
    return True


def _as_json(facts: dict[str, object]) -> dict[str, object]:
    return facts | {"settings": {}}  # JSON would turn their tuples into lists, and the file itself has them


def _explain_corrected_reading(job: Job, folder: Path) -> None:
    """An unfinished run whose data is now read differently has another name, and would be passed over in silence."""
    for path in folder.glob(f"{glob.escape(job.name_for(None).rsplit('_', 2)[0])}_*_seed{job.seed}.ckpt"):
        with suppress(ValueError):
            unfinished = not path.with_suffix(".json").exists() and not isinstance(job.benchmark, str)
            if unfinished and (why := migrate.on_corrected_reading(saved_in(path), job.benchmark)):
                warnings.warn(f"{path} is of other data. {why}It is left as it is.", stacklevel=4)
