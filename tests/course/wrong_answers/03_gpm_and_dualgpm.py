import numpy as np
import torch

from cltoolkit.course.lessons.n03_gpm_and_dualgpm import check_directions_needed, check_dual_project, check_smaller_side
from cltoolkit.subspace import complement


def running_share(S):
    return (S**2).cumsum(0) / (S**2).sum()


def counting_up(S, epsilon):
    energies = [value**2 for value in S.tolist()]
    return next(k for k in range(len(S) + 1) if sum(energies[:k]) >= epsilon * sum(energies))


def keeps_if(keeps):
    return lambda G, held, is_free: G @ held @ held.T if keeps(held, is_free) else G - G @ held @ held.T


def by_the_free_basis(G, held, is_free):
    free = (held if is_free else complement(held)).numpy()
    return G.numpy() @ free @ free.T


def columns_not_rows(G, held, is_free):
    return held @ held.T @ G if is_free else G - held @ held.T @ G


def switches_if(switches, flag=lambda is_free: not is_free):
    def smaller_side(held, is_free):
        return (complement(held), flag(is_free)) if switches(*held.shape, is_free) else (held, is_free)

    return smaller_side


def the_shorter_of_both(held, is_free):
    other = np.linalg.svd(held.numpy())[0][:, held.shape[1] :]
    return min([-held, is_free], [other, np.logical_not(is_free)], key=lambda side: side[0].shape[1])


WRONG = [
    (check_directions_needed, lambda S, epsilon: (running_share(S) < epsilon).sum(), "Too few"),
    (check_directions_needed, lambda S, epsilon: (running_share(S) <= epsilon).sum() + 1, "exactly ε is enough"),
    (check_directions_needed, lambda S, epsilon: (S.cumsum(0) < epsilon * S.sum()).sum() + 1, "Square them"),
    (check_directions_needed, lambda S, epsilon: ((S**2).cumsum(0) < epsilon).sum() + 1, "share of the total"),
    (check_directions_needed, lambda S, epsilon: (running_share(S) >= epsilon).sum() - 1, "stay free"),
    (check_directions_needed, lambda S, epsilon: (running_share(S) < epsilon**2).sum() + 1, "ε = 0.97"),
    (check_directions_needed, lambda S, epsilon: (running_share(S) < 0.9).sum() + 1, "ε = 0.97"),
    (check_directions_needed, lambda S, epsilon: (running_share(S) - epsilon).abs().argmin() + 1, "Too few"),
    (check_directions_needed, lambda S, epsilon: (S.square() > (1 - epsilon) * S @ S).sum(), "ε = 0.97"),
    (check_directions_needed, lambda S, epsilon: counting_up(S[:10], epsilon), "25 singular"),
    (check_directions_needed, lambda S, epsilon: counting_up(S[S > 1e-6], epsilon), "1e-07"),
    (check_directions_needed, lambda S, epsilon: running_share(S) < epsilon, "shape"),
    (check_directions_needed, lambda S, epsilon: counting_up(S.div_(S[0].item()), epsilon), "changed an argument"),
    (check_dual_project, keeps_if(lambda held, is_free: False), "part to keep"),
    (check_dual_project, keeps_if(lambda held, is_free: True), "part to subtract"),
    (check_dual_project, keeps_if(lambda held, is_free: not is_free), "part to subtract"),
    (check_dual_project, keeps_if(lambda held, is_free: 2 * held.shape[1] > len(held)), "part to subtract"),
    (check_dual_project, keeps_if(lambda held, is_free: is_free and held.numel()), "part to keep"),
    (check_dual_project, columns_not_rows, "columns"),
    (check_dual_project, lambda G, held, is_free: G @ held if is_free else G - G @ held @ held.T, "coordinates"),
    (check_dual_project, lambda G, held, is_free: by_the_free_basis(G, held, is_free)[:, :7], "(20, 40)"),
    (check_dual_project, lambda G, held, is_free: G.sub_(G @ held @ held.T), "changed an argument"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k > d and not is_free), "both ways"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k > d, flag=lambda is_free: is_free), "flag"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k > d, flag=lambda is_free: True), "flag"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k > d, flag=lambda is_free: "free"), "True or False"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k >= d), "tie"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k + is_free > d), "tie"),
    (check_smaller_side, switches_if(lambda d, k, is_free: 2 * k < d), "larger side"),
    (check_smaller_side, switches_if(lambda d, k, is_free: k > 4), "in 7 dimensions"),
    (check_smaller_side, switches_if(lambda d, k, is_free: k > round(d / 2)), "in 7 dimensions"),
    (check_smaller_side, switches_if(lambda d, k, is_free: k > (d + 1) // 2), "in 7 dimensions"),
    (check_smaller_side, switches_if(lambda d, k, is_free: k > 0.55 * d), "in 101 dimensions"),
    (check_smaller_side, lambda held, is_free: held, "two things"),
    (check_smaller_side, lambda held, is_free: (is_free, held), "two things"),
]

RIGHT = [
    (check_directions_needed, counting_up),
    (check_directions_needed, lambda S, epsilon: np.searchsorted(running_share(S).numpy(), epsilon) + 1),
    (check_directions_needed, lambda S, epsilon: torch.nonzero(running_share(S) >= epsilon)[0] + 1),
    (check_directions_needed, lambda S, epsilon: ((S / S.norm()).square().cumsum(0) < epsilon).sum() + 1),
    (check_dual_project, by_the_free_basis),
    (check_dual_project, lambda G, held, is_free: (not is_free) * G + (2 * is_free - 1) * G @ (held @ held.T)),
    (check_smaller_side, switches_if(lambda d, k, is_free: k > d // 2, flag=lambda is_free: 1 - is_free)),
    (check_smaller_side, the_shorter_of_both),
]
