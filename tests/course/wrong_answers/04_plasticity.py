import numpy as np
import torch

from cltoolkit import subspace
from cltoolkit.course.lessons.n04_plasticity import check_retention, check_retention_of_each


def free(G, M):
    return G - G @ M @ M.T


def each(X, M):
    return free(X, M).norm(dim=1) / X.norm(dim=1)


def in_place(G, M):
    whole = G.norm()
    G -= G @ M @ M.T
    return G.norm() / whole


WRONG = [
    (check_retention, lambda G, M: (G @ M).norm() / G.norm(), "removed"),
    (check_retention, lambda G, M: 1 - (G @ M).norm() / G.norm(), "right angles"),
    (check_retention, lambda G, M: free(G, M).square().sum() / G.square().sum(), "no squares"),
    (check_retention, lambda G, M: free(G, M).norm(), "Divide"),
    (check_retention, lambda G, M: G.norm() / free(G, M).norm(), "upside down"),
    (check_retention, lambda G, M: each(G, M).mean(), "averaged"),
    (check_retention, lambda G, M: torch.linalg.norm(free(G, M), 2) / torch.linalg.norm(G, 2), "spectral"),
    (check_retention, lambda G, M: 1 - M.shape[1] / len(M), "counts"),
    (check_retention, lambda G, M: free(G, M).norm() / (G.norm() + 1e-5), "should be"),
    (check_retention, lambda G, M: (G - M @ M.T @ G).norm() / G.norm(), "raised"),
    (check_retention, in_place, "changed an argument"),
    (check_retention_of_each, lambda X, M: free(X, M).norm() / X.norm(), "one ratio"),
    (check_retention_of_each, lambda X, M: free(X, M).norm(dim=0) / X.norm(dim=0), "columns"),
    (check_retention_of_each, lambda X, M: each(X, M) ** 2, "no squares"),
    (check_retention_of_each, lambda X, M: free(X, M).norm(dim=1), "Divide each"),
    (check_retention_of_each, lambda X, M: free(X, M).norm(dim=1) / X.norm(), "its own"),
    (check_retention_of_each, lambda X, M: each(X, M).sort().values, "off by"),
    (check_retention_of_each, lambda X, M: each(X, M)[:, None], "shape"),
]

RIGHT = [
    (check_retention, lambda G, M: float((G @ subspace.complement(M)).norm() / G.norm())),
    (check_retention, lambda G, M: np.sqrt(max(1 - np.sum((G @ M).numpy() ** 2) / np.sum(G.numpy() ** 2), 0))),
    (check_retention_of_each, lambda X, M: [(x - M @ (M.T @ x)).norm() / x.norm() for x in X]),
    (check_retention_of_each, lambda X, M: free(X.float() / X.float().norm(dim=1)[:, None], M.float()).norm(dim=1)),
]
