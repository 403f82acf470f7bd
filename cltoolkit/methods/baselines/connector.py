"""Connector (Lin et al., 2022): learn each task twice, once as Adam-NSCL and once freely, and average the two."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import NonNegative
from cltoolkit.devices import own_random_stream
from cltoolkit.methods.adam_nscl import AdamNSCL
from cltoolkit.models import Network
from cltoolkit.trainers import TrainingTask, fit


@dataclass
class Connector(AdamNSCL):
    plastic_lr: NonNegative = 5e-5  # the shared layers' rate in the free run, where no `scale_step` divides it

    def setup(self) -> None:
        super().setup()
        self._teacher: Network | None = None  # the network before this task; set during the free run alone

    def learn(self, task: TrainingTask) -> None:
        start = copy.deepcopy(self.network).train()
        super().learn(task)
        if task.index == 0:
            return
        stable = copy.deepcopy(self.network)
        self.network.load_state_dict(start.state_dict())
        self._teacher = start
        fit(self, task)
        self._teacher = None
        self.merge(stable, task.index + 1)

    @torch.no_grad()
    def merge(self, stable: Network, tasks: int) -> None:
        """θ = (1 − 1/t) θ_stable + (1/t) θ_plastic, where the network holds θ_plastic."""
        ours, theirs = ([*network.parameters(), *network.buffers()] for network in (self.network, stable))
        for plastic, other in zip(ours, theirs, strict=True):
            if plastic.is_floating_point():  # a user's fixed buffers may be whole numbers, or infinite
                plastic.copy_(plastic.where(plastic == other, plastic.lerp(other, 1 - 1 / tasks)))

    def trainable(self, task: TrainingTask) -> list[Any]:
        shared, *others = super().trainable(task)
        return [shared if self._teacher is None else shared | {"lr": self.plastic_lr}, *others]

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        if self._teacher is None:
            return super().loss(images, labels, task)
        # Both passes draw the same dropout masks. Otherwise the term would mostly punish dropout's noise.
        with torch.no_grad(), own_random_stream(self.network.device):
            old_features = self._teacher.features(images, task.index)
        features = self.network.features(images, task.index)
        loss = F.cross_entropy(self.network.heads[task.index](features), labels)
        return loss + F.mse_loss(features, old_features) + self.norm_drift()

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._teacher is None:
            super().step(optimizer)
        else:
            optimizer.step()
