"""The memory of Trust Region Gradient Projection (Lin, Yang, Fan and Zhang, 2022)."""

import torch
from torch import Tensor

from cltoolkit.memories.gpm import GPM
from cltoolkit.memories.rules import pooled_directions
from cltoolkit.memories.summary import InputSummary


class TRGPMemory(GPM):
    """GPM's basis, and for each task the columns of it that make up the task's own space."""

    _SAVED = ("_held", "task_columns")

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self.task_columns: list[list[int]] = []

    @property
    def history(self) -> Tensor:
        """The basis that `task_columns` point into."""
        return self._held

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        own, reused = pooled_directions(self._held, inputs, epsilon)
        assert reused is not None
        held = torch.cat([self._held, own[:, len(reused) :]], dim=1)
        self._held, self.task_columns = held, [*self.task_columns, [*reused, *range(self.rank, held.shape[1])]]
