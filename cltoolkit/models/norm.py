"""The normalisations: BatchNorm for a network that serves many tasks, and LeNet's local response norm."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.models.layers import TaskMap, WithTaskMaps, same_for_all_tasks


class TaskNorm(WithTaskMaps):
    """Normalises with the batch's statistics in training, and at test time as `policy` says.

    "stored": with the statistics measured when the task ended, so that a prediction does not depend on its batch.
    "refreshed": the same, but they follow the weights as later tasks move them (trainers/statistics.py).
    "batch": with the test batch's own, as the authors of GPM, TRGP and API did.
    "running": with one running average for all tasks, which is ordinary BatchNorm, as in Adam-NSCL.
    """

    mean: Tensor
    variance: Tensor
    eps = 1e-5
    task_maps = ("output_map",)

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
        self.output_map: TaskMap = same_for_all_tasks

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, {self.policy}"

    def forward(self, features: Tensor) -> Tensor:
        return self.output_map(self.normalise(features), self.task)

    def normalise(self, features: Tensor) -> Tensor:
        norm = partial(F.batch_norm, features, weight=self.weight, bias=self.bias, eps=self.eps)
        if self.policy == "running":
            return norm(self.mean[0], self.variance[0], training=self.training)
        mean, variance = self.mean[self.task], self.variance[self.task]
        if self.measuring:
            self.measured.add(self.task)
            return norm(mean, variance, training=True, momentum=1.0)
        if self.training or self.task not in self.measured:
            return norm(None, None, training=True)
        return norm(mean, variance)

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
        return _Response.apply(pixels, self.scale * self.neighbours)[0].movedim(-1, 1)


class _Response(torch.autograd.Function):
    """y = x z^−¾, where z = 1 + A x². Written out, its backward pass sweeps over x far less often than autograd's."""

    generate_vmap_rule = True

    @staticmethod
    def forward(pixels: Tensor, mixing: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        root = F.linear(pixels * pixels, mixing).add_(1).rsqrt()  # z^−½
        factor = root.sqrt() * root
        return pixels * factor, factor, root

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
        context.mark_non_differentiable(*output[1:])
        context.set_materialize_grads(False)
        context.save_for_backward(*inputs, *output[1:])

    @staticmethod
    def backward(context: Any, delta: Tensor | None, *unused: None) -> tuple[Tensor | None, None]:
        if delta is None:
            return None, None
        pixels, mixing, factor, root = context.saved_tensors
        if torch.is_grad_enabled():  # a second derivative must see that these depend on x
            _, factor, root = _Response.forward(pixels, mixing)
        direct = delta * factor
        through_z = (direct * pixels).mul_(root).mul_(root) @ mixing
        return torch.addcmul(direct, through_z, pixels, value=-1.5), None
