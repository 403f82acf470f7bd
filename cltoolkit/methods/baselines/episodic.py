"""What GEM and A-GEM share: a few images of each task, which correct the gradient but are not in the loss."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from cltoolkit.methods.baselines.clipping import trained_by
from cltoolkit.methods.baselines.replay import Replay
from cltoolkit.trainers import TrainingTask


@dataclass
class Episodic(Replay):
    def setup(self) -> None:
        super().setup()
        tasks = len(self.network.heads)
        if self.buffer_size < 2 * tasks:
            raise ValueError(f"Each of the {tasks} tasks needs two stored images. Raise buffer_size to {2 * tasks}.")
        self.kept: list[int] = []  # how many images each old task has in the buffer

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        """What to step by, in place of the batch's flat gradient."""
        raise NotImplementedError

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.kept:
            parameters = trained_by(optimizer)
            gradient = self.corrected(_flat([each.grad for each in parameters], parameters), parameters)
            for parameter, part in zip(parameters, gradient.split([each.numel() for each in parameters]), strict=True):
                parameter.grad = part.view_as(parameter)
        super().step(optimizer)

    def after_task(self, task: TrainingTask) -> None:
        images, labels = task.train.sample(self.buffer_size // len(self.network.heads))
        self.buffer.append(images, labels, task.index)
        self.kept.append(len(images))


def flat_gradient(loss: Tensor, parameters: list[Tensor]) -> Tensor:
    """One vector over the body and all heads. It leaves the parameters' own `grad` alone."""
    return _flat(torch.autograd.grad(loss, parameters, allow_unused=True), parameters)


def _flat(gradients: Iterable[Tensor | None], parameters: list[Tensor]) -> Tensor:
    pairs = zip(gradients, parameters, strict=True)
    return torch.cat([(torch.zeros_like(each) if part is None else part).flatten() for part, each in pairs])
