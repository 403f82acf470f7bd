"""Gradient Episodic Memory (Lopez-Paz and Ranzato, 2017): no step may raise the loss on any task's stored images."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import NonNegative, Several
from cltoolkit.methods.baselines.episodic import Episodic, flat_gradient

_MAX_SWEEPS = 500


@dataclass
class GEM(Episodic):
    reference_batch: Several | None = None  # images behind each old task's gradient; None for all that it has
    margin: NonNegative = 0.5  # γ: in a conflict, at least this much of each old task's gradient is added
    ridge: NonNegative = 1e-3  # keeps the dual problem well posed when two tasks' gradients are parallel

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        memories = zip(*(column.split(self.kept) for column in self.buffer.columns[:2]), strict=True)
        old = []
        for task, (images, labels) in enumerate(memories):
            chosen = torch.randperm(len(images), device="cpu")[: self.reference_batch].to(images.device)
            old.append(flat_gradient(F.cross_entropy(self.network(images[chosen], task), labels[chosen]), parameters))
        return nearest_harmless(gradient, torch.stack(old), self.margin, self.ridge)


def nearest_harmless(gradient: Tensor, old: Tensor, margin: float = 0.0, ridge: float = 0.0) -> Tensor:
    """The vector nearest to g with Rg ≥ 0, where R is `old`: (tasks, parameters). It is g + Rᵀv, for some v ≥ γ."""
    slope = subspace.widen(old @ gradient).numpy()
    if not (slope < 0).any():
        return gradient
    curvature = subspace.widen(old @ old.T).numpy() + ridge * np.eye(len(old))
    # Minimise ½ vᵀ(RRᵀ + ridge)v + (Rg)ᵀv one unknown at a time. With one unknown a task, no solver is needed.
    v = np.full(len(old), float(margin))
    for _ in range(_MAX_SWEEPS):
        before = v.copy()
        for i in np.flatnonzero(curvature.diagonal() > 0):
            v[i] = max(margin, v[i] - (curvature[i] @ v + slope[i]) / curvature[i, i])
        if np.abs(v - before).max() <= 1e-10 * v.max():
            break
    return gradient + torch.from_numpy(v).to(old.dtype).to(old.device) @ old
