"""What earlier releases stored, in today's form (docs/reference.md)."""

import sys
from importlib import import_module
from typing import Any

import torch
from torch import nn

from cltoolkit import subspace
from cltoolkit.storage import FileFormatError

# A setting that a stored run lacks was added since, and the run behaved as it does with this value.
ADDED_SETTINGS: dict[str, Any] = {"history": "sum", "start": "zero", "sharpness": 0.0}
_ADDED_BESIDE = {  # which runs have them
    "history": {"zeta_shared", "control"},
    "start": {"growing", "layer_samples"},
    "sharpness": {"grr_batches", "layer_samples"},
}

# Where a release's presets differed from today's, as rows of `presets.PRESETS`. None of its values followed the user's.
_UP_TO_0_2: list[tuple[str, str, str, dict[str, Any]]] = [
    ("*", "*", "*", ADDED_SETTINGS | {"rounding": "nearest"}),
    ("afec", "*", "quick laptop", {"expansion_strength": 1.0}),
    ("afec", "*", "paper", {"expansion_strength": 0.05}),
    ("ags-cl", "*", "laptop", {"strength": 6.0}),
    ("adns", "*", "paper", {"lr": 1e-4, "first_lr": 2e-4, "head_lr": 2e-3, "norm_lr": 1e-3}),
    ("*sgp", "*cifar100*", "paper", {"lr": 0.01, "min_lr": 1e-5, "alpha": 10.0}),
]
PRESETS = {  # newest first
    "0.2": _UP_TO_0_2,
    "0.1": [
        *_UP_TO_0_2,
        ("afec", "*", "laptop", {"strength": 20.0}),
        ("*", "cifar100-sup", "laptop", {"epochs": 5, "milestones": (4,), "batch_size": 64, "lr": 0.02}),
        ("joint er gem fs-dgpm ccll rcl", "cifar100-sup", "laptop", {"lr": 0.1}),
        ("a-gem rkr", "cifar100-sup", "laptop", {"lr": 0.05}),
        ("adam-nscl* connector adns", "cifar100-sup", "laptop", {"lr": 3e-3}),
        ("apd", "cifar100-sup", "laptop", {"lr": 2e-3}),
    ],
}
CHANGED_PROTOCOLS = (("cifar100-sup", "laptop"),)  # for every method at once

# A module that pickled networks name, and the one that has taken its place.
MODULES = {"cltoolkit.methods.trgp": "cltoolkit.methods.trust_region"}

_UNFOLDED = ("history", "_shared", "_energy", "_kept_shared", "_kept_residual")


def find_moved_modules() -> None:
    sys.modules.update({old: import_module(new) for old, new in MODULES.items()})


def is_earlier(provenance: dict[str, Any]) -> bool:
    """Whether an earlier release began this run. If not, its settings were chosen, and are no earlier preset."""
    return str(provenance.get("begun_by", provenance.get("cltoolkit"))).rpartition(".")[0] in PRESETS


def on_corrected_reading(saved: Any, benchmark: Any) -> str:
    """Why an earlier release's result may be of the same table as `benchmark`, and yet have another fingerprint."""
    other_data = saved.provenance.get("fingerprint") != benchmark.fingerprint
    if not (other_data and is_earlier(saved.provenance) and benchmark.input_kind == "vectors"):
        return ""
    return (
        "An earlier release began it. Tables with equal rows or large offsets are now read more exactly, so if yours "
        "is unchanged, that is why this run cannot go on. "
    )


def result(settings: dict[str, Any], tasks: list[dict[str, Any]]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A result's settings and measurements, with those that were added after it was made."""
    added = {name: ADDED_SETTINGS[name] for name, beside in _ADDED_BESIDE.items() if beside <= settings.keys()}
    # FS-DGPM did not record how many vectors it stores, which is one for each protected dimension.
    tasks = [{"stored": task["ranks"]} | task if "ranks" in task else task for task in tasks]
    return settings | {name: value for name, value in added.items() if name not in settings}, tasks


def outline(state: dict[str, Any], saved: Any, benchmark: Any, source: object) -> dict[str, Any]:
    """A checkpoint's description of its data. Release 0.1 stored none, so it is taken from the benchmark."""
    if "data" in state:
        return state["data"]
    if benchmark is None or benchmark.fingerprint != saved.provenance.get("fingerprint"):
        raise ValueError(
            f"{source} is from release 0.1, and does not describe its inputs and labels. "
            f"Pass the benchmark {saved.benchmark!r}, exactly as it was trained on, as benchmark=."
        )
    return benchmark.outline._asdict()


def guard(state: dict[str, Any]) -> dict[str, Any]:
    """A guard's saved state. Version 1 could not admit a tensor."""
    return state | {"admitted": []} if state["version"] == 1 else state


def with_task_maps(layer: nn.Module, *names: str, identity: object) -> None:
    """A layer or a norm that release 0.1 pickled has no maps of its own for each task."""
    for name in names:
        if not hasattr(layer, name):
            setattr(layer, name, identity)


def with_parts(network: Any, kinds: Any) -> None:
    """A network that release 0.1 pickled does not list its parts, and had none that cannot be protected."""
    if not hasattr(network, "parts"):
        network.parts = [part for part in network.body.modules() if isinstance(part, kinds)]
        network.unprotectable = []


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
