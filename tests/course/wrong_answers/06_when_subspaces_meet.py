import math

import numpy as np
import scipy.linalg
import torch

from cltoolkit.course.lessons.n06_when_subspaces_meet import check_add, check_angles


def outside(P, Q):
    return Q - P @ P.T @ Q


def adding(keep):
    """The printed solution, with another rule for which singular values to keep."""

    def add(P, Q):
        U, S, _ = torch.linalg.svd(outside(P, Q), full_matrices=False)
        return torch.cat([P, U[:, keep(S)]], dim=1)

    return add


def by_the_columns_lengths(P, Q):
    rest = outside(P, Q)
    return torch.cat([P, torch.linalg.qr(rest[:, rest.norm(dim=0) > 1e-9]).Q], dim=1)


def by_the_diagonal_of_r(P, Q):
    basis, triangle = torch.linalg.qr(torch.cat([P, Q], dim=1))
    return basis[:, triangle.diagonal().abs() > 1e-9]


def only_normalised(P, Q):
    return torch.cat([P, outside(P, Q) / outside(P, Q).norm(dim=0)], dim=1)


def in_place(P, Q):
    Q -= P @ P.T @ Q
    return adding(lambda S: S > 1e-9)(P, Q)


def gram_schmidt(P, Q):
    for column in Q.T:
        rest = outside(P, column)
        if rest.norm() > 1e-8:
            P = torch.cat([P, (rest / rest.norm())[:, None]], dim=1)
    return P


def from_the_projectors(P, Q):
    values, vectors = torch.linalg.eigh(P @ P.T + Q @ Q.T)
    return -vectors[:, values > 1e-10]


def cosines(P, Q):
    return torch.linalg.svdvals(P.T @ Q)


def degrees(cosines):
    return cosines.clamp(-1, 1).acos().rad2deg()


def from_the_sines(P, Q):
    larger, smaller = (P, Q) if P.shape[1] >= Q.shape[1] else (Q, P)
    return torch.linalg.svdvals(outside(larger, smaller)).clamp(max=1).asin().rad2deg().flip(0)


WRONG = [
    (check_add, lambda P, Q: torch.cat([P, Q], dim=1), "overlap"),
    (check_add, lambda P, Q: torch.cat([P, outside(P, Q)], dim=1), "not orthonormal"),
    (check_add, only_normalised, "not orthonormal"),
    (check_add, lambda P, Q: adding(lambda S: S > 1e-9)(P, Q)[:, P.shape[1] :], "only what Q adds"),
    (check_add, lambda P, Q: adding(lambda S: S > 1e-9)(P, Q).T, "columns of length"),
    (check_add, lambda P, Q: torch.linalg.qr(torch.cat([P, Q], dim=1)).Q, "counted twice"),
    (check_add, adding(lambda S: S >= 0), "counted twice"),
    (check_add, adding(lambda S: S > 0), "counted twice"),
    (check_add, adding(lambda S: 1e-9 * S.sum() < S), "counted twice"),
    (check_add, by_the_columns_lengths, "counted twice"),
    *((check_add, adding(lambda S, cut=cut: cut < S), "near miss") for cut in (0.7, 0.5, 0.1, 0.01, 0.001)),
    (check_add, by_the_diagonal_of_r, "first column lies in P"),
    (check_add, in_place, "changed an argument"),
    (check_add, lambda P, Q: adding(lambda S: S > 1e-9)(P, torch.eye(9).double() @ Q), "inside P"),
    (check_add, lambda P, Q: P, "too few"),
    (check_angles, cosines, "cosines"),
    (check_angles, lambda P, Q: cosines(P, Q).acos(), "radians"),
    (check_angles, lambda P, Q: cosines(P, Q).acos().rad2deg(), "clamp"),
    (check_angles, lambda P, Q: cosines(P, Q).clamp(max=0.9999).acos().rad2deg(), "off by"),
    (check_angles, lambda P, Q: cosines(P, Q).asin().rad2deg(), "not sines"),
    (check_angles, lambda P, Q: degrees(cosines(P, Q) ** 2), "squared"),
    (check_angles, lambda P, Q: degrees(cosines(P, Q)).flip(0), "smallest angle first"),
    (check_angles, lambda P, Q: degrees(cosines(P, Q))[0], "Return them all"),
    (check_angles, lambda P, Q: degrees(cosines(P, Q)).round(), "off by"),
    (check_angles, lambda P, Q: degrees(cosines(P, Q)[cosines(P, Q) < 1 - 1e-9]), "shape"),
    (check_angles, lambda P, Q: degrees((P.T @ Q).diagonal().abs()).sort().values, "off by"),
    (check_angles, lambda P, Q: degrees((P.T @ Q).norm(dim=0)).sort().values, "off by"),
    (check_angles, lambda P, Q: degrees(torch.linalg.svdvals(P @ P.T @ Q)), "spaces of 2 and 4"),
    (check_angles, lambda P, Q: degrees(torch.linalg.svdvals(P @ Q.T)), "raised"),
]

RIGHT = [
    (check_angles, lambda P, Q: torch.linalg.svdvals(P.T @ Q).clamp(-1, 1 - 1e-7).acos().rad2deg()),
    (check_add, gram_schmidt),
    (check_add, from_the_projectors),
    (check_add, lambda P, Q: scipy.linalg.orth(np.hstack([P, Q]), rcond=1e-10)),
    *((check_add, adding(lambda S, cut=cut: cut < S)) for cut in (1e-4, 1e-12)),
    (check_angles, from_the_sines),
    (check_angles, lambda P, Q: np.degrees(scipy.linalg.subspace_angles(P.numpy(), Q.numpy()))[::-1]),
    (check_angles, lambda P, Q: [math.degrees(math.acos(min(cosine, 1))) for cosine in cosines(Q, P).tolist()]),
]
