"""The normalisations: BatchNorm for a network that serves many tasks, and LeNet's local response norm."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TaskNorm(nn.Module):
    """Normalises with the batch's statistics in training, and at test time as `policy` says.

    "stored": with the statistics measured when the task ended, so that a prediction does not depend on its batch.
    "batch": with the test batch's own, as the authors of GPM, TRGP and API did.
    "running": with one running average for all tasks, which is ordinary BatchNorm, as in Adam-NSCL.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, tasks: int, policy: str) -> None:
        super().__init__()
        self.policy, self.task = policy, 0
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        rows = 1 if policy == "running" else tasks
        self.register_buffer("mean", torch.zeros(rows, channels))
        self.register_buffer("variance", torch.ones(rows, channels))
        self.measured: set[int] = set()  # the tasks whose row is filled; the others fall back on the batch
        self.measuring = False

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, {self.policy}"

    def forward(self, features: Tensor) -> Tensor:
        if self.policy == "running":
            return F.batch_norm(features, self.mean[0], self.variance[0], self.weight, self.bias, self.training)
        mean, variance = self.mean[self.task], self.variance[self.task]
        if self.measuring:
            self.measured.add(self.task)
            return F.batch_norm(features, mean, variance, self.weight, self.bias, training=True, momentum=1.0)
        if self.training or self.task not in self.measured:
            return F.batch_norm(features, None, None, self.weight, self.bias, training=True)
        return F.batch_norm(features, mean, variance, self.weight, self.bias)

    def get_extra_state(self) -> list[int]:
        return sorted(self.measured)

    def set_extra_state(self, state: list[int]) -> None:
        self.measured = set(state)


class ResponseNorm(nn.Module):
    """`nn.LocalResponseNorm`, with the mean over neighbouring channels as a matrix product: far faster on a CPU."""

    neighbours: Tensor

    def __init__(self, channels: int, size: int, alpha: float) -> None:
        super().__init__()
        self.scale = alpha / size
        band = torch.ones(channels, channels).triu(-(size // 2)).tril((size - 1) // 2)
        self.register_buffer("neighbours", band, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.movedim(1, -1)  # (batch, height, width, channels)
        root = F.linear(pixels * pixels, self.scale * self.neighbours).add_(1).rsqrt()
        return (pixels * (root * root.sqrt())).movedim(-1, 1)  # x / (1 + α · mean x²)^¾
