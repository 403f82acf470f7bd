import torch

from cltoolkit.course.lessons.n08_space_decoupling import check_leading, check_soft_project
from cltoolkit.subspace import energy_cut


def first_columns(space, X, epsilon):
    return space[:, : energy_cut(torch.linalg.svdvals(X @ space) ** 2, epsilon)]


def subtracts_zeta(G, shared, residual, zeta_I, zeta_R):
    return G - zeta_I * G @ shared @ shared.T - zeta_R * G @ residual @ residual.T


WRONG = [(check_leading, first_columns, "turn them first"), (check_soft_project, subtracts_zeta, "1 − ζ")]
