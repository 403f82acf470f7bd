"""What earlier releases stored, in today's form (docs/formats.md)."""

from typing import Any

import torch

from cltoolkit import subspace
from cltoolkit.files import FileFormatError

# A setting that a stored run lacks was added since, and the run behaved as it does with this value.
ADDED_SETTINGS: dict[str, Any] = {"history": "sum", "start": "zero"}

RELEASES = ("0.2", "0.1")  # those whose presets differed from today's, newest first

_UNFOLDED = ("history", "_shared", "_energy", "_kept_shared", "_kept_residual")


def presets_before_0_3(method: str, benchmark: str, scale: str) -> dict[str, Any]:
    """Where they differed from today's. Nor did any of their values follow the user's settings."""
    values = ADDED_SETTINGS | {"rounding": "nearest"}
    if method == "afec":
        values["expansion_strength"] = 0.05 if scale == "paper" else 1.0
    if method == "adns" and scale == "paper":
        values |= {"lr": 1e-4, "first_lr": 2e-4, "head_lr": 2e-3, "norm_lr": 1e-3}
    if method in ("sgp", "api+sgp") and scale == "paper" and "cifar100" in benchmark:
        values |= {"lr": 0.01, "min_lr": 1e-5, "alpha": 10.0}
    return values


def is_earlier(provenance: dict[str, Any]) -> bool:
    """Whether one of `RELEASES` began this run. If not, its settings were chosen, and are no earlier preset."""
    return str(provenance.get("begun_by", provenance.get("cltoolkit"))).rpartition(".")[0] in RELEASES


def memory(state: dict[str, Any]) -> dict[str, Any]:
    """A memory's saved state. Version 2 changed only what Space Decoupling saves."""
    if state["version"] > 1:
        return state
    try:
        return decoupling(state)
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise FileFormatError("This memory state is damaged: its matrices are missing, or do not fit.") from error


def decoupling(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a `SpaceDecoupling`, saved or pickled. It used to hold the history, I and the energy apart."""
    if "_energy" not in state:
        return state
    history, shared, energy, *kept = (subspace.widen(state[name]) for name in _UNFOLDED)
    if state["task_columns"]:  # they point into the history, so its columns stay. I is some of them.
        columns = (shared.square().sum(1) > 0.5).nonzero().flatten().tolist()
    else:
        columns = list(range(shared.shape[1]))
        history, energy = subspace.lead_with(shared, history, energy)
    unused = ~torch.cat([shared, *kept], dim=1).any(1)  # in the printed order, the last task's columns
    newest = int(unused.flip(0).cumprod(0).sum())
    others = {name: value for name, value in state.items() if name not in _UNFOLDED}
    return others | {"_folded": subspace.fold(history, energy), "shared_columns": columns, "newest": newest}
