"""The linear algebra of both papers, as pure functions.

A basis is a tensor of shape (dim, k) with orthonormal columns; k may be 0 or dim. The work is done on the CPU in
float64, and each result has the dtype and device of the first argument.
"""

import math
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from cltoolkit.checks import check_epsilon, check_number

__all__ = ["add", "complement", "energy_cut", "intersect", "principal_angles", "remove"]

NEGLIGIBLE_ENERGY = 1e-12  # as a share of the total: below this, a float64 Gram matrix holds only rounding


def energy_cut(energies: Tensor, epsilon: float, total: float | None = None) -> int:
    """The fewest leading directions to take, so that at most 1 − ε of `total` is left in the others.

    `energies` are squared singular values in falling order. `total` also counts the energy that is protected already,
    and defaults to their sum. The direction that crosses ε is taken. This one rule is API Eq. 6 and our reading of
    API Eq. 8.
    """
    check_epsilon(epsilon)
    energies = widen(energies)
    if energies.ndim != 1 or not energies.isfinite().all() or (energies < 0).any() or (energies.diff() > 0).any():
        raise ValueError("energies must be a vector of finite, non-negative numbers in falling order.")
    total = float(energies.sum()) if total is None else total
    left = energies.flip(0).cumsum(0).flip(0)  # left[i]: what stays unprotected if we stop before direction i
    return int((left > (1 - epsilon + NEGLIGIBLE_ENERGY) * total).sum())


def complement(M: Tensor) -> Tensor:
    """A basis of everything orthogonal to M (API Theorem 3): (dim, k) -> (dim, dim − k)."""
    (wide,) = _bases(M=M)
    return _like(_complete(wide), M)


def remove(M: Tensor, N: Tensor) -> Tensor:
    """A basis of the part of M that is orthogonal to N, where N lies inside M (API Theorem 4)."""
    outer, inner = _bases(M=M, N=N)
    coordinates = outer.T @ inner  # (m, n): N as seen from inside M
    outside = (inner - outer @ coordinates).norm(dim=0)
    if (outside > 100 * _rounding(M, N)).any():
        tilt = math.degrees(math.asin(min(float(outside.max()), 1.0)))
        raise ValueError(
            f"N must lie inside M (the premise of API Theorem 4), but one of its columns is {tilt:.3g}° away from M. "
            "To remove only what they share, pass intersect(M, N) as N."
        )
    return _like(outer @ _complete(coordinates), M)


def principal_angles(P: Tensor, Q: Tensor) -> Tensor:
    """The min(dim P, dim Q) angles between two subspaces, in degrees and in rising order."""
    first, second = _bases(P=P, Q=Q)
    overlap = first.T @ second
    cosines = svd(overlap)[1]
    sines = svd(second - first @ overlap)[1].flip(0)[: len(cosines)]  # a cosine alone cannot resolve a tiny angle
    return _like(torch.atan2(sines, cosines).rad2deg(), P)


def intersect(P: Tensor, Q: Tensor, angle: float = 0.0) -> Tensor:
    """The directions of P within `angle` degrees of Q. At 0, up to rounding, this is SD Algorithm 1."""
    first, near, _ = _sort_by_angle(P, Q, angle)  # lines 1 and 2: zero sines give the null space of [P, −Q]
    return _like(first @ orthonormalise(first.T @ near), P)  # line 3


def add(P: Tensor, Q: Tensor, angle: float = 0.0) -> Tensor:
    """P's own columns, then what the directions of Q further than `angle` degrees from P add (SD Algorithm 2)."""
    first, _, new = _sort_by_angle(P, Q, angle)  # lines 1 and 2: a basis of Q − PPᵀQ
    return _like(extend(first, new), P)  # line 3


def extend(basis: Tensor, new: Tensor) -> Tensor:
    """`basis`, then `new`, whose columns are orthogonal to it but for rounding, which would otherwise pile up."""
    return torch.cat([basis, orthonormalise(new - basis @ (basis.T @ new))], dim=1)


def embed(basis: Tensor, extra: int) -> Tensor:
    """The same directions, in a space with `extra` more coordinates (the left half of API Eq. 9)."""
    return torch.cat([basis, basis.new_zeros(extra, basis.shape[1])])


def lead_with(part: Tensor, basis: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """A basis of the same space that begins with `part`, and `gram` in it. Both are given in `basis`'s coordinates."""
    turn = torch.cat([part, _complete(part)], dim=1)  # (k, k)
    return basis @ turn, turn.T @ gram @ turn


def fold(basis: Tensor, gram: Tensor) -> Tensor:
    """A basis H of (dim, k) and a Gram matrix E of (k, k) as one matrix H U, where E = U Uᵀ and U is upper triangular.

    Orthonormal columns leave k(k + 1)/2 numbers unused, and that is just what a symmetric matrix needs.
    """
    floor = NEGLIGIBLE_ENERGY / 10 * gram.trace() * torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    return basis @ torch.linalg.cholesky((gram + floor).flip(0, 1)).flip(0, 1)  # with no energy, a column would be lost


def unfold(folded: Tensor) -> tuple[Tensor, Tensor]:
    """H and E again. H U is a QR factorisation, and only one of those has a positive diagonal."""
    basis, triangle = torch.linalg.qr(folded)
    signs = triangle.diagonal().sign()
    triangle = signs[:, None] * triangle
    return basis * signs, triangle @ triangle.T


def orthonormalise(columns: Tensor) -> Tensor:
    return torch.linalg.qr(columns).Q


def widen(tensor: Tensor) -> Tensor:
    """To the CPU first and to float64 second, since Apple's GPUs have no float64."""
    return tensor.detach().cpu().double()


def svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The thin SVD. If it does not converge, as can happen at low rank, it is tried again on a triangular factor."""
    try:
        return _repeatable_svd(matrix)
    except torch.linalg.LinAlgError:
        rotation, triangle = torch.linalg.qr(matrix)
        right, values, left = _repeatable_svd(triangle.T)
        return rotation @ left.T, values, right.T


def eigen(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues of a positive semi-definite matrix in falling order, and its eigenvectors as columns."""
    try:
        values, vectors = torch.linalg.eigh(gram)
    except torch.linalg.LinAlgError:
        vectors, values, _ = svd(gram)
        return values, vectors
    return values.flip(0).clamp_min(0), vectors.flip(1)


def check_angle(angle: float) -> None:
    check_number("angle, in degrees,", angle, 0, 89)


def _repeatable_svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """NumPy's, where it can serve. PyTorch 2.16's rounds differently from call to call, and then no run repeats."""
    if matrix.requires_grad or matrix.device.type != "cpu":
        return torch.linalg.svd(matrix, full_matrices=False)
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):  # more would fight torch's threads for the cores
            factors = np.linalg.svd(matrix.numpy(), full_matrices=False)
    except np.linalg.LinAlgError as error:
        raise torch.linalg.LinAlgError(str(error)) from error
    # Copies, since torch aligns its own memory, and a product's rounding depends on that.
    left, values, right = (torch.from_numpy(factor).clone() for factor in factors)
    return left, values, right


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _complete(columns: Tensor) -> Tensor:
    # The theorems complete the basis with a full SVD. A full QR completes it to the same space, several times faster.
    return torch.linalg.qr(columns, mode="complete").Q[:, columns.shape[1] :]


def _sort_by_angle(P: Tensor, Q: Tensor, angle: float) -> tuple[Tensor, Tensor, Tensor]:
    """P in float64, Q's directions within `angle` of it, and the part outside P of Q's other directions."""
    check_angle(angle)
    first, second = _bases(P=P, Q=Q)
    outside, sines, coordinates = svd(second - first @ (first.T @ second))
    far = int((sines > math.sin(math.radians(angle)) + _rounding(P, Q)).sum())
    return first, second @ coordinates[far:].T, outside[:, :far]


def _rounding(*bases: Tensor) -> float:
    """The sine below which two directions count as one."""
    return 1e-10 if all(basis.dtype == torch.float64 for basis in bases) else 1e-5


def _like(result: Tensor, original: Tensor) -> Tensor:
    # Always a copy: a slice would keep its whole dim × dim parent alive.
    return result.to(original.dtype).clone(memory_format=torch.contiguous_format).to(original.device)


def _bases(**named: Tensor) -> list[Tensor]:
    """The arguments in float64, once we know that they are bases of one space."""
    bases = []
    for name, basis in named.items():
        if not isinstance(basis, Tensor) or basis.ndim != 2 or basis.dtype not in (torch.float32, torch.float64):
            found = (
                f"{basis.dtype} of shape {tuple(basis.shape)}" if isinstance(basis, Tensor) else type(basis).__name__
            )
            raise ValueError(f"{name} must be a float32 or float64 tensor of shape (dim, k), but it is {found}.")
        wide = widen(basis)
        if not wide.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity; a basis must be finite.")
        if ((wide.T @ wide - torch.eye(wide.shape[1], device="cpu")).abs() > 1e-4).any():
            raise ValueError(f"The columns of {name} must be orthonormal. torch.linalg.qr({name}).Q makes them so.")
        bases.append(wide)
    if len({len(basis) for basis in bases}) > 1:
        sizes = " and ".join(f"{name} has {len(basis)}" for name, basis in named.items())
        raise ValueError(f"The bases must have the same number of rows, but {sizes}.")
    return bases
