"""An object's attributes as tensors and built-in values, which load without executing code, and back again."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_OBJECT = "state of an object"  # the key that marks one


def pack(value: Any, name: str) -> Any:
    """`value` as tensors and built-in values alone, which is all that a restricted load accepts."""
    if isinstance(value, nn.Parameter):
        return nn.Parameter(value.detach().cpu(), value.requires_grad)
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {pack(key, name): pack(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(pack(item, name) for item in value)
    if hasattr(value, "state_dict"):
        return {_OBJECT: pack(value.state_dict(), name)}
    raise TypeError(
        f"{name} holds a {type(value).__name__}, which a checkpoint cannot store. Keep tensors, numbers, lists and "
        "dicts there, or start its name with an underscore if it need not outlive a task."
    )


def unpack(saved: Any, present: Any, device: torch.device) -> Any:
    """Undo `pack`. Tensors go to `device`, and an object's state goes into its counterpart in `present`."""
    if isinstance(saved, nn.Parameter):
        if isinstance(present, nn.Parameter) and present.shape == saved.shape:  # it may be one of the network's own
            present.detach().copy_(saved.detach())
            return present
        return nn.Parameter(saved.detach().to(device), saved.requires_grad)
    if isinstance(saved, Tensor):
        return saved.to(device)
    if isinstance(saved, dict) and _OBJECT in saved:
        if not hasattr(present, "load_state_dict"):
            raise TypeError("To resume, a method must create its objects that have a state_dict in setup().")
        present.load_state_dict(saved[_OBJECT])
        return present
    if isinstance(saved, dict):
        present = present if isinstance(present, dict) else {}
        restored = copy.copy(present)  # a defaultdict stays one
        restored.clear()
        for key, item in saved.items():
            restored[key] = unpack(item, present.get(key), device)
        return restored
    if isinstance(saved, list | tuple):
        present = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
        return type(saved)(unpack(item, present.get(index), device) for index, item in enumerate(saved))
    return saved
