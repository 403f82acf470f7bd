"""Space Decoupling on Adam-NSCL's memory, whose protected space is chosen afresh after every task."""

from functools import cached_property

import torch.nn.functional as F

from cltoolkit import subspace
from cltoolkit.memories.decoupled import Decoupling, SpaceDecoupling, Spaces
from cltoolkit.memories.rules import TaskSpace, count_above_cutoff
from cltoolkit.memories.summary import InputSummary


class DecoupledNullSpace(SpaceDecoupling):
    """The history is the space that `NullSpace` would protect, so SD can only cut that space down.

    It stores Adam-NSCL's covariance, which also ranks the directions, and a basis of I.
    """

    _SAVED = ("covariance", "_size", "_shared")
    _UNSAVED = (*SpaceDecoupling._UNSAVED, *SpaceDecoupling._SAVED, "cutoff")

    def __init__(self, dim: int, settings: Decoupling | None = None, cutoff: float = 10.0) -> None:
        super().__init__(dim, settings)
        if self.settings.control == "printed-order":
            raise ValueError("control='printed-order' needs a history that only grows. Pass history='sum' as well.")
        self.cutoff = cutoff
        self.covariance = self._empty().new_zeros(dim, dim)
        self._size = 0  # of the history, which is the covariance's leading eigenvectors
        self._shared = self._empty()  # (dim, dim I), before the history moved with the last task

    @cached_property
    def _spaces(self) -> Spaces:
        energies, directions = subspace.eigen(self.covariance)
        history = directions[:, : self._size].clone()
        shared = subspace.intersect(history, self._shared, self.settings.angle)  # the part of I that is still protected
        return Spaces(history, history.T @ shared, energies[: self._size].diag())

    @property
    def stored(self) -> int:
        return self.dim + self._shared.shape[1]

    def own_space(self, inputs: InputSummary, epsilon: float) -> TaskSpace:
        """As many of the task's strongest directions as Adam-NSCL protects.

        The cutoff cannot be applied to one task alone: with few samples, its smallest eigenvalue is zero.
        """
        energies, directions = inputs.spectrum()
        return TaskSpace(directions[:, : min(self._size_with(inputs), subspace.energy_cut(energies, 1.0))])

    def _size_with(self, inputs: InputSummary) -> int:
        return count_above_cutoff(subspace.eigen(self.covariance + inputs.gram())[0], self.dim, self.cutoff)

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        angle = self.settings.angle
        common = subspace.intersect(self.history, self.own_space(inputs, epsilon).basis, angle)  # line 6
        shared = subspace.add(self.shared, common, angle)  # line 7, Eq. 14
        size = self._size_with(inputs)  # line 10
        self.covariance, self._size, self._shared = self.covariance + inputs.gram(), size, shared
        self._forget_unpacked()

    def pad(self, extra: int) -> None:
        self.covariance = F.pad(self.covariance, (0, extra, 0, extra))
        self._shared = subspace.embed(self._shared, extra)
        self._forget_unpacked()
