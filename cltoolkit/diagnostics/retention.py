"""The gradient retention ratio (API section 3.2): how much of a new task's gradient survives the projection."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from cltoolkit.checks import check_name
from cltoolkit.diagnostics.gradients import batch_gradients, sample_gradients
from cltoolkit.memories import Memory
from cltoolkit.models import Network

DEFINITIONS = (
    "batch",  # ‖ĝ‖ / ‖g‖ for each mini-batch, as in the code behind the published numbers
    "sample",  # the same for each image: API Eq. 10
    "squared",  # ‖ĝ‖² / ‖g‖² for each mini-batch: API Algorithm 3
)


def gradient_retention(
    network: Network,
    memories: Mapping[str, Memory],
    batches: Iterable[tuple[Tensor, Tensor]],
    task: int,
    definition: str = "batch",
) -> dict[str, float]:
    """GRR for each layer; AGRR is their mean. Lines of API Algorithm 3. Measuring changes nothing."""
    check_name("definition of GRR", definition, DEFINITIONS)
    ratios: dict[str, list[Tensor]] = {name: [] for name in memories}  # lines 3 and 4
    with network.undisturbed(training=True), torch.enable_grad():
        for images, labels in batches:  # line 5
            measure = sample_gradients if definition == "sample" else batch_gradients
            gradients = measure(network, images, labels, task)  # line 6
            for name, memory in memories.items():  # lines 7 to 9
                ratios[name].append(retained_share(memory, gradients[name]) ** (2 if definition == "squared" else 1))
    return {name: mean_retention(values) for name, values in ratios.items()}  # line 11


def retained_share(memory: Memory, gradients: Tensor) -> Tensor:
    """‖ĝ‖ / ‖g‖ for a gradient (outputs, d) or a stack of them, as a vector. NaN where the gradient is zero."""
    gradients = gradients.reshape(-1, *gradients.shape[-2:])
    kept = memory.project(gradients.flatten(0, 1)).view(len(gradients), -1)
    return (kept.norm(dim=1) / gradients.flatten(1).norm(dim=1)).clamp_max(1)


def mean_retention(ratios: list[Tensor]) -> float:
    """The mean over the non-zero gradients. A layer that had none lost nothing to the projection, so its GRR is 1."""
    if not ratios:
        raise ValueError("GRR needs at least one batch of inputs and labels, but there was none.")
    return float(torch.cat(ratios).nanmean().nan_to_num(1.0))
