import numpy as np
import torch

from cltoolkit.course.lessons.n08_space_decoupling import check_leading, check_soft_project
from cltoolkit.subspace import energy_cut


def cut(count=lambda sigma, X, epsilon: energy_cut(sigma**2, epsilon), prepare=lambda X: X, back=torch.matmul):
    def leading(space, X, epsilon):
        U, sigma, _ = torch.linalg.svd((prepare(X) @ space).T, full_matrices=False)
        return back(space, U[:, : count(sigma, X, epsilon)])

    return leading


def first_columns(space, X, epsilon):
    return space[:, : energy_cut(torch.linalg.svdvals(X @ space) ** 2, epsilon)]


def by_eigh_in_numpy(space, X, epsilon):
    space, X = np.asarray(space), np.asarray(X)
    values, vectors = np.linalg.eigh((X @ space).T @ (X @ space))
    count = np.searchsorted(np.cumsum(values[::-1]) / values.sum(), epsilon) + 1
    return -space @ vectors[:, -count:]


def by_projecting_first(space, X, epsilon):
    _, sigma, rows = torch.linalg.svd(X @ space @ space.T, full_matrices=False)
    return rows[: energy_cut(sigma**2, epsilon)].T


def removing(share_of_shared, share_of_residual):
    def soft_project(G, shared, residual, zeta_I, zeta_R):
        first, second = share_of_shared(zeta_I, zeta_R), share_of_residual(zeta_I, zeta_R)
        return G - first * G @ shared @ shared.T - second * G @ residual @ residual.T

    return soft_project


def one_after_the_other(G, shared, residual, zeta_I, zeta_R):
    for basis, zeta in ((residual, zeta_R), (shared, zeta_I)):
        G -= (1 - zeta) * (G @ basis) @ basis.T
    return G


def with_one_matrix(G, shared, residual, zeta_I, zeta_R):
    return G @ (torch.eye(G.shape[1]) - (1 - zeta_I) * shared @ shared.T - (1 - zeta_R) * residual @ residual.T)


WRONG = [
    (check_leading, first_columns, "turn them first"),
    (check_leading, cut(lambda sigma, X, epsilon: energy_cut(sigma, epsilon)), "square"),
    (check_leading, cut(lambda sigma, X, epsilon: energy_cut(sigma**2, epsilon) - 1), "crosses"),
    (check_leading, cut(lambda sigma, X, e: int(((sigma**2).cumsum(0) < e * X.square().sum()).sum()) + 1), "inside"),
    (check_leading, cut(lambda sigma, X, epsilon: int((sigma > 1 - epsilon).sum())), ""),
    (check_leading, cut(prepare=lambda X: X - X.mean(0)), ""),
    (check_leading, cut(back=lambda space, U: U), "come back"),
    (check_leading, lambda space, X, epsilon: space, ""),
    (check_soft_project, removing(lambda i, r: i, lambda i, r: r), "1 − ζ"),
    (check_soft_project, removing(lambda i, r: 1 - r, lambda i, r: 1 - i), "swapped"),
    (check_soft_project, removing(lambda i, r: 1 - i, lambda i, r: 1 - i), "of its own"),
    (check_soft_project, removing(lambda i, r: 1 - i, lambda i, r: 0), "left open"),
    (check_soft_project, removing(lambda i, r: 1 - min(i, r), lambda i, r: 1 - max(i, r)), "swapped"),
    (check_soft_project, lambda G, shared, residual, zeta_I, zeta_R: G - shared @ shared.T @ G, "raised"),
]
RIGHT = [
    (check_leading, by_eigh_in_numpy),
    (check_leading, by_projecting_first),
    (check_soft_project, one_after_the_other),
    (check_soft_project, with_one_matrix),
]
