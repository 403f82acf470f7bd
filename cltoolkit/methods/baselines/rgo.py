"""Recursive Gradient Optimization (Liu and Liu, 2022): shuffle the features, and step by the inverse curvature."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltoolkit.checks import Several
from cltoolkit.methods.baselines.preconditioner import Preconditioned, absorb
from cltoolkit.models.layers import InputMap
from cltoolkit.trainers import TrainingTask


class Shuffle(InputMap):
    """The "feature encoding layer": each task but the first reads the layer's input channels in an order of its own."""

    orders: Tensor

    def __init__(self, channels: int, tasks: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        later = [torch.randperm(channels, generator=generator, device="cpu") for _ in range(tasks - 1)]
        self.register_buffer("orders", torch.stack([torch.arange(channels, device="cpu"), *later]), persistent=False)

    def forward(self, rows: Tensor, task: int) -> Tensor:
        return rows.unflatten(1, (self.orders.shape[1], -1)).index_select(1, self.orders[task]).flatten(1)

    def fold(self, weight: Tensor, task: int) -> Tensor:
        return weight.index_select(1, self.orders[task].argsort())


@dataclass
class RGO(Preconditioned):
    alpha: float = 0.01
    # How many images are behind each vector u. The length of u, and so the meaning of α, depends on it.
    curvature_batch: Several = 10

    def setup(self) -> None:
        super().setup()
        for position, layer in list(enumerate(self.network.layers.values()))[1:]:  # the image itself is not shuffled
            layer.input_map = Shuffle(layer.weight.shape[1], len(self.network.heads), position).to(self.network.device)

    def before_task(self, task: TrainingTask) -> None:
        dtype = self.network.shared_weights()[0].dtype
        # Scaled to a mean eigenvalue of 1, so that steps change direction but do not die away.
        self._scaled = {name: (P * len(P) / P.trace()).to(dtype) for name, P in self.inverses.items()}

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        self.precondition(self._scaled)
        optimizer.step()

    def after_task(self, task: TrainingTask) -> None:
        vectors = [self.curvature_vectors(*batch, task.index) for batch in task.train.batches(self.curvature_batch)]
        for inverse, rows in zip(self.inverses.values(), zip(*vectors, strict=True), strict=True):
            absorb(inverse, torch.stack(rows), self.alpha)

    def curvature_vectors(self, images: Tensor, labels: Tensor, task: int) -> list[Tensor]:
        """u of each layer: the gradient of Σ √(p(1 − p)) · z at the true labels, averaged over the output rows."""
        logits = self.network(images, task)
        p = logits.detach().softmax(1).gather(1, labels[:, None])
        score = ((p * (1 - p)).sqrt() * logits.gather(1, labels[:, None])).sum()
        return [gradient.flatten(1).mean(0) for gradient in torch.autograd.grad(score, self.network.shared_weights())]
