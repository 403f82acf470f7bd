"""Testing a network on one task."""

import torch
import torch.nn.functional as F

from cltoolkit.data import Split
from cltoolkit.models import Network
from cltoolkit.settings import Settings

_TEST_BATCH = 128


@torch.no_grad()
def evaluate(network: Network, split: Split, task: int, settings: Settings) -> tuple[float, float]:
    """Accuracy in per cent, and the mean loss."""
    network.eval()
    # Batch statistics need shuffled batches: those of a class-sorted batch say nothing about the task.
    by_batch = any(norm.policy != "running" and task not in norm.measured for norm in network.norms)
    batches = split.batches(settings.batch_size) if by_batch else split.batches(_TEST_BATCH, shuffle=False)
    outputs = [(network(images, task), labels) for images, labels in batches]
    logits, labels = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    return 100 * int((logits.argmax(1) == labels).sum()) / len(labels), float(F.cross_entropy(logits, labels))
