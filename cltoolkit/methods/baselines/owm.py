"""Orthogonal Weights Modification (Zeng et al., 2019): a soft projector, updated from every batch's mean input."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltoolkit.checks import PositiveShare
from cltoolkit.methods.baselines.preconditioner import Preconditioned, absorb
from cltoolkit.models.inputs import input_rows, watching_inputs
from cltoolkit.trainers import TrainingTask

_PATCH_STRIDE = 4  # neighbouring patches are nearly alike, so a convolution takes a quarter of them


@dataclass
class OWM(Preconditioned):
    alpha_decay: PositiveShare = 1e-3  # within each task, α falls to this share of its first value

    def before_task(self, task: TrainingTask) -> None:
        self._steps, self._planned = 0, self.settings.epochs * -(-len(task.train) // self.settings.batch_size)

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        self._inputs: dict[str, Tensor] = {}
        with watching_inputs(self.network.layers, self._inputs.__setitem__):
            return super().loss(images, labels, task)

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        alpha = self.alpha * self.alpha_decay ** (self._steps / self._planned)
        for name, layer in self.network.layers.items():
            rows = input_rows(layer, self._inputs[name].mean(0, keepdim=True))
            absorb(self.inverses[name], rows[::_PATCH_STRIDE], alpha)
        self.precondition(self.inverses)
        optimizer.step()
        self._steps += 1
