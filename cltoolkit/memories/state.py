"""A memory's saved state (docs/reference.md)."""

import copy
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor

from cltoolkit import migrate
from cltoolkit.storage import FileFormatError, check_header, header, pack, unpack

FORMAT_VERSION = 2


def encode_memory(memory: Any) -> dict[str, Any]:
    saved = {name: getattr(memory, name) for name in ("dim", *memory._SAVED)}
    own = {}
    for name, value in vars(memory).items():
        is_argument = (callable(value) or is_dataclass(value)) and not hasattr(value, "state_dict")
        if name not in saved and not is_argument and name not in memory._UNSAVED:
            try:
                own[name] = copy.deepcopy(pack(value, f"{type(memory).__name__}.{name}"))
            except TypeError:
                if not name.startswith("_"):
                    raise
    return {**header("memory", FORMAT_VERSION), "kind": type(memory).__name__, **saved} | ({"own": own} if own else {})


def decode_memory(memory: Any, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that this state gives the memory."""
    check_header(state, "memory", FORMAT_VERSION, "This state")
    if state.get("kind") != type(memory).__name__:
        raise FileFormatError(f"This state comes from a {state.get('kind')}; load it into one of those.")
    state = migrate.memory(state)
    values = {name: state.get(name) for name in ("dim", *memory._SAVED)}
    for name, value in values.items():
        present = getattr(memory, name)
        if not isinstance(value, type(present)):
            raise FileFormatError(f"This memory state is damaged: {name!r} is missing or of the wrong type.")
        if isinstance(value, Tensor):
            fits = present.ndim != 2 or (value.ndim == 2 and len(value) == values["dim"])
            if not fits or not value.isfinite().all():
                raise FileFormatError(f"This memory state is damaged: {name!r} is not a finite matrix that fits.")
            values[name] = value.cpu().double()
    if not isinstance(own := state.get("own", {}), dict):
        raise FileFormatError("This memory state is damaged: 'own' is not a dict.")
    return values | unpack(copy.deepcopy(own), vars(memory), torch.device("cpu"))
