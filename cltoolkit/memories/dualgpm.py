"""Dual Gradient Projection Memory: lines 5 to 17 of API Algorithm 1. `Projection.after_task` has lines 3 and 4."""

import torch
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.gpm import expand
from cltoolkit.memories.summary import InputSummary


def reduce(free: Tensor, inputs: InputSummary, epsilon: float) -> Tensor:
    """`free`, less the fewest directions that leave at most 1 − ε of the inputs' energy in it."""
    energies, directions = inputs.inside(free)  # API Eq. 7: (k,) and (dim, k), for a `free` of (dim, k)
    count = subspace.energy_cut(energies, epsilon, inputs.energy)  # API Eq. 8, read as the dual of Eq. 6
    return subspace.remove(free, directions[:, :count])  # API Theorem 4: (dim, k − count)


class DualGPM(Memory):
    """Protects the same space M as GPM, but holds whichever is smaller: a basis of M, or of its complement M⊥."""

    _SAVED = ("_held", "holds_complement")

    def __init__(self, dim: int) -> None:
        super().__init__(dim)
        self._held = self._empty()
        self.holds_complement = False

    @property
    def basis(self) -> Tensor:
        """The protected directions, computed on request once only the complement is held."""
        return subspace.complement(self._held) if self.holds_complement else self._held

    @property
    def rank(self) -> int:
        return self.dim - self.stored if self.holds_complement else self.stored

    @property
    def stored(self) -> int:
        return self._held.shape[1]

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        if not self.holds_complement:  # line 5
            self._hold_smaller_side(expand(self._held, inputs, epsilon))  # line 7: GPM's own update, Eq. 5 and 6
        else:  # line 11
            self._hold_smaller_side(reduce(self._held, inputs, epsilon))  # line 13

    def pad(self, extra: int) -> None:
        """API Eq. 9. We apply it as the layer grows, since the task's own steps are projected in the larger space."""
        if not self.holds_complement:
            self._held = subspace.embed(self._held, extra)  # line 6
        else:  # line 12: the new coordinates are free, so they join M⊥; then lines 14 to 16, ahead of 13
            self._hold_smaller_side(torch.block_diag(self._held, torch.eye(extra, dtype=torch.float64, device="cpu")))

    def _hold_smaller_side(self, held: Tensor) -> None:
        dim, count = held.shape
        if count > dim - count:  # lines 8 to 10, and 14 to 16
            self._held, self.holds_complement = subspace.complement(held), not self.holds_complement  # API Theorem 3
        else:
            self._held = held

    def projector(self) -> Projector:
        return Projector(self._held, keeps=self.holds_complement)  # API Eq. 3 for M, and Eq. 4 for M⊥
