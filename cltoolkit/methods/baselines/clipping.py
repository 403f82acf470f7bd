"""The gradient clipping that the penalty and replay methods share."""

from dataclasses import dataclass

import torch
from torch import nn

from cltoolkit.checks import NonNegative
from cltoolkit.trainers import Method


@dataclass
class Clipped(Method):
    clip: NonNegative = 2.0  # the longest gradient that a step may use; 0 for no limit

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        self.shorten(trained_by(optimizer))
        optimizer.step()

    def shorten(self, tensors: list[torch.Tensor]) -> None:
        if self.clip:
            nn.utils.clip_grad_norm_(tensors, self.clip)


def trained_by(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
