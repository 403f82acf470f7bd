"""A model's parameters and buffers, and which of them a projection can protect."""

import difflib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from torch import Tensor, nn

from cltoolkit.memories import MAX_DIM
from cltoolkit.models.inputs import transposed_linears

NAMED = "named in freeze"
UNSEEN = "saw no input"  # the one reason for freezing that a later task can lift
IDLE = "needed no gradient when remembered"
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

    @property
    def transposed(self) -> bool:
        return isinstance(self.layers[0], transposed_linears())

    @property
    def dim(self) -> int:
        """The length of one input to a weight."""
        return len(self.tensor) if self.transposed else self.tensor.shape[1:].numel()

    def named_by(self, patterns: Iterable[str]) -> list[str]:
        return [name for name in self.owners if any(_matches(name, pattern) for pattern in patterns)]

    def obstacle(self) -> str:
        """Why API Proposition 1 does not cover this tensor, or "" for the weight of a stock linear or conv layer."""
        if self.is_buffer:
            return "running statistic" if isinstance(self.layers[0], _NORMS) else "buffer"
        obstacles = [_obstacle(owner, name.rpartition(".")[2]) for name, owner in self.owners.items()]
        if all(obstacles):
            return obstacles[0]
        layouts = {(getattr(layer, "groups", 1), isinstance(layer, transposed_linears())) for layer in self.layers}
        if any(obstacles) or len(layouts) > 1:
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


def reasons_to_freeze(items: dict[str, Item], freeze: tuple[str, ...], others: Mapping[str, str]) -> dict[str, str]:
    """Why each tensor cannot be projected, or "". `others` are the caller's reasons. Refuses a too wide layer."""
    if lazy := [name for name, item in items.items() if nn.parameter.is_lazy(item.tensor)]:
        raise ValueError(f"{lazy[0]} is lazy and has no shape yet. Run one batch through the model first.")
    addresses = Counter(item.tensor.data_ptr() for item in items.values() if not item.obstacle())
    reasons = {}
    for name, item in items.items():
        reasons[name] = NAMED if item.named_by(freeze) else item.obstacle() or others.get(name, "")
        if not reasons[name] and item.dim > MAX_DIM:
            raise ValueError(
                f"{name} takes inputs of {item.dim:,} numbers, and the limit is {MAX_DIM:,}. Pool before that layer, "
                f"or pass freeze=[{name!r}] to keep it fixed after the first task, or exclude=[{name!r}] to leave it "
                "unprotected."
            )
        if not reasons[name] and addresses[item.tensor.data_ptr()] > 1:
            reasons[name] = "shares its storage"
    return reasons


def _matches(name: str, pattern: str) -> bool:
    """ "head" matches head.weight and head.0.bias, but not header.weight."""
    return f"{name}.".startswith(f"{pattern}.") or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _obstacle(owner: nn.Module, key: str) -> str:
    if key.endswith("bias") and not isinstance(owner, _NORMS):
        return "bias"
    stock = next((kind for kind in (*_PROJECTABLE, *transposed_linears()) if isinstance(owner, kind)), None)
    if stock is None:
        return next(
            (kind for kind, types in _KINDS.items() if isinstance(owner, types)), "not Linear, Conv1d or Conv2d"
        )
    if key != "weight":
        return "parametrised weight" if key.startswith("weight_") else "extra parameter"
    # Another forward may pad or rescale, and then the layer's input is not what its weight multiplies.
    # Accelerate's only moves the input to the layer's device, and then calls `_old_forward`.
    forward = owner._old_forward if hasattr(owner, "_hf_hook") else owner.forward
    for method, own in (("forward", forward), ("_conv_forward", getattr(owner, "_conv_forward", None))):
        if getattr(own, "__func__", None) is not getattr(stock, method, None):
            return "layer has its own forward"
    return ""
