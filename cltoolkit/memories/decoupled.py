"""Space Decoupling: SD Eq. 14 to 20. docs/papers.md says which choices are ours."""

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


@dataclass(frozen=True)
class Decoupling:
    """SD's settings. "Shared" is the paper's stability space I, and "residual" its plasticity space R."""

    angle: float = 15.0  # degrees within which two directions count as the same; 0 is the exact intersection
    epsilon_shared: float = 0.99
    epsilon_residual: float = 0.94
    zeta_shared: float = 1e-6
    zeta_residual: float = 5e-5
    approximate: bool = True  # the two halves of the method (SD Table 2): Eq. 17 and 18,
    soften: bool = True  # and Eq. 20
    control: str = "none"  # SD Fig. 7: "same-dimension" or "by-energy" in place of the method

    def __post_init__(self) -> None:
        subspace.check_angle(self.angle)
        for space in ("shared", "residual"):
            check_epsilon(getattr(self, f"epsilon_{space}"), f"epsilon_{space}")
            check_number(f"zeta_{space}", getattr(self, f"zeta_{space}"), 0, 1)
        check_flag("approximate", self.approximate)
        check_flag("soften", self.soften)
        check_name("control", self.control, ("none", "same-dimension", "by-energy"))


class SpaceDecoupling(Memory):
    """Splits the old tasks' space into the part I that they share and the rest R, and guards I more strictly.

    `rule` chooses each task's own space S_t. I lies inside the history, so it is held in the history's coordinates.
    """

    _SAVED = ("history", "_shared", "_energy", "_kept_shared", "_kept_residual", "task_columns")

    def __init__(self, dim: int, settings: Decoupling | None = None, rule: Rule = strongest_directions) -> None:
        super().__init__(dim)
        self.settings, self.rule = settings or Decoupling(), rule
        self.history = self._empty()  # (dim, k): the paper's S̄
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

    def _update(self, inputs: InputSummary, epsilon: float) -> None:
        """SD Algorithm 3. Line 10 comes before line 8, as in Eq. 14 to 16, or R would lack the newest task."""
        angle, before = self.settings.angle, self.stored
        own, reused = self.rule(self.history, inputs, epsilon)  # line 5: S_t
        common = subspace.intersect(self.history, own, angle)  # line 6: F
        shared = subspace.add(self._shared, self.history.T @ common, angle)  # line 7: I
        history, shared, energy = self._extended(own, shared, inputs)  # line 10: S̄
        kept = self._approximations(shared, energy)  # lines 8 and 9: Î and R̂

        self.history, self._shared, self._energy = history, shared, energy  # only now, so that an error changes nothing
        self._kept_shared, self._kept_residual = kept
        if reused is not None:
            self.task_columns = [*self.task_columns, [*reused, *range(before, self.stored)]]

    def _extended(self, own: Tensor, shared: Tensor, inputs: InputSummary) -> tuple[Tensor, Tensor, Tensor]:
        """The history with this task's space added (Eq. 15), and I and the tasks' energy in its coordinates."""
        new = subspace.add(self.history, own, self.settings.angle)[:, self.stored :]
        new = new @ subspace.eigen(inputs.gram(new))[1]  # the same space, strongest direction first
        history, added = torch.cat([self.history, new], dim=1), new.shape[1]
        energy = F.pad(self._energy, (0, added, 0, added)) + inputs.gram(history) / (inputs.energy or 1.0)
        return history, subspace.embed(shared, added), energy

    def _approximations(self, shared: Tensor, energy: Tensor) -> tuple[Tensor, Tensor]:
        """Î and R̂, or what one of the controls puts in their place."""
        if self.settings.control == "none":
            return self._cut(shared, energy)
        strongest = subspace.eigen(energy)[1]
        if self.settings.control == "by-energy":
            return self._cut(strongest[:, : shared.shape[1]], energy)
        return strongest[:, : sum(kept.shape[1] for kept in self._cut(shared, energy))].clone(), shared[:, :0]

    def _cut(self, shared: Tensor, energy: Tensor) -> tuple[Tensor, Tensor]:
        settings = self.settings

        def leading(space: Tensor, epsilon: float) -> Tensor:
            if epsilon == 1 or not settings.approximate:
                return space
            # An orthonormal basis has a flat spectrum, so we rank its directions by the old tasks' energy.
            energies, directions = subspace.eigen(space.T @ energy @ space)
            return space @ directions[:, : subspace.energy_cut(energies, epsilon)]

        residual = subspace.complement(shared)  # Eq. 16
        return leading(shared, settings.epsilon_shared), leading(residual, settings.epsilon_residual)  # Eq. 17, 18

    def _projector(self) -> Projector:
        settings = self.settings
        if not settings.soften or settings.control == "same-dimension":
            return Projector(self.basis)
        strength = self.history.new_full((self.rank,), 1 - settings.zeta_residual)  # Eq. 20
        strength[: self._kept_shared.shape[1]] = 1 - settings.zeta_shared
        return Projector(self.basis, strength=strength)

    def _grow(self, extra: int) -> None:
        self.history = subspace.embed(self.history, extra)
