"""`norm="refreshed"`: keeping old tasks' BatchNorm statistics true while the weights move, without their inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from cltoolkit.data import Split
from cltoolkit.models import Network

_INPUTS = 256
_FEWEST_KEPT = 8  # fewer real inputs than this tell less than many imitated ones


class Moments(NamedTuple):
    """All that is kept of a task's inputs: the mean and the spread of each pixel or feature, and their range."""

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, shuffled: Split) -> "Moments":
        inputs = shuffled.take(slice(_INPUTS))[0]
        return cls(inputs.mean(0), inputs.std(0, correction=0), inputs.min(), inputs.max())

    def stand_ins(self, shuffled: Split, kept: Tensor | None) -> Tensor:
        """The task's own inputs if the method has `kept` some, or else another task's, moved to these moments."""
        if kept is not None and len(kept) >= _FEWEST_KEPT:
            return kept[:_INPUTS]
        theirs = Moments.of(shuffled)
        standard = (shuffled.take(slice(_INPUTS))[0] - theirs.mean) / theirs.std.clamp_min(1e-6)
        return (self.mean + self.std * standard).clamp(self.low, self.high)


@contextmanager
def following_drift(network: Network, old_tasks: int, stand_ins: Callable[[int], Tensor]) -> Iterator[None]:
    """Train within the block. Each old task's statistics then move as those of its stand-ins have moved."""
    earlier = [_measure(network, stand_ins(task), task) for task in range(old_tasks)]
    yield
    for task in range(old_tasks):
        later = _measure(network, stand_ins(task), task)
        for norm, before, after in zip(network.norms, earlier[task], later, strict=True):
            known = slice(before.shape[1])  # a method may have added channels, which the old task does not read
            (mean_before, variance_before), (mean_after, variance_after) = before, after[:, known]
            growth = (variance_after + norm.eps) / (variance_before + norm.eps)
            norm.mean[task, known] = mean_after + (norm.mean[task, known] - mean_before) * growth.sqrt()
            norm.variance[task, known] *= growth


def _measure(network: Network, inputs: Tensor, task: int) -> list[Tensor]:
    """For each norm, the mean and the variance of what it is given: (2, channels)."""
    with network.undisturbed(training=False):
        network.store_statistics(inputs, task)
        return [torch.stack([norm.mean[task], norm.variance[task]]) for norm in network.norms]
