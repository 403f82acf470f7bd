"""Calibrating CNNs for Lifelong Learning (Singh et al., 2020): each task adjusts the first task's feature maps.

A convolution's output A becomes B = BN₁(A + conv₃(A)), and then B ⊙ sigmoid(BN₂(conv₁(B's mean over positions))).
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.checks import Count
from cltoolkit.methods.baselines.nodes import Nodes
from cltoolkit.methods.baselines.task_modules import PerTask, Scale, TaskModules
from cltoolkit.models.layers import SharedConv2d, TaskMap
from cltoolkit.models.norm import TaskNorm
from cltoolkit.trainers import TrainingTask


def _grouped_weight(weight: Tensor, group: int, *kernel: int) -> nn.Parameter:
    """(C, channels in a group, *kernel) for a layer with C outputs, started as PyTorch starts a convolution."""
    group = math.gcd(group, len(weight))
    bound = math.prod([group, *kernel]) ** -0.5
    return nn.Parameter(weight.new_empty(len(weight), group, *kernel).uniform_(-bound, bound))


class Spatial(nn.Module):
    """A -> A + conv₃(A), where a channel hears only its own group."""

    def __init__(self, weight: Tensor, group: int) -> None:
        super().__init__()
        self.weight = _grouped_weight(weight, group, 3, 3)

    def forward(self, features: Tensor) -> Tensor:
        channels, group = self.weight.shape[:2]
        return features + F.conv2d(features, self.weight, padding=1, groups=channels // group)


class Mixing(nn.Module):
    """conv₁, on one number a channel: (batch, C) -> (batch, C)."""

    def __init__(self, weight: Tensor, group: int) -> None:
        super().__init__()
        self.weight = _grouped_weight(weight, group)

    def forward(self, means: Tensor) -> Tensor:
        group = self.weight.shape[1]
        return (means.reshape(len(means), -1, 1, group) * self.weight.view(-1, group, group)).sum(3).flatten(1)


class Gate(nn.Module):
    """B -> B ⊙ sigmoid(BN₂(conv₁(mean of B))), where B is what `first` makes of the input."""

    def __init__(self, first: TaskMap, weight: Tensor, group: int, norm: TaskNorm) -> None:
        super().__init__()
        self.first, self.mixing, self.norm = first, PerTask([Mixing(weight, group)]), norm
        for name, fixed in list(norm.named_parameters()):  # each task has its own scale and shift instead
            delattr(norm, name)
            norm.register_buffer(name, fixed.detach(), persistent=False)
        norm.output_map = PerTask([Scale(weight, shift=True)])

    def forward(self, features: Tensor, task: int) -> Tensor:
        features = self.first(features, task)
        means = features.mean((2, 3)) if features.ndim == 4 else features
        gate = self.norm(self.mixing(means, task)).sigmoid()  # (batch, C)
        return features * gate.view(*gate.shape, *[1] * (features.ndim - 2))


@dataclass
class CCLL(TaskModules):
    spatial_group: Count = 1  # channels in each group of conv₃, or its greatest common divisor with a layer's C
    gate_group: Count = 1  # the same for conv₁

    def setup(self) -> None:
        if self.settings.batch_size < 2:
            raise ValueError("CCLL's gates have BatchNorm, so batch_size must be at least 2.")
        self._gate_norms: list[TaskNorm] = []  # BN₂
        self._replaced: set[Tensor] = set()  # shared scales and shifts that each task has its own of, and never train
        super().setup()
        self.network.norms += self._gate_norms  # so that they get their task, and have their statistics stored

    def equip(self, nodes: Nodes) -> None:
        layer, norm, weight = nodes.layer, nodes.norm, nodes.layer.weight
        if isinstance(layer, SharedConv2d):
            layer.output_map = PerTask([Spatial(weight, self.spatial_group)])
        elif any(isinstance(other, SharedConv2d) for other in self.network.layers.values()):
            return  # linear layers get a gate only where nothing else would be left to learn
        if norm is None:
            layer.output_map = self._gate(layer.output_map, weight)
        else:
            norm.output_map = self._gate(PerTask([Scale(weight, shift=True)]), weight)  # BN₁'s scale and shift
            self._replaced |= {norm.weight, norm.bias}

    def _gate(self, first: TaskMap, weight: Tensor) -> Gate:
        with torch.device("cpu"):
            norm = TaskNorm(len(weight), len(self.network.heads), self.settings.norm)
        self._gate_norms.append(norm.to(weight.device, weight.dtype))
        return Gate(first, weight, self.gate_group, norm)

    def trainable(self, task: TrainingTask) -> list[Any]:
        fixed = self._replaced | {part for norm in self._gate_norms for part in (norm.weight, norm.bias)}
        return [parameter for parameter in super().trainable(task) if parameter not in fixed]

    def stored_scalars(self) -> int:
        """The gates' means and variances. Their parameters are counted with the network's."""
        return sum(
            2 * len(norm.weight) * (1 if norm.policy == "running" else len(norm.measured)) for norm in self._gate_norms
        )
