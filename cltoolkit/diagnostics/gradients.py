"""The raw weight gradients that the measurements start from. Taking them changes nothing in the network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.models import Network, input_rows


def batch_gradients(network: Network, images: Tensor, labels: Tensor, task: int) -> dict[str, Tensor]:
    """Each shared layer's gradient of the mean loss, (outputs, d), in whichever mode the network is in."""
    weights = [layer.weight for layer in network.layers.values()]
    gradients = torch.autograd.grad(F.cross_entropy(network(images, task), labels), weights)
    return {name: gradient.flatten(1) for name, gradient in zip(network.layers, gradients, strict=True)}


def sample_gradients(network: Network, images: Tensor, labels: Tensor, task: int) -> dict[str, Tensor]:
    """Each shared layer's gradient for each image alone, (images, rows, d), from one backward pass.

    Dropout is off, and BatchNorm holds this batch's statistics constant, so that no image affects another's gradient.
    A linear layer's gradient δxᵀ comes as the one row ‖δ‖xᵀ, which has the same norm after any projection.
    """
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def keep(layer: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        seen[layer] = arguments[0].detach(), output

    with network.undisturbed(training=False):
        network.store_statistics(images, task)
        hooks = [layer.register_forward_hook(keep) for layer in network.layers.values()]
        try:
            loss = F.cross_entropy(network(images, task), labels, reduction="sum")
        finally:
            for hook in hooks:
                hook.remove()
        deltas = torch.autograd.grad(loss, [seen[layer][1] for layer in network.layers.values()])

    gradients = {}
    for (name, layer), delta in zip(network.layers.items(), deltas, strict=True):
        rows = input_rows(layer, seen[layer][0]).detach().unflatten(0, (len(images), -1))  # (images, positions, d)
        gradients[name] = delta.norm(dim=1)[:, None, None] * rows if delta.ndim == 2 else delta.flatten(2) @ rows
    return gradients
