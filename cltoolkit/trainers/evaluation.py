"""Testing a network: on one task, or with the task withheld."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.data.benchmark import Label, Split
from cltoolkit.models import Network
from cltoolkit.settings import Settings

_TEST_BATCH = 128
_SMALL_INPUT = 256  # values; a batch of these is four times as large


def uses_batch_statistics(network: Network, task: int) -> bool:
    return any(norm.policy != "running" and task not in norm.measured for norm in network.norms)


def evaluate(network: Network, split: Split, task: int, settings: Settings) -> tuple[float, float]:
    """Accuracy in per cent, and the mean loss."""
    logits, labels = _in_batches(network, split, task, settings)
    return 100 * int((logits.argmax(1) == labels).sum()) / len(labels), float(F.cross_entropy(logits, labels))


def logits_of(network: Network, split: Split, task: int, settings: Settings) -> Tensor:
    """(n, classes), in the split's order."""
    numbered = replace(split, labels=torch.arange(len(split), device=split.labels.device))
    logits, rows = _in_batches(network, numbered, task, settings)
    return logits[rows.argsort()]


def accuracies_without_task(
    network: Network, splits: Sequence[Split], labels: Sequence[Sequence[Label]], settings: Settings
) -> list[float]:
    """Each task's accuracy when the largest logit of all heads decides. Tasks may share `labels`.

    Each head sees an image as its own task would: with that task's normalisation, statistics and maps.
    """
    number: dict[Label, int] = {}
    classes = [torch.tensor([number.setdefault(c, len(number)) for c in own], device=network.device) for own in labels]
    accuracies = []
    for split, own in zip(splits, classes, strict=True):
        views = [replace(split, mean=other.mean, std=other.std) for other in splits]
        logits = torch.cat([logits_of(network, view, task, settings) for task, view in enumerate(views)], dim=1)
        accuracies.append(100 * int((torch.cat(classes)[logits.argmax(1)] == own[split.labels]).sum()) / len(split))
    return accuracies


@torch.no_grad()
def _in_batches(network: Network, split: Split, task: int, settings: Settings) -> tuple[Tensor, Tensor]:
    network.eval()
    # Batch statistics need shuffled batches: those of a class-sorted batch say nothing about the task.
    by_batch = uses_batch_statistics(network, task)
    size = 4 * _TEST_BATCH if split.images[:1].numel() <= _SMALL_INPUT else _TEST_BATCH
    batches = split.batches(settings.batch_size) if by_batch else split.batches(size, shuffle=False)
    outputs = [(network(images, task), labels) for images, labels in batches]
    logits, labels = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    return logits, labels
