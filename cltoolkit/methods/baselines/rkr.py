"""Rectification-based Knowledge Retention (Singh et al., 2021): each task corrects the first task's weights.

Task t computes diag(f_t) (W + L_t R_t) h. Nothing that an old task uses trains again, so nothing is forgotten.
"""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor, nn

from cltoolkit.checks import whole
from cltoolkit.methods.baselines.nodes import Nodes
from cltoolkit.methods.baselines.task_modules import PerTask, Scale, TaskModules


class Rectification(nn.Module):
    """W -> W + L R. The product's rows are (input, kernel row), and its columns are (kernel column, output)."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        outputs, inputs, height, width = (*weight.shape, 1, 1)[:4]  # a linear layer has a 1 × 1 kernel
        self.layout = (width, outputs, inputs, height)
        rows = inputs * height
        # R = 0 leaves W as it is. If L were 0 too, neither would ever have a gradient.
        self.left = nn.Parameter(weight.new_empty(rows, rank).normal_(0, rows**-0.5))
        self.right = nn.Parameter(weight.new_zeros(rank, width * outputs))

    def forward(self, weight: Tensor) -> Tensor:
        transposed = self.right.T @ self.left.T  # (L R)ᵀ, which for a linear layer lies in memory as W does
        return weight + transposed.view(self.layout).movedim(0, -1).reshape(weight.shape)


@dataclass
class RKR(TaskModules):
    rank: Annotated[int, whole(1, 1024)] = 2  # K, the inner size of L R

    def equip(self, nodes: Nodes) -> None:
        weight = nodes.layer.weight
        nodes.layer.weight_map = PerTask([Rectification(weight, self.rank)])
        # BatchNorm would cancel a factor that came before it.
        (nodes.norm or nodes.layer).output_map = PerTask([Scale(weight)])  # f
