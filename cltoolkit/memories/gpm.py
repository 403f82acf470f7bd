"""Gradient Projection Memory (Saha, Garg and Roy, 2021), as section 3.1 of the API paper states it."""

from typing import ClassVar

from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import check_number
from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.summary import InputSummary


def expand(basis: Tensor, inputs: InputSummary, epsilon: float) -> Tensor:
    """`basis`, and the fewest new directions with which it holds a share ε of the inputs' energy."""
    energies, directions = inputs.outside(basis)  # API Eq. 5: (r,) and (dim, r), for a basis of (dim, k)
    count = subspace.energy_cut(energies, epsilon, inputs.energy)  # API Eq. 6
    return subspace.extend(basis, directions[:, :count])  # (dim, k + count)


class GPM(Memory):
    """Holds a basis M of the protected space. `zeta` lets that share of a protected step through (SD Eq. 8)."""

    _SAVED: ClassVar[tuple[str, ...]] = ("_held",)
    _UNSAVED = ("_working", "zeta")

    def __init__(self, dim: int, zeta: float = 0.0) -> None:
        super().__init__(dim)
        check_number("zeta", zeta, 0, 1)
        self.zeta = zeta
        self._held = self._empty()

    @property
    def basis(self) -> Tensor:
        return self._held

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        self._held = expand(self._held, inputs, epsilon)

    def projector(self) -> Projector:
        if not self.zeta:
            return Projector(self._held)  # API Eq. 3
        return Projector(self._held, strength=self._held.new_full((self.rank,), 1 - self.zeta))  # SD Eq. 8

    def pad(self, extra: int) -> None:
        self._held = subspace.embed(self._held, extra)
