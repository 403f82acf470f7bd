"""The layers that all tasks share. A projection cannot protect a bias, so our networks have none."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit import migrate

# (a weight or a layer's output, the task) -> that task's version of it. A method may set a layer's `weight_map` or
# `output_map` to one. Make it an `nn.Module`, so that copies, checkpoints and the capacity see what it holds.
TaskMap = Callable[[Tensor, int], Tensor]


def same_for_all_tasks(tensor: Tensor, task: int) -> Tensor:
    return tensor


def _usable(weight: Tensor) -> Tensor:
    """Apple's GPUs ignore the strides of a slice of a weight (PyTorch's reports 162730 and 192212)."""
    return weight.contiguous() if weight.is_mps else weight


class WithTaskMaps(nn.Module):
    """A layer that a method may change for each task, through the attributes named in `task_maps`."""

    task_maps: tuple[str, ...] = ("weight_map", "output_map")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        migrate.with_task_maps(self, *self.task_maps, identity=same_for_all_tasks)


class InputMap(nn.Module):
    """A linear map, different for each task, between a layer's input and its shared weight. This one does nothing."""

    def forward(self, rows: Tensor, task: int) -> Tensor:
        """Inputs or patches (n, d) -> what the weight sees (n, d_task). A task reads the first d_task columns."""
        return rows

    def fold(self, weight: Tensor, task: int) -> Tensor:
        """The weight that does to plain inputs what `weight` does to mapped ones."""
        return weight

    def add_task(self, layer: "SharedLayer", choice: Any) -> None:
        """Make room for the next task."""

    def parameters_of(self, task: int) -> list[nn.Parameter]:
        """What trains in this task, and is frozen after it."""
        return []


class SharedLinear(WithTaskMaps, nn.Linear):
    """A linear layer that can project its own weight gradient as it computes it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.task = 0
        self.input_map = InputMap()
        self.weight_map: TaskMap = same_for_all_tasks
        self.output_map: TaskMap = same_for_all_tasks
        self.project: Callable[[Tensor], Tensor] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 2:  # tokens, or pixels with their channels last
            return self.forward(input.reshape(-1, input.shape[-1])).reshape(*input.shape[:-1], -1)
        rows = self.input_map(input, self.task)  # (batch, d_task)
        weight = self.weight_map(self.weight, self.task)
        if rows.shape[1] != weight.shape[1]:
            weight = _usable(weight[:, : rows.shape[1]])
        output = F.linear(rows, weight) if self.project is None else _ProjectedLinear.apply(rows, weight, self.project)
        return self.output_map(output if self.bias is None else output + self.bias, self.task)


class _ProjectedLinear(torch.autograd.Function):
    """The weight gradient is δᵀx (API Proposition 1), so projecting the few rows of x projects all of it."""

    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, project: Callable[[Tensor], Tensor]) -> Tensor:
        context.save_for_backward(rows, weight)
        context.project = project
        return F.linear(rows, weight)

    @staticmethod
    def backward(context: Any, delta: Tensor) -> tuple[Tensor | None, Tensor, None]:
        rows, weight = context.saved_tensors
        return delta @ weight if context.needs_input_grad[0] else None, delta.T @ context.project(rows), None


class SharedConv2d(WithTaskMaps, nn.Conv2d):
    """A convolution. It has far more patches than filters, so an input map is cheaper folded into the weight."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)
        self.task = 0
        self.input_map = InputMap()
        self.weight_map: TaskMap = same_for_all_tasks
        self.output_map: TaskMap = same_for_all_tasks

    def forward(self, input: Tensor) -> Tensor:
        weight = _usable(self.input_map.fold(self.weight_map(self.weight, self.task), self.task))
        if self.kernel_size == (1, 1) and self.padding == (0, 0):
            # With AVX2, oneDNN's strided 1×1 kernel overruns a buffer (its report 6035), so we stride ourselves.
            output = F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], weight, self.bias)
        else:
            output = self._conv_forward(input, weight, self.bias)
        return self.output_map(output, self.task)


SharedLayer = SharedLinear | SharedConv2d


class Dropout(nn.Module):
    """Dropout with its rate rounded to 256ths: on a CPU, one random byte a unit is many times cheaper than a float."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = round(256 * rate)

    def extra_repr(self) -> str:
        return f"{self.dropped}/256"

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return features
        if features.device.type != "cpu":
            return F.dropout(features, self.dropped / 256)
        count = features.numel()
        words = torch.empty(-(-count // 8), dtype=torch.int64, device="cpu").random_(-(2**63), None)
        mask = torch.empty_like(features)  # filled in memory order, whatever the layout
        mask.as_strided((count,), (1,)).copy_(words.view(torch.uint8)[:count].ge_(self.dropped))
        return features * mask.mul_(256 / (256 - self.dropped))
