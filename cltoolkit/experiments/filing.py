"""Finding a job's files in a folder, which an earlier release may have begun under another preset."""

import warnings
from pathlib import Path

from cltoolkit import migrate
from cltoolkit.experiments.job import Job
from cltoolkit.results import Result, load_result
from cltoolkit.trainers.checkpoint import decode


def filed(job: Job, folder: Path) -> tuple[str, Job]:
    """The job's name in this folder, and the job as it was begun there."""
    if _files(folder, name := job.name) or not any(folder.glob(f"*_seed{job.seed}.*")):
        return name, job
    for earlier in job.as_released():
        if job.code and (unmarked := released_files(folder, earlier.name_for(None))):
            warnings.warn(
                f"{unmarked[0]} does not say which code made it, and is taken to be from today's {job.method_name}. "
                f"It is now called {earlier.name}; delete it if you have edited the method.",
                stacklevel=4,
            )
            try:
                for path in unmarked:  # so that later edits are noticed
                    path.rename(path.with_stem(earlier.name))
            except OSError:  # an archive that can only be read
                return earlier.name_for(None), going_on_as(earlier, job, unmarked[0])
        if found := released_files(folder, earlier.name):
            return earlier.name, going_on_as(earlier, job, found[0])
    return name, job


def released_files(folder: Path, name: str) -> list[Path]:
    """The result and the checkpoint of this name, if an earlier release began them."""
    found = _files(folder, name)
    try:
        return found if found and migrate.is_earlier(_saved_in(found[0]).provenance) else []
    except ValueError:  # it is damaged, and whoever opens it will say so
        return found


def _saved_in(path: Path) -> Result:
    if path.suffix == ".json":
        return load_result(path)
    return Result.from_dict(decode(path.read_bytes(), path).get("result"), path)


def going_on_as(earlier: Job, job: Job, path: Path) -> Job:
    """`earlier`, with a warning if its settings are not the job's."""
    if changed := [f"{name}={value!r}" for name, value in earlier.unlike(job).items()]:
        warnings.warn(
            f"{path} was begun under an earlier preset, and keeps {', '.join(changed)}. "
            "For today's preset, move it away.",
            stacklevel=4,
        )
    return earlier


def _files(folder: Path, name: str) -> list[Path]:
    return [path for suffix in (".json", ".ckpt") if (path := folder / f"{name}{suffix}").exists()]
