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
    logits, labels = _in_batches(network.eval(), split, task, settings)
    return _accuracy(logits, labels), float(F.cross_entropy(logits, labels))


def accuracies(network: Network, splits: Sequence[Split], settings: Settings) -> list[float | None]:
    """Of the first tasks, given a split of each. An empty split has none."""
    network.eval()
    return [_accuracy(*_in_batches(network, x, task, settings)) if len(x) else None for task, x in enumerate(splits)]


def logits_of(network: Network, split: Split, task: int, settings: Settings) -> Tensor:
    """(n, classes), in the split's order."""
    numbered = replace(split, labels=torch.arange(len(split), device=split.labels.device))
    logits, rows = _in_batches(network.eval(), numbered, task, settings)
    return logits[rows.argsort()]


def accuracies_without_task(
    network: Network, splits: Sequence[Split], labels: Sequence[Sequence[Label]], settings: Settings
) -> list[float]:
    """Each task's accuracy when the largest logit of all heads decides. Tasks may share `labels`.

    Each head sees an image as its own task would: with that task's normalisation, statistics and maps.
    """
    number: dict[Label, int] = {}
    classes = [torch.tensor([number.setdefault(c, len(number)) for c in own], device=network.device) for own in labels]
    scores = []
    for split, own in zip(splits, classes, strict=True):
        views = [replace(split, mean=other.mean, std=other.std) for other in splits]
        logits = torch.cat([logits_of(network, view, task, settings) for task, view in enumerate(views)], dim=1)
        scores.append(100 * int((torch.cat(classes)[logits.argmax(1)] == own[split.labels]).sum()) / len(split))
    return scores


def _accuracy(logits: Tensor, labels: Tensor) -> float:
    return 100 * int((logits.argmax(1) == labels).sum()) / len(labels)


@torch.no_grad()
def _in_batches(network: Network, split: Split, task: int, settings: Settings) -> tuple[Tensor, Tensor]:
    # Batch statistics need shuffled batches: those of a class-sorted batch say nothing about the task.
    by_batch = uses_batch_statistics(network, task)
    size = 4 * _TEST_BATCH if split.images[:1].numel() <= _SMALL_INPUT else _TEST_BATCH
    batches = split.batches(settings.batch_size) if by_batch else split.batches(size, shuffle=False)
    outputs = [(network(images, task), labels) for images, labels in batches]
    logits, labels = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    return logits, labels
