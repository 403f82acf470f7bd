import torch

from cltoolkit.course.lessons.n02_complement_and_removal import check_complement, check_remove


def cut_at_zero(M, N):
    U, values, _ = torch.linalg.svd(M - N @ N.T @ M, full_matrices=False)
    return U[:, values > 0]


WRONG = [
    (check_complement, lambda M: torch.linalg.svd(M, full_matrices=False).U[:, M.shape[1] :], "reduced SVD"),
    (check_complement, lambda M: torch.linalg.svd(M).U[:, : M.shape[1]], "M's own space"),
    (check_complement, lambda M: torch.linalg.svd(M).U[:, -M.shape[1] :], "d − m"),
    (check_remove, cut_at_zero, "Rounding"),
    (check_remove, lambda M, N: M - N @ N.T @ M, "not a basis"),
    (check_remove, lambda M, N: M[:, N.shape[1] :], "dropped columns"),
]
