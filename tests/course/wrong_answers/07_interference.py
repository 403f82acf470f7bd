import numpy as np
import torch

from cltoolkit.course.lessons.n07_interference import check_mean_omega, check_omega


def energies(G, spaces):
    return [(G @ S).square().sum() for S in spaces]


def omega(G, spaces):
    return sum(energies(G, spaces))


def total(G, space, spaces):
    return omega(G @ space @ space.T, spaces)


def over(divisor):
    return lambda G, space, spaces: total(G, space, spaces) / divisor(G, space, spaces)


def merged(G, spaces):
    U, S, _ = torch.linalg.svd(torch.cat(spaces, dim=1), full_matrices=False)
    return omega(G, [U[:, S > 1e-9]])


def empties_the_list(G, spaces):
    return omega(G, [spaces.pop() for _ in range(len(spaces))])


def by_traces(G, spaces):
    return float(np.trace(G.numpy().T @ G.numpy() @ sum(S.numpy() @ S.numpy().T for S in spaces)))


def in_the_spaces_coordinates(G, space, spaces):
    if not space.numel():
        return 0
    return omega(G @ space, [space.T @ S for S in spaces]).item() / space.size(1)


WRONG = [
    (check_omega, lambda G, spaces: sum((G @ S).norm() for S in spaces), "squares"),
    (check_omega, lambda G, spaces: sum((G @ S).norm() for S in spaces) ** 2, "add afterwards"),
    (check_omega, lambda G, spaces: sum(G @ S @ S.T for S in spaces).square().sum(), "added the shadows"),
    (check_omega, lambda G, spaces: omega(G, spaces).sqrt(), "root"),
    (check_omega, lambda G, spaces: omega(G, spaces) / len(spaces), "mean over the tasks"),
    (check_omega, energies, "Add them up"),
    (check_omega, lambda G, spaces: energies(G, spaces)[0], "first task"),
    (check_omega, lambda G, spaces: energies(G, spaces)[-1], "last task"),
    (check_omega, lambda G, spaces: omega(G, spaces[:3]), "should be"),
    (check_omega, merged, "merged"),
    (check_omega, lambda G, spaces: sum((G - G @ S @ S.T).square().sum() for S in spaces), "outside"),
    (check_omega, lambda G, spaces: sum(torch.linalg.norm(G @ S, 2) ** 2 for S in spaces), "should be"),
    (check_omega, lambda G, spaces: sum((G @ S).square().mean() for S in spaces), "should be"),
    (check_omega, lambda G, spaces: omega(G.T, spaces), "raised"),
    (check_omega, lambda G, spaces: round(float(omega(G, spaces)), 3), "should be"),
    (check_omega, empties_the_list, "changed an argument"),
    (check_mean_omega, total, "Divide by the dimension"),
    (check_mean_omega, over(lambda G, space, spaces: space.shape[1]), "empty space"),
    (check_mean_omega, lambda G, space, spaces: total(G, space, spaces).item() / space.shape[1], "empty space"),
    (check_mean_omega, over(lambda G, space, spaces: len(space)), "number of rows"),
    (check_mean_omega, over(lambda G, space, spaces: space.shape[1] + 1), "k + 1"),
    (check_mean_omega, over(lambda G, space, spaces: max(space.shape[1], 2)), "k + 1"),
    (check_mean_omega, over(lambda G, space, spaces: max(space.shape[1], 1) * len(spaces)), "number of tasks"),
    (check_mean_omega, over(lambda G, space, spaces: max(space.shape[1], 1) * len(G)), "should be"),
    (check_mean_omega, lambda G, space, spaces: omega(G, spaces) / max(space.shape[1], 1), "whole gradient"),
    (check_mean_omega, lambda G, space, spaces: omega(G - G @ space @ space.T, spaces) / space.shape[1], "to keep"),
    (check_mean_omega, lambda G, space, spaces: omega(G, [space]) / max(space.shape[1], 1), "should be"),
    (check_mean_omega, lambda G, space, spaces: total(G, space, spaces) / max(space.shape[1], 1) or None, "None"),
]

RIGHT = [
    (check_omega, by_traces),
    (check_omega, lambda G, spaces: (G.float() @ torch.cat(spaces, dim=1).float()).norm() ** 2),
    (check_omega, lambda G, spaces: sum((S @ S.T @ row).dot(row).item() for S in spaces for row in G)),
    (check_mean_omega, in_the_spaces_coordinates),
    (check_mean_omega, lambda G, space, spaces: by_traces(G @ space @ space.T, spaces) / (space.shape[1] + 1e-12)),
]
