"""Interference (SD Eq. 10 to 13): how much of a new task's gradient falls into the old tasks' own spaces."""

from collections.abc import Sequence

import torch
from torch import Tensor


def interference(gradients: Tensor, task_spaces: Sequence[Tensor]) -> float:
    """ω (SD Eq. 10), summed over any leading axes of `gradients` (..., d). Each old task gives a basis (d, k)."""
    return float(sum((gradients @ _beside(space, gradients)).square().sum() for space in task_spaces))


def mean_interference(gradients: Tensor, space: Tensor, task_spaces: Sequence[Tensor]) -> float:
    """Ω (SD Eq. 12 and 13): ω of the gradients' part in `space`, per dimension. Zero for an empty space."""
    basis = _beside(space, gradients)
    return interference(gradients @ basis @ basis.T, task_spaces) / max(space.shape[1], 1)


def interference_report(
    gradients: Tensor, shared: Tensor, residual: Tensor, task_spaces: Sequence[Tensor]
) -> dict[str, float]:
    """Ω(I) and Ω(R) for per-sample gradients (samples, rows, d), with two checks on what they mean.

    `noise_*` is the expected Ω of a random gradient of the same size, with no preferred direction. `omega_cross` is
    the term that SD Eq. 11 drops, ω(g^I + g^R) − ω(g^I) − ω(g^R), and `omega_history` is the first of those three.
    """
    rows = gradients.flatten(0, -2)
    if len(rows) > rows.shape[1]:  # ω depends on the gradients only through GᵀG, which the triangle shares
        rows = torch.linalg.qr(rows.cpu(), mode="r").R
    noise_energy = float(rows.square().sum()) / rows.shape[1]  # in each direction
    report, parts = {}, 0.0
    for name, space in (("shared", shared), ("residual", residual)):
        report[f"omega_{name}"] = mean_interference(rows, space, task_spaces)
        report[f"noise_{name}"] = noise_energy * interference(space.T, task_spaces) / max(space.shape[1], 1)
        parts += report[f"omega_{name}"] * space.shape[1]
    history = torch.cat([shared, residual], dim=1)
    whole = mean_interference(rows, history, task_spaces) * history.shape[1]
    return {**report, "omega_history": whole, "omega_cross": whole - parts}


def _beside(basis: Tensor, gradients: Tensor) -> Tensor:
    if basis.ndim != 2 or len(basis) != gradients.shape[-1]:
        raise ValueError(f"A basis must have shape ({gradients.shape[-1]}, k) here, but one has {tuple(basis.shape)}.")
    return basis.to(gradients.dtype).to(gradients.device)
