"""Three rules for a task's own space S_t (SD Eq. 5): GPM's, TRGP's and Adam-NSCL's."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.memories.summary import InputSummary

# Dead units make the smallest eigenvalue zero, and a multiple of zero would free nothing but them.
EIGENVALUE_FLOOR = 1e-3  # as a share of the mean eigenvalue


class TaskSpace(NamedTuple):
    basis: Tensor  # (dim, k)
    reused: list[int] | None = None  # if it is built from the history's columns and new ones: which of the former


Rule = Callable[[Tensor, InputSummary, float], TaskSpace]  # (history, the task's inputs, ε) -> S_t


def strongest_directions(history: Tensor, inputs: InputSummary, epsilon: float) -> TaskSpace:
    """GPM's rule: the leading directions that hold a share ε of the task's energy."""
    energies, directions = inputs.spectrum()
    return TaskSpace(directions[:, : subspace.energy_cut(energies, epsilon)])


def pooled_directions(history: Tensor, inputs: InputSummary, epsilon: float) -> TaskSpace:
    """TRGP's rule: the history's columns compete, by energy, with the directions outside it."""
    size = history.shape[1]
    new_energies, new_directions = inputs.outside(history)
    energies, order = torch.cat([inputs.gram(history).diagonal().clamp_min(0), new_energies]).sort(descending=True)
    taken = order[: subspace.energy_cut(energies, epsilon)]
    reused = sorted(taken[taken < size].tolist())
    new = subspace.extend(history, new_directions[:, : len(taken) - len(reused)])[:, size:]
    return TaskSpace(torch.cat([history[:, reused], new], dim=1), reused)


def directions_above_cutoff(history: Tensor, inputs: InputSummary, epsilon: float, *, cutoff: float) -> TaskSpace:
    """Adam-NSCL's rule, which has no use for ε: everything but the task's approximate null space."""
    energies, directions = inputs.spectrum()
    return TaskSpace(directions[:, : count_above_cutoff(energies, inputs.dim, cutoff)])


def count_above_cutoff(energies: Tensor, dim: int, cutoff: float) -> int:
    """How many of the falling `energies` exceed `cutoff` times the smallest of all `dim` (unlisted ones are zero)."""
    smallest = float(energies[-1]) if len(energies) == dim else 0.0
    return int((energies > cutoff * max(smallest, EIGENVALUE_FLOOR * float(energies.sum()) / dim)).sum())
