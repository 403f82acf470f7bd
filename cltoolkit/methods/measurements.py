"""What a projection run measures: each layer's inputs, and on request more, as in `measure=["interference"]`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.diagnostics import interference_report, sample_gradients
from cltoolkit.memories import InputSummary, Memory, SpaceDecoupling
from cltoolkit.models import Network
from cltoolkit.models.inputs import input_chunks, watching_inputs
from cltoolkit.trainers import TrainingTask

OF_DECOUPLING = ("angles", "interference")
ON_REQUEST = ("grr_sample", "grr_squared", "spectrum", *OF_DECOUPLING)
INTERFERENCE_IMAGES = 128
_IMAGES_PER_PASS = 512


def interference(
    network: Network, memories: Mapping[str, Memory], task_spaces: Mapping[str, list[Tensor]], task: TrainingTask
) -> dict[str, list[float]]:
    """SD Eq. 12 and 13, and their controls, for each layer."""
    with network.undisturbed(training=False):
        gradients = sample_gradients(network, *task.sample(INTERFERENCE_IMAGES), task.index)
    reports = []
    for name, memory in memories.items():
        assert isinstance(memory, SpaceDecoupling)
        spaces = [subspace.widen(space) for space in task_spaces[name]]
        spaces = [subspace.embed(space, memory.dim - len(space)) for space in spaces]  # the layer may have grown
        reports.append(interference_report(subspace.widen(gradients[name]), memory.shared, memory.residual, spaces))
    return {key: [report[key] for report in reports] for key in reports[0]}


def own_space(memory: Memory, inputs: InputSummary, epsilon: float) -> tuple[Tensor, list[float]]:
    """S_t, before the memory takes it in, and the angle to the history of each of its directions."""
    assert isinstance(memory, SpaceDecoupling)
    own = memory.own_space(inputs, epsilon).basis
    angles = subspace.principal_angles(memory.history, own).tolist()
    return own, angles + [90.0] * (own.shape[1] - len(angles))


@torch.no_grad()
def summarise_inputs(
    network: Network, images: Tensor, task: int, counts: Sequence[int] = ()
) -> dict[str, InputSummary]:
    """The matrix R of each layer, as at test time. `counts` says how many images each layer takes, if not all."""
    layers = network.layers
    summaries = {name: InputSummary(layer.weight[0].numel()) for name, layer in layers.items()}
    wanted = dict(zip(layers, counts, strict=bool(counts)))

    def receive(name: str, inputs: Tensor) -> None:
        if wanted:
            inputs = inputs[: wanted[name]]
            wanted[name] -= len(inputs)
        with naming_layer(name, task):
            for rows in input_chunks(layers[name], inputs) if len(inputs) else ():
                summaries[name].add(rows)

    with network.undisturbed(training=False), watching_inputs(layers, receive):
        for batch in images.tensor_split(-(-len(images) // _IMAGES_PER_PASS)):
            network(batch, task)
    return summaries


@contextmanager
def naming_layer(layer: str, task: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, torch.linalg.LinAlgError) as error:
        raise ValueError(f"Could not update the memory of layer {layer} after task {task + 1}. {error}") from error
