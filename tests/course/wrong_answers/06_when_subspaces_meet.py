import torch

from cltoolkit.course.lessons.n06_when_subspaces_meet import check_add, check_angles


def keeps_rounding(P, Q):
    return torch.cat([P, torch.linalg.svd(Q - P @ P.T @ Q, full_matrices=False).U], dim=1)


WRONG = [
    (check_add, lambda P, Q: torch.cat([P, Q], dim=1), "overlap"),
    (check_add, keeps_rounding, "counted twice"),
    (check_angles, lambda P, Q: torch.linalg.svdvals(P.T @ Q), "cosines"),
    (check_angles, lambda P, Q: torch.linalg.svdvals(P.T @ Q).acos(), "radians"),
    (check_angles, lambda P, Q: torch.linalg.svdvals(P.T @ Q).acos().rad2deg(), "clamp"),
]
