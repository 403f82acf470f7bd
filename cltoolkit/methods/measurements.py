"""The measurements that a projection run takes only on request, as in `measure=["interference"]`."""

from collections.abc import Mapping

from torch import Tensor

from cltoolkit import subspace
from cltoolkit.diagnostics import interference_report, sample_gradients
from cltoolkit.memories import InputSummary, Memory, SpaceDecoupling
from cltoolkit.models import Network
from cltoolkit.trainers import TrainingTask

OF_DECOUPLING = ("angles", "interference")
ON_REQUEST = ("grr_sample", "grr_squared", "spectrum", *OF_DECOUPLING)
INTERFERENCE_IMAGES = 128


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
