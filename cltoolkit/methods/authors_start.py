"""How the code of API's authors starts the new channels of their AlexNet. Their paper does not describe it."""

import torch
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.models import Network
from cltoolkit.models.input_maps import Expansion
from cltoolkit.models.inputs import input_chunks, watching_inputs
from cltoolkit.models.layers import SharedLayer


@torch.no_grad()
def leading_mixes(network: Network, images: Tensor, task: int, counts: tuple[int, ...] = ()) -> dict[str, Tensor]:
    """For each layer, the mixes of its C channels that hold the most of its inputs' magnitudes: (C, C), best first.

    The first is near the mean of all channels. `counts` says how many images each layer takes, if not all.
    """
    layers, mixes = network.layers, {}
    wanted = dict(zip(layers, counts, strict=bool(counts)))

    def receive(name: str, inputs: Tensor) -> None:
        chunks = (_magnitudes(layers[name], rows) for rows in input_chunks(layers[name], inputs[: wanted.get(name)]))
        mixes[name] = subspace.eigen(torch.stack([chunk.T @ chunk for chunk in chunks]).sum(0))[1]

    with network.undisturbed(training=True), watching_inputs(layers, receive):
        network(images, task)
    return mixes


def _magnitudes(layer: SharedLayer, rows: Tensor) -> Tensor:
    """(n, C): the largest singular value of each channel's k × k block of a patch, or a linear layer's |input|."""
    assert isinstance(layer.input_map, Expansion)
    kernel = layer.weight.shape[2:] or (1, 1)
    blocks = subspace.widen(rows).unflatten(1, (-1, *kernel))[:, : layer.input_map.channels]  # not the added ones
    if blocks[0, 0].numel() == 1:
        return blocks.abs().flatten(1)
    return torch.linalg.eigvalsh(blocks @ blocks.mT)[..., -1].clamp_min(0).sqrt()


@torch.no_grad()
def start_channels(layer: SharedLayer, task: int, mixes: Tensor) -> None:
    """Give the channels that this task has added the leading `mixes` as their B, and random weights."""
    for block in layer.input_map.parameters_of(task):  # (C, added), unless nothing was added
        added, bound = block.shape[1], layer.weight[0].numel() ** -0.5
        block.copy_(mixes[:, :added].to(block.dtype).to(block.device))
        layer.weight[:, -added:].uniform_(-bound, bound)
