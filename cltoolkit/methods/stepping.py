"""The three forms of the projected step: line 12 of API Algorithm 2, and line 14 of SD Algorithm 3."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from cltoolkit.memories import Memory
from cltoolkit.models.layers import SharedLinear


def projected(memory: Memory, change: Tensor) -> Tensor:
    """API Eq. 3 or 4, or SD Eq. 20, for a weight of any shape: (outputs, ...) is read as (outputs, d)."""
    return memory.project(change.flatten(1)).view(change.shape)


def follows_the_gradient(optimizer: Optimizer) -> bool:
    """Whether each step is a sum of gradients. Adam's scaling and weight decay turn it towards the protected space."""
    return type(optimizer) is torch.optim.SGD and not any(group["weight_decay"] for group in optimizer.param_groups)


def project_gradient(optimizer: Optimizer, weights: Mapping[str, Tensor], memories: Mapping[str, Memory]) -> None:
    """The papers' step: G ← project(G), and then SGD."""
    for name, weight in weights.items():
        if weight.grad is not None:
            weight.grad.copy_(projected(memories[name], weight.grad))
    optimizer.step()  # line 13


def project_update(
    optimizer: Optimizer, weights: Mapping[str, Tensor], memories: Mapping[str, Memory], scale: Callable[[str], float]
) -> None:
    """For any other optimiser: let it step, and then W ← W_before + scale · project(W − W_before)."""
    before = {name: weight.clone() for name, weight in weights.items()}
    optimizer.step()  # line 13
    for name, weight in weights.items():
        torch.add(before[name], projected(memories[name], weight - before[name]), alpha=scale(name), out=weight)


@contextmanager
def projecting_inputs(layers: Mapping[str, SharedLinear], memories: Mapping[str, Memory] | None) -> Iterator[None]:
    """The fast path. G = δᵀx, so project(G) = δᵀ project(x), and a batch x may have far fewer rows than G.

    Within the block these layers' gradients arrive projected, but only the part that comes through their forward pass.
    Without memories, they arrive raw.
    """
    outside = {name: layer.project for name, layer in layers.items()}
    try:
        for name, layer in layers.items():
            layer.project = memories[name].project if memories and memories[name].rank else None
        yield
    finally:
        for name, layer in layers.items():
            layer.project = outside[name]


@contextmanager
def uphill(weights: Sequence[Tensor], slopes: Sequence[Tensor], distance: float) -> Iterator[None]:
    """Within the block, the weights stand at W + distance · g / ‖g‖, where ‖g‖ is taken over all of them."""
    scale = distance / torch.nn.utils.get_total_norm(slopes).clamp_min(1e-12)
    values = [weight.detach() for weight in weights]
    before = [value.clone() for value in values]  # subtracting would leave rounding behind, in protected directions too
    try:
        for value, slope in zip(values, slopes, strict=True):
            value.addcmul_(slope, scale)
        yield
    finally:
        for value, old in zip(values, before, strict=True):
            value.copy_(old)
