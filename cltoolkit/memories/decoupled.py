"""Space Decoupling: SD Eq. 14 to 20. docs/papers.md says which choices are ours."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import check_epsilon, check_flag, check_name, check_number
from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.rules import Rule, strongest_directions
from cltoolkit.memories.summary import InputSummary
from cltoolkit.settings import Configurable


@dataclass(frozen=True)
class Decoupling(Configurable):
    """SD's settings. "Shared" is the paper's stability space I, and "residual" its plasticity space R."""

    angle: float = 15.0  # degrees within which two directions count as the same; 0 is the exact intersection
    epsilon_shared: float = 0.99
    epsilon_residual: float = 0.94
    zeta_shared: float = 1e-6
    zeta_residual: float = 5e-5
    approximate: bool = True  # the two halves of the method (SD Table 2): Eq. 17 and 18,
    soften: bool = True  # and Eq. 20
    control: str = "none"  # or one of `CUTS`, at the end of this file, in place of lines 8 and 9

    def __post_init__(self) -> None:
        subspace.check_angle(self.angle)
        for space in ("shared", "residual"):
            check_epsilon(getattr(self, f"epsilon_{space}"), f"epsilon_{space}")
            check_number(f"zeta_{space}", getattr(self, f"zeta_{space}"), 0, 1)
        check_flag("approximate", self.approximate)
        check_flag("soften", self.soften)
        check_name("control", self.control, CUTS)


Kept = tuple[Tensor, Tensor]  # Î and R̂


def leading(space: Tensor, energy: Tensor, epsilon: float) -> Tensor:
    """Eq. 17 and 18. An orthonormal basis has a flat spectrum, so we rank its directions by the old tasks' energy."""
    if epsilon == 1:
        return space
    energies, directions = subspace.eigen(space.T @ energy @ space)
    return space @ directions[:, : subspace.energy_cut(energies, epsilon)]


def cut(shared: Tensor, energy: Tensor, settings: Decoupling) -> Kept:
    """Lines 8 and 9, in the history's coordinates: `shared` is (k, dim I), and `energy` is (k, k)."""
    residual = subspace.complement(shared)  # line 8, Eq. 16: (k, dim R)
    if not settings.approximate:
        return shared, residual
    kept_shared = leading(shared, energy, settings.epsilon_shared)  # line 9, Eq. 17
    return kept_shared, leading(residual, energy, settings.epsilon_residual)  # Eq. 18


class SpaceDecoupling(Memory):
    """Splits the old tasks' space into the part I that they share and the rest R, and guards I more strictly.

    `rule` chooses each task's own space S_t. I lies inside the history, so it is held in the history's coordinates.
    """

    _SAVED = ("history", "_shared", "_energy", "_kept_shared", "_kept_residual", "task_columns")

    def __init__(self, dim: int, settings: Decoupling | None = None, rule: Rule = strongest_directions) -> None:
        super().__init__(dim)
        self.settings, self.rule = settings or Decoupling(), rule
        self.history = self._empty()  # (dim, k): the paper's S̄; this and I are line 1
        self._shared = self.history.new_zeros(0, 0)  # (k, dim I)
        self._energy = self.history.new_zeros(0, 0)  # (k, k): the old tasks' Gram matrices, each of trace 1, summed
        self._kept_shared = self._kept_residual = self._shared  # (k, ·): Î and R̂, which follow from the above
        self.task_columns: list[list[int]] = []  # as in TRGPMemory, under its rule

    @property
    def shared(self) -> Tensor:
        """I: (dim, dim I)."""
        return self.history @ self._shared

    @property
    def residual(self) -> Tensor:
        """R: (dim, dim R)."""
        return self.history @ subspace.complement(self._shared)

    @property
    def basis(self) -> Tensor:
        """Î, then R̂."""
        return self.history @ torch.cat([self._kept_shared, self._kept_residual], dim=1)

    @property
    def rank(self) -> int:
        return self._kept_shared.shape[1] + self._kept_residual.shape[1]

    @property
    def stored(self) -> int:
        return self.history.shape[1]

    @property
    def scalars(self) -> int:
        return self.history.numel() + self._shared.numel() + self._energy.numel()

    def sizes(self) -> dict[str, int]:
        shared = self._shared.shape[1]
        kept = {"kept_shared": self._kept_shared.shape[1], "kept_residual": self._kept_residual.shape[1]}
        return {**super().sizes(), "shared": shared, "residual": self.stored - shared, **kept}

    def _rows(self, name: str, state: dict[str, Any]) -> int:
        return state["dim"] if name == "history" else state["history"].shape[1]

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        """SD Algorithm 3. Line 10 comes before line 8, as in Eq. 14 to 16, or R would lack the newest task."""
        settings, angle, before = self.settings, self.settings.angle, self.stored
        own, reused = self.rule(self.history, inputs, epsilon)  # line 5, Eq. 5: S_t, (dim, k_t)
        common = subspace.intersect(self.history, own, angle)  # line 6: F, (dim, f)
        shared = subspace.add(self._shared, self.history.T @ common, angle)  # line 7, Eq. 14: I, (k, dim I)

        new = subspace.add(self.history, own, angle)[:, before:]  # line 10, Eq. 15: (dim, added)
        new = new @ subspace.eigen(inputs.gram(new))[1]  # the same space, strongest direction first
        history, added = torch.cat([self.history, new], dim=1), new.shape[1]
        shared = subspace.embed(shared, added)
        energy = F.pad(self._energy, (0, added, 0, added)) + inputs.gram(history) / (inputs.energy or 1.0)

        known = before if settings.control == "printed-order" else len(energy)  # the columns that lines 8 and 9 see
        kept = CUTS[settings.control](shared[:known], energy[:known, :known], settings)  # lines 8 and 9

        self.history, self._shared, self._energy = history, shared, energy  # only now, so that an error changes nothing
        self._kept_shared, self._kept_residual = (subspace.embed(each, len(energy) - known) for each in kept)
        if reused is not None:
            self.task_columns = [*self.task_columns, [*reused, *range(before, self.stored)]]

    def projector(self) -> Projector:
        """Line 14."""
        settings = self.settings
        if not settings.soften or settings.control == "same-dimension":
            return Projector(self.basis)
        strength = self.history.new_full((self.rank,), 1 - settings.zeta_residual)  # Eq. 20: (dim Î + dim R̂,)
        strength[: self._kept_shared.shape[1]] = 1 - settings.zeta_shared
        return Projector(self.basis, strength=strength)

    def pad(self, extra: int) -> None:
        self.history = subspace.embed(self.history, extra)


def _same_dimension(shared: Tensor, energy: Tensor, settings: Decoupling) -> Kept:
    """SD Fig. 7, left: as many directions as SD keeps, but simply the history's strongest."""
    count = sum(kept.shape[1] for kept in cut(shared, energy, settings))
    return subspace.eigen(energy)[1][:, :count], shared[:, :0]


def _by_energy(shared: Tensor, energy: Tensor, settings: Decoupling) -> Kept:
    """SD Fig. 7, right: the history's strongest directions stand in for I."""
    return cut(subspace.eigen(energy)[1][:, : shared.shape[1]], energy, settings)


def _by_count(shared: Tensor, energy: Tensor, settings: Decoupling) -> Kept:
    """Eq. 17 and 18 as printed. The spectrum is flat, so ε is a share of the columns, and we keep the first."""
    kept_shared = shared[:, : math.ceil(settings.epsilon_shared * shared.shape[1])]
    residual = subspace.complement(shared)
    return kept_shared, residual[:, : math.ceil(settings.epsilon_residual * residual.shape[1])]


CUTS: dict[str, Callable[[Tensor, Tensor, Decoupling], Kept]] = {
    "none": cut,
    "same-dimension": _same_dimension,
    "by-energy": _by_energy,
    "by-count": _by_count,
    "printed-order": cut,  # before the newest task has joined the history
}
