"""The two per-task input maps: API's added channels, and TRGP's rescaling of old tasks' spaces."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor, nn

from cltoolkit.models.layers import InputMap, SharedLayer


class Expansion(InputMap):
    """h -> [h; Bᵀh] (API section 3.3). Each task adds columns to B, and uses only those that exist by then."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.mixes = nn.ParameterList()  # one block of B for each task: (channels, added), where added may be 0

    def add_task(self, layer: SharedLayer, added: int) -> None:
        """Give the layer `added` more input channels. Their weights start at zero, so its function is unchanged."""
        weight, bound = layer.weight.detach(), self.channels**-0.5
        self.mixes.append(nn.Parameter(weight.new_empty(self.channels, added).uniform_(-bound, bound)))
        if added:
            layer.weight = nn.Parameter(torch.cat([weight, weight.new_zeros(len(weight), added, *weight.shape[2:])], 1))

    def mix(self, task: int) -> Tensor | None:
        """B as this task knows it: (channels, added so far), or None while nothing is added."""
        known = islice(self.mixes._parameters.values(), task + 1)  # `parameters()` would take a fifth of a small step
        blocks: list[Tensor] = [block for block in known if block is not None and block.numel()]
        return torch.cat(blocks, dim=1) if blocks else None

    def forward(self, rows: Tensor, task: int) -> Tensor:
        if (mix := self.mix(task)) is None:
            return rows
        if rows.shape[1] == self.channels:
            return torch.cat([rows, rows @ mix], dim=1)
        patches = rows.unflatten(1, (self.channels, -1))  # (n, channels, positions in the kernel)
        return torch.cat([rows, torch.einsum("ncp,ca->nap", patches, mix).flatten(1)], dim=1)

    def fold(self, weight: Tensor, task: int) -> Tensor:
        original = weight[:, : self.channels]
        if (mix := self.mix(task)) is None:
            return original
        return original + torch.einsum("oa...,ca->oc...", weight[:, self.channels : self.channels + mix.shape[1]], mix)

    def parameters_of(self, task: int) -> list[nn.Parameter]:
        return [self.mixes[task]] if self.mixes[task].numel() else []


class Rescaling(InputMap):
    """h -> h + Σ_j S_j (Q_j − I) S_jᵀ h, over the old tasks j in a task's trust region (TRGP)."""

    def __init__(self, space_of: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.space_of = space_of  # j -> S_j: (d, k_j). The memory holds these, so they are not stored twice.
        self.regions: list[list[int]] = []
        self.scales = nn.ModuleList()  # for each task, the matrices Q_j: (k_j, k_j)
        self._spaces: tuple[object, list[Tensor]] = (None, [])

    def add_task(self, layer: SharedLayer, region: list[int]) -> None:
        weight = layer.weight
        scales = [torch.eye(self.space_of(j).shape[1], dtype=weight.dtype, device=weight.device) for j in region]
        self.regions.append(list(region))
        self.scales.append(nn.ParameterList(scales))

    def forward(self, rows: Tensor, task: int) -> Tensor:
        return self._rescaled(rows, task, [scale.T for scale in self.parameters_of(task)])

    def fold(self, weight: Tensor, task: int) -> Tensor:
        return self._rescaled(weight.flatten(1), task, list(self.parameters_of(task))).view_as(weight)

    def parameters_of(self, task: int) -> list[nn.Parameter]:
        return list(self.scales[task].parameters()) if task < len(self.scales) else []

    def _rescaled(self, rows: Tensor, task: int, scales: list[Tensor]) -> Tensor:
        if not scales:
            return rows
        if self._spaces[0] != (key := (task, rows.dtype, rows.device)):
            self._spaces = key, [self.space_of(j).to(rows.dtype).to(rows.device) for j in self.regions[task]]
        result = rows
        for space, scale in zip(self._spaces[1], scales, strict=True):
            coordinates = rows @ space
            result = torch.addmm(result, coordinates @ scale - coordinates, space.T)
        return result
