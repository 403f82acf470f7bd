"""The memory of Adam-NSCL (Wang, Li, Sun and Xu, 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import check_number
from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.rules import count_above_cutoff
from cltoolkit.memories.summary import InputSummary


class NullSpace(Memory):
    """Sums all tasks' Gram matrices, and frees the eigenvectors within `cutoff` times the smallest eigenvalue.

    `cutoff` takes the place of ε, which `update` ignores.
    """

    _SAVED = ("covariance", "_free")
    _UNSAVED = ("_working", "cutoff")

    def __init__(self, dim: int, cutoff: float = 10.0) -> None:
        super().__init__(dim)
        check_number("cutoff", cutoff, 1)
        self.cutoff = cutoff
        self.covariance = self._empty().new_zeros(dim, dim)
        self._free = torch.eye(dim, dtype=torch.float64, device="cpu")

    @property
    def basis(self) -> Tensor:
        return subspace.complement(self._free)

    @property
    def rank(self) -> int:
        return self.dim - self._free.shape[1]

    @property
    def stored(self) -> int:
        """The covariance counts as `dim` vectors. The null space follows from it, and is not counted."""
        return self.dim

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        covariance = self.covariance + inputs.gram()
        energies, directions = subspace.eigen(covariance)
        rank = count_above_cutoff(energies, self.dim, self.cutoff)
        self.covariance, self._free = covariance, directions[:, rank:].clone()

    def projector(self) -> Projector:
        return Projector(self._free, keeps=True) if 2 * self.rank > self.dim else Projector(self.basis)

    def pad(self, extra: int) -> None:
        self.covariance = F.pad(self.covariance, (0, extra, 0, extra))
        self._free = torch.block_diag(self._free, torch.eye(extra, dtype=torch.float64, device="cpu"))
