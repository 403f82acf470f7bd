"""A model's parameters and buffers, and which of them a projection can protect."""

import difflib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from torch import Tensor, nn

from cltoolkit.memories import MAX_DIM

_PROJECTABLE = (nn.Linear, nn.Conv1d, nn.Conv2d)
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
_KINDS = {
    "normalisation": _NORMS,
    "embedding": (nn.Embedding, nn.EmbeddingBag),
    "attention's packed weights": (nn.MultiheadAttention,),
    "parametrised weight": (nn.utils.parametrize.ParametrizationList,),
}


@dataclass
class Item:
    """One parameter or buffer. A tied one has several names, and an owner for each."""

    tensor: Tensor
    is_buffer: bool
    owners: dict[str, nn.Module] = field(default_factory=dict)

    @property
    def layers(self) -> list[nn.Module]:
        return list(dict.fromkeys(self.owners.values()))

    @property
    def groups(self) -> int:
        return getattr(self.layers[0], "groups", 1)

    def named_by(self, patterns: Iterable[str]) -> list[str]:
        return [name for name in self.owners if any(_matches(name, pattern) for pattern in patterns)]

    def obstacle(self) -> str:
        """Why API Proposition 1 does not cover this tensor, or "" for the weight of a stock linear or conv layer."""
        if self.is_buffer:
            return "running statistic" if isinstance(self.layers[0], _NORMS) else "buffer"
        obstacles = [_obstacle(owner, name.rpartition(".")[2]) for name, owner in self.owners.items()]
        if all(obstacles):
            return obstacles[0]
        if any(obstacles) or any(getattr(layer, "groups", 1) != self.groups for layer in self.layers):
            return "tied to another kind of layer"
        return "" if self.tensor.is_floating_point() and self.tensor.numel() else "holds no real numbers"


def take_inventory(model: nn.Module) -> dict[str, Item]:
    """Every parameter and buffer, once, under its first name."""
    items: dict[int, Item] = {}
    for prefix, module in model.named_modules(remove_duplicate=False):
        for is_buffer, tensors in ((False, module._parameters), (True, module._buffers)):
            for key, tensor in tensors.items():
                if tensor is not None:
                    item = items.setdefault(id(tensor), Item(tensor, is_buffer))
                    item.owners[f"{prefix}.{key}" if prefix else key] = module
    return {next(iter(item.owners)): item for item in items.values()}


def without_excluded(items: dict[str, Item], patterns: tuple[str, ...]) -> dict[str, Item]:
    guarded = {}
    for name, item in items.items():
        excluded = item.named_by(patterns)
        if not excluded:
            guarded[name] = item
        elif others := [other for other in item.owners if other not in excluded]:
            raise ValueError(
                f"{excluded[0]} is excluded, but it is the same tensor as {others[0]}, which is not. "
                "Exclude both or neither."
            )
    return guarded


def checked_patterns(option: str, patterns: str | Iterable[str], model: nn.Module) -> tuple[str, ...]:
    """The names given as `exclude` or `freeze`, once each is known to match something in the model."""
    names = [name for name, _ in model.named_modules(remove_duplicate=False) if name]
    names += [name for item in take_inventory(model).values() for name in item.owners]
    given = tuple(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else (patterns,)
    for pattern in given:
        if not isinstance(pattern, str):
            raise ValueError(f"{option} takes names, such as ['head'], and not a {type(pattern).__name__}.")
        if not any(_matches(name, pattern) for name in names):
            nearest = [name for name in names if name.endswith(f".{pattern}")]
            nearest += difflib.get_close_matches(pattern, names, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            parts = ", ".join(name for name in names if "." not in name)
            raise ValueError(f"{option} has {pattern!r}, which matches nothing.{hint} The model's parts are: {parts}.")
    return given


def reasons_to_freeze(items: dict[str, Item], freeze: tuple[str, ...]) -> dict[str, str]:
    """Why each tensor cannot be projected, or "". Refuses a layer that is too wide."""
    for name, item in items.items():
        _check_size(name, item, frozen=bool(item.named_by(freeze)))
    addresses = Counter(item.tensor.data_ptr() for item in items.values() if not item.obstacle())
    reasons = {}
    for name, item in items.items():
        reasons[name] = "named in freeze" if item.named_by(freeze) else item.obstacle()
        if not reasons[name] and addresses[item.tensor.data_ptr()] > 1:
            reasons[name] = "shares its storage"
    return reasons


def _check_size(name: str, item: Item, frozen: bool) -> None:
    if nn.parameter.is_lazy(item.tensor):
        raise ValueError(f"{name} is lazy and has no shape yet. Run one batch through the model first.")
    if not frozen and not item.obstacle() and (dim := item.tensor.shape[1:].numel()) > MAX_DIM:
        raise ValueError(
            f"{name} takes inputs of {dim:,} numbers, and the limit is {MAX_DIM:,}. Pool before that layer, or pass "
            f"freeze=[{name!r}] to keep it fixed after the first task, or exclude=[{name!r}] to leave it unprotected."
        )


def _matches(name: str, pattern: str) -> bool:
    """ "head" matches head.weight and head.0.bias, but not header.weight."""
    return f"{name}.".startswith(f"{pattern}.") or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _obstacle(owner: nn.Module, key: str) -> str:
    if key.endswith("bias") and not isinstance(owner, _NORMS):
        return "bias"
    if not isinstance(owner, _PROJECTABLE):
        return next(
            (kind for kind, types in _KINDS.items() if isinstance(owner, types)), "not Linear, Conv1d or Conv2d"
        )
    if key != "weight":
        return "parametrised weight" if key.startswith("weight_") else "extra parameter"
    stock = next(kind for kind in _PROJECTABLE if isinstance(owner, kind))
    # Another forward may pad or rescale, and then the layer's input is not what its weight multiplies.
    for method in ("forward", "_conv_forward"):
        if getattr(getattr(owner, method, None), "__func__", None) is not getattr(stock, method, None):
            return "layer has its own forward"
    return ""
