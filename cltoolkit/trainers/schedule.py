"""A task's optimiser, and the fall of its rate."""

import math
from typing import Any

import torch

from cltoolkit.settings import Settings


def make_optimizer(parameters: list[Any], settings: Settings) -> torch.optim.Optimizer:
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, settings.lr, weight_decay=settings.weight_decay)
    return torch.optim.SGD(parameters, settings.lr, settings.momentum, weight_decay=settings.weight_decay)


class Schedule:
    """The papers' rule: divide the rate after `patience` epochs without a new best loss, and stop below `min_lr`."""

    def __init__(self, optimizer: torch.optim.Optimizer, settings: Settings) -> None:
        self.optimizer, self.settings = optimizer, settings
        self.lr, self.best, self.waited, self.exhausted = settings.lr, math.inf, 0, False

    def observe(self, loss: float) -> bool:
        """Take an epoch's validation loss, and say whether it is the best so far."""
        if loss < self.best:
            self.best, self.waited = loss, 0
            return True
        self.waited += 1
        if self.waited == self.settings.patience:
            self.divide()
            self.waited, self.exhausted = 0, self.lr < self.settings.min_lr
        return False

    def divide(self) -> None:
        self.lr /= self.settings.lr_divisor
        for group in self.optimizer.param_groups:
            group["lr"] /= self.settings.lr_divisor
