import torch

from cltoolkit.course.lessons.n09_which_method import check_fisher, check_reservoir


def always_replaces(buffer, size, item, seen):
    if len(buffer) < size:
        buffer.append(item)
    else:
        buffer[torch.randint(size, ()).item()] = item


WRONG = [
    (check_fisher, lambda deltas, X: (deltas.T @ X / len(X)) ** 2, "Square first"),
    (check_reservoir, always_replaces, "favours late"),
    (check_reservoir, lambda buffer, size, item, seen: buffer.append(item), "should hold 4"),
]
