"""GPM without a run of its own. DualGPM protects the same space, so only what is stored differs."""

from dataclasses import replace
from typing import Any

from cltoolkit.results import Result

DERIVED = "derived"  # the origin of such a result
NOTE = "GPM is derived from DualGPM's run: the same protected space, with a vector stored for each of its dimensions"


def as_gpm(dualgpm: Result) -> Result:
    return replace(dualgpm, method="gpm", origin=DERIVED, tasks=[_storing_every_vector(task) for task in dualgpm.tasks])


def _storing_every_vector(task: dict[str, Any]) -> dict[str, Any]:
    scalars = [dim * rank for dim, rank in zip(task["dims"], task["ranks"], strict=True)]
    return task | {"stored": task["ranks"], "scalars": scalars, "store": sum(scalars)}
