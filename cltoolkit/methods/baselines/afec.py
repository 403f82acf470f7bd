"""Active Forgetting with synaptic Expansion-Convergence (Wang et al., 2021): EWC, and a pull towards a free learner."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cltoolkit.checks import NonNegative
from cltoolkit.methods.baselines.ewc import EWC
from cltoolkit.trainers import Method, Step, TrainingTask
from cltoolkit.trainers.method import make_optimizer, train_epoch


@dataclass
class AFEC(EWC):
    strength: float = 500.0
    fisher: Literal["expected", "empirical"] = "empirical"
    expansion_strength: NonNegative = 1.0  # λ_e

    def setup(self) -> None:
        super().setup()
        self.expanded = copy.deepcopy(self.network)  # θ_e. It starts from the same weights, so that units correspond.

    def before_task(self, task: TrainingTask) -> None:
        self._learner = Method()
        self._learner.network = self.expanded
        self._its_optimizer = make_optimizer(self._learner.trainable(task), self.settings)
        self._its_fisher: list[Tensor] = []

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        self._its_optimizer.param_groups[0]["lr"] = optimizer.param_groups[0]["lr"]
        train_epoch(self._learner, task, epoch, self._its_optimizer)
        self.expanded.zero_grad()
        if task.index > 0:
            self._its_fisher = self.fisher_of(self.expanded, task)
        yield from super().epoch_batches(task, epoch, optimizer)

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        target = [weight.detach() for weight in self.expanded.shared_weights()]
        return super().loss(images, labels, task) + self.expansion_strength / 2 * self.stretch(self._its_fisher, target)

    def stored_scalars(self) -> int:
        return super().stored_scalars() + sum(parameter.numel() for parameter in self.expanded.body.parameters())
