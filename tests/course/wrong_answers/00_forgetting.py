import numpy as np
import torch

from cltoolkit.course.lessons.n00_forgetting import check_bwt, check_just_learned


def changes(A):
    return (A[-1] - A.diagonal())[:-1]


def overwrites_the_last_row(A):
    A[-1] -= A.diagonal()
    return A[-1, :-1].mean()


WRONG = [
    (check_bwt, lambda A: (A[-1] - A.diagonal()).mean(), "T − 1"),
    (check_bwt, lambda A: -changes(A).mean(), "sign"),
    (check_bwt, lambda A: (A[:, -1] - A.diagonal())[:-1].mean(), "last row"),
    (check_bwt, lambda A: (A[-1] - A.diagonal())[1:].mean(), "left out the first"),
    (check_bwt, lambda A: (A[-1] - np.nanmax(A, axis=0))[:-1].mean(), "best accuracy"),
    (check_bwt, lambda A: changes(A).sum(), "sum"),
    (check_bwt, changes, "one number"),
    (check_bwt, lambda A: changes(A).clip(max=0).mean(), "only the losses"),
    (check_bwt, lambda A: -np.abs(changes(A)).mean(), "each change's sign"),
    (check_bwt, lambda A: -abs(changes(A).mean()), "sign"),
    (check_bwt, lambda A: min(changes(A).mean(), 0), "only the losses"),
    (check_bwt, lambda A: A[-1, 0] - A[0, 0], "first task's change"),
    (check_bwt, lambda A: np.median(changes(A)), "should be"),
    (check_bwt, lambda A: changes(A).sum() / 6, "2 tasks"),
    (check_bwt, lambda A: changes(A)[:19].mean(), "41 tasks"),
    (check_bwt, lambda A: changes(A).mean() * (100 if np.nanmax(A) <= 1 else 1), "between 0 and 1"),
    (check_bwt, lambda A: np.nansum(changes(np.where(A > 0, A, np.nan))) / (len(A) - 1), "fall to 0"),
    (check_bwt, lambda A: A[len(A)].mean(), "IndexError"),
    (check_bwt, lambda A: f"{changes(A).mean()}", "not a number"),
    (check_bwt, overwrites_the_last_row, "changed an argument"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt, "needs a factor"),
    (check_just_learned, lambda acc, bwt, T: acc + bwt * (T - 1) / T, "subtract"),
    (check_just_learned, lambda acc, bwt, T: acc + abs(bwt) * (T - 1) / T, "subtract"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt * T / (T - 1), "upside down"),
    (check_just_learned, lambda acc, bwt, T: (acc - bwt) * (T - 1) / T, "BWT alone"),
    (check_just_learned, lambda acc, bwt, T: T * acc - (T - 1) * bwt, "Divide it by T"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt * ((T - 1) // T), "That is ACC"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt * 6 / 7, "T = 2"),
    (check_just_learned, lambda acc, bwt, T: acc - bwt * T / (T + 1), "should be"),
]

RIGHT = [
    (check_bwt, lambda A: sum(float(A[-1][i] - A[i][i]) for i in range(len(A) - 1)) / (len(A) - 1)),
    (check_bwt, lambda A: (A[-1].sum() - np.trace(A)) / (len(A) - 1)),
    (check_bwt, lambda A: torch.tensor(changes(A), dtype=torch.float32).mean()),
    (check_just_learned, lambda acc, bwt, T: (T * acc - (T - 1) * bwt) / T),
    (check_just_learned, lambda acc, bwt, T: np.mean([acc - bwt] * (T - 1) + [acc])),
    (check_just_learned, lambda acc, bwt, T: torch.tensor(acc - bwt + bwt / T)),
]
