"""Space Decoupling: SD Eq. 14 to 20. docs/papers.md says which choices are ours."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import migrate, subspace
from cltoolkit.checks import Epsilon, Share, check_name
from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.gpm import expand
from cltoolkit.memories.rules import Rule, TaskSpace, strongest_directions
from cltoolkit.memories.summary import InputSummary
from cltoolkit.settings import Configurable


@dataclass(frozen=True)
class Decoupling(Configurable):
    """SD's settings. "Shared" is the paper's stability space I, and "residual" its plasticity space R."""

    angle: float = 15.0  # degrees within which two directions count as the same; 0 is the exact intersection
    epsilon_shared: Epsilon = 0.99
    epsilon_residual: Epsilon = 0.94
    zeta_shared: Share = 1e-6
    zeta_residual: Share = 5e-5
    approximate: bool = True  # the two halves of the method (SD Table 2): Eq. 17 and 18,
    soften: bool = True  # and Eq. 20
    control: str = "none"  # or one of `CUTS`, at the end of this file, in place of lines 8 and 9
    # S̄ is the base method's own memory, or with "sum" the tasks' own spaces, added as line 10 prints it.
    history: Literal["base", "sum"] = "base"

    def __post_init__(self) -> None:
        super().__post_init__()
        subspace.check_angle(self.angle)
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


class Spaces(NamedTuple):
    """What SD knows of the old tasks. I lies inside the history, so it is given in the history's coordinates."""

    history: Tensor  # the paper's S̄: (dim, k)
    shared: Tensor  # I: (k, dim I)
    energy: Tensor  # the old tasks' Gram matrices, summed: (k, k)


class SpaceDecoupling(Memory):
    """Splits the old tasks' space into the part I that they share and the rest R, and guards I more strictly.

    `rule` chooses each task's own space S_t. The history and its energy are stored as one matrix of the history's
    size (`subspace.fold`), and I as a list of the history's columns. So SD stores no more numbers than GPM does.
    """

    _SAVED: ClassVar[tuple[str, ...]] = ("_folded", "shared_columns", "task_columns", "newest")
    _UNSAVED: ClassVar[tuple[str, ...]] = ("_working", "_spaces", "_kept")

    def __init__(self, dim: int, settings: Decoupling | None = None, rule: Rule = strongest_directions) -> None:
        super().__init__(dim)
        self.settings, self.rule = settings or Decoupling(), rule
        self._folded = self._empty()  # (dim, k); this and I are line 1
        self.shared_columns: list[int] = []
        self.task_columns: list[list[int]] = []  # as in TRGPMemory, under its rule
        self.newest = 0  # how many columns the last task added to the history

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate.decoupling(state))

    @cached_property
    def _spaces(self) -> Spaces:
        history, energy = subspace.unfold(self._folded)
        columns = torch.eye(len(energy), dtype=torch.float64, device="cpu")
        return Spaces(history, columns[:, self.shared_columns], energy)

    @cached_property
    def _kept(self) -> Kept:
        """Lines 8 and 9."""
        _, shared, energy = self._spaces
        unseen = self.newest if self.settings.control == "printed-order" else 0
        seen = len(energy) - unseen
        strict, lax = CUTS[self.settings.control](shared[:seen], energy[:seen, :seen], self.settings)
        return subspace.embed(strict, unseen), subspace.embed(lax, unseen)

    @property
    def history(self) -> Tensor:
        """S̄: (dim, k)."""
        return self._spaces.history

    @property
    def shared(self) -> Tensor:
        """I: (dim, dim I)."""
        return self.history @ self._spaces.shared

    @property
    def residual(self) -> Tensor:
        """R: (dim, dim R)."""
        return self.history @ subspace.complement(self._spaces.shared)

    @property
    def basis(self) -> Tensor:
        """Î, then R̂."""
        return self.history @ torch.cat(self._kept, dim=1)

    @property
    def rank(self) -> int:
        return sum(kept.shape[1] for kept in self._kept)

    @property
    def stored(self) -> int:
        return self._folded.shape[1]

    def sizes(self) -> dict[str, int]:
        history, shared = self._spaces.shared.shape
        kept = {"kept_shared": self._kept[0].shape[1], "kept_residual": self._kept[1].shape[1]}
        return {**super().sizes(), "shared": shared, "residual": history - shared, **kept}

    def own_space(self, inputs: InputSummary, epsilon: float) -> TaskSpace:
        """Line 5, Eq. 5: S_t, of shape (dim, k_t)."""
        return self.rule(self.history, inputs, epsilon)

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        """SD Algorithm 3. Line 10 comes before line 8, as in Eq. 14 to 16, or R would lack the newest task."""
        history, shared, energy = self._spaces
        own, reused = self.own_space(inputs, epsilon)
        task_columns = self.task_columns
        if reused is None:
            common = subspace.intersect(history, own, self.settings.angle)  # line 6: F, (dim, f)
            shared = subspace.add(shared, history.T @ common, self.settings.angle)  # line 7, Eq. 14: I, (k, dim I)
            new = self._new_directions(own, inputs, epsilon)  # line 10, Eq. 15: (dim, added)
            history, energy = subspace.lead_with(shared, history, energy)
            shared_columns = list(range(shared.shape[1]))
        else:  # S_t is some of the history's columns and some new ones, so lines 6, 7 and 10 only count columns
            new = own[:, len(reused) :]
            shared_columns = sorted({*self.shared_columns, *reused})
            task_columns = [*task_columns, [*reused, *range(self.stored, self.stored + new.shape[1])]]

        history, added = torch.cat([history, new], dim=1), new.shape[1]
        energy = F.pad(energy, (0, added, 0, added)) + inputs.gram(history) / (inputs.energy or 1.0)  # of trace ≤ 1
        self._folded = subspace.fold(history, energy)  # only now, so that an error changes nothing
        self.shared_columns, self.task_columns, self.newest = shared_columns, task_columns, added
        self._forget_unpacked()

    def _new_directions(self, own: Tensor, inputs: InputSummary, epsilon: float) -> Tensor:
        """What a task adds to the history, strongest direction first."""
        if self.settings.history == "base":
            return expand(self.history, inputs, epsilon)[:, self.stored :]
        new = subspace.add(self.history, own, self.settings.angle)[:, self.stored :]
        return new @ subspace.eigen(inputs.gram(new))[1]

    def projector(self) -> Projector:
        """Line 14."""
        settings = self.settings
        if not settings.soften or settings.control == "same-dimension":
            return Projector(self.basis)
        strength = self.history.new_full((self.rank,), 1 - settings.zeta_residual)  # Eq. 20: (dim Î + dim R̂,)
        strength[: self._kept[0].shape[1]] = 1 - settings.zeta_shared
        return Projector(self.basis, strength=strength)

    def pad(self, extra: int) -> None:
        self._folded = subspace.embed(self._folded, extra)
        self._forget_unpacked()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._forget_unpacked()

    def _forget_unpacked(self) -> None:
        """They are always worked out from what is stored, so that a resumed run repeats an unbroken one."""
        for name in ("_spaces", "_kept"):
            vars(self).pop(name, None)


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
