import numpy as np
import torch
from torch.linalg import eigh, qr, svd

from cltoolkit.course.lessons.n02_complement_and_removal import check_complement, check_remove
from cltoolkit.subspace import complement


def onto_the_complement(M):
    return torch.eye(len(M)) - M @ M.T


def eigenvectors_at_one(projector):
    values, vectors = eigh(projector)
    return vectors[:, values > 0.5]


def keeping(chosen):
    def remove(M, N):
        U, S, _ = svd(M - N @ N.T @ M, full_matrices=False)
        return U[:, chosen(S, N.shape[1])]

    return remove


WRONG = [
    (check_complement, lambda M: svd(M, full_matrices=False).U[:, M.shape[1] :], "reduced SVD"),
    (check_complement, lambda M: svd(M).U[:, torch.where(svd(M).S < 0.5)[0]], "lists no zeros"),
    (check_complement, lambda M: svd(M).U[:, svd(M).S < 1e-9], "word for word"),
    (check_complement, lambda M: svd(M).U[:, 8:], "fixed number"),
    (check_complement, lambda M: svd(M).U[:, : M.shape[1]], "M's own space"),
    (check_complement, lambda M: svd(M).U[:, -M.shape[1] :], "last m columns"),
    (check_complement, lambda M: svd(M).U[:, : len(M) - M.shape[1]], "first d − m"),
    (check_complement, lambda M: svd(M).U[:, M.shape[1] - len(M) :], "-0:"),
    (check_complement, lambda M: svd(M).U[:, M.shape[1] + 1 :], "should have 5"),
    (check_complement, lambda M: svd(M).U[:, 2:], "(5, 4)"),
    (check_complement, lambda M: svd(M).U[M.shape[1] :], "columns of length 7"),
    (check_complement, lambda M: svd(M).U[M.shape[1] :].T, "another space"),
    (check_complement, lambda M: 2 * complement(M), "not orthonormal"),
    (check_complement, onto_the_complement, "projector"),
    (check_complement, lambda M: onto_the_complement(M)[:, M.shape[1] :], "not orthonormal"),
    (check_complement, lambda M: qr(onto_the_complement(M)).Q[:, : len(M) - M.shape[1]], "along the first two axes"),
    (check_remove, keeping(lambda S, n: S > 0), "Rounding"),
    (check_remove, keeping(lambda S, n: S < 0.5), "singular value is 0"),
    (check_remove, keeping(lambda S, n: S == 1), "exactly 1"),
    (check_remove, keeping(lambda S, n: S[:1] * 1e-6 < S), "3 of 3"),
    (check_remove, keeping(lambda S, n: slice(n)), "m − n"),
    (check_remove, keeping(lambda S, n: slice(-n)), "0 of 3"),
    (check_remove, keeping(lambda S, n: slice(-1)), "should have 3"),
    (check_remove, lambda M, N: M - N @ N.T @ M, "not a basis"),
    (check_remove, lambda M, N: M[:, N.shape[1] :], "dropped columns"),
    (check_remove, lambda M, N: complement(N), "N's complement"),
    (check_remove, lambda M, N: svd(N @ N.T @ M).U[:, : N.shape[1]], "part to take out"),
    (check_remove, lambda M, N: qr(M - N @ N.T @ M).Q[:, : M.shape[1] - N.shape[1]], "first and third"),
    (check_remove, lambda M, N: svd(M.sub_(N @ N.T @ M)).U[:, : M.shape[1] - N.shape[1]], "changed an argument"),
]

RIGHT = [
    (check_complement, lambda M: -qr(M, mode="complete").Q[:, M.shape[1] :].flip(1)),
    (check_complement, lambda M: eigenvectors_at_one(onto_the_complement(M).float())),
    (check_complement, lambda M: np.linalg.svd(M.numpy().T)[2][M.shape[1] :].T),
    (check_remove, keeping(lambda S, n: S > 1e-10)),
    (check_remove, keeping(lambda S, n: slice(len(S) - n))),
    (check_remove, lambda M, N: eigenvectors_at_one(M @ M.T - N @ N.T)),
    (check_remove, lambda M, N: complement(torch.cat([complement(M), N], dim=1)).numpy()),
]
