import random

import numpy as np
import torch

from cltoolkit.course.lessons.n09_which_method import check_fisher, check_reservoir


def gradients(deltas, X):
    return torch.stack([torch.outer(delta, x) for delta, x in zip(deltas, X, strict=True)])


def drawing(slot):
    """The printed solution, with another draw of the slot."""

    def offer(buffer, size, item, seen):
        if len(buffer) < size:
            buffer.append(item)
        elif (drawn := slot(size, seen)) < size:
            buffer[drawn] = item

    return offer


def admitting(chance, victim=lambda size, seen: random.randrange(size)):
    """With one draw for whether the item gets in, and another for where."""
    return drawing(lambda size, seen: victim(size, seen) if random.random() < chance(size, seen) else size)


def fair(size, seen):
    return size / seen


def by_insertion(buffer, size, item, seen):
    buffer.insert(np.random.randint(seen), item)
    if len(buffer) > size:
        del buffer[size]


def pops_and_appends(buffer, size, item, seen):
    if seen > size:
        if torch.rand(1) >= size / seen:
            return
        buffer.pop(random.randrange(size))
    buffer.append(item)


def evicts_the_oldest(buffer, size, item, seen):
    if random.random() < size / seen:
        buffer[:] = [*buffer, item][-size:]


def skips_repeats(buffer, size, item, seen):
    if item not in buffer:
        pops_and_appends(buffer, size, item, seen)


WRONG = [
    (check_fisher, lambda deltas, X: (deltas.T @ X / len(X)) ** 2, "Square first"),
    (check_fisher, lambda deltas, X: (deltas.T @ X) ** 2 / len(X), "Square first"),
    (check_fisher, lambda deltas, X: (deltas**2).T @ X**2, "Take their mean"),
    (check_fisher, lambda deltas, X: deltas.T @ X / len(X), "mean gradient itself"),
    (check_fisher, lambda deltas, X: (X**2).T @ deltas**2 / len(X), "transpose"),
    (check_fisher, lambda deltas, X: (deltas**2).T @ X / len(X), "Square x too"),
    (check_fisher, lambda deltas, X: deltas.T @ X**2 / len(X), "Square δ too"),
    (check_fisher, lambda deltas, X: gradients(deltas, X).var(0, correction=0), "variance"),
    (check_fisher, lambda deltas, X: torch.outer((deltas**2).mean(0), (X**2).mean(0)), "apart"),
    (check_fisher, lambda deltas, X: (deltas**2).T @ X**2 / (len(X) - 1), "off by"),
    (check_fisher, lambda deltas, X: (deltas**2).T @ X**2 / 9, "off by"),
    (check_fisher, lambda deltas, X: gradients(deltas, X).abs().mean(0), "off by"),
    (check_fisher, lambda deltas, X: gradients(deltas, X).square().mean(0).squeeze(), "shape"),
    (check_fisher, lambda deltas, X: deltas.pow_(2).T @ X**2 / len(X), "changed an argument"),
    (check_reservoir, lambda buffer, size, item, seen: buffer.append(item), "should hold 4"),
    (check_reservoir, lambda buffer, size, item, seen: [*buffer, item][:size], "in place"),
    (check_reservoir, lambda buffer, size, item, seen: by_insertion(buffer, 4, item, seen), "should hold 1"),
    (check_reservoir, lambda buffer, size, item, seen: by_insertion(buffer, size, seen, seen), "items of the stream"),
    (check_reservoir, skips_repeats, "should hold 2"),
    (check_reservoir, drawing(lambda size, seen: int(torch.randint(size, ()))), "favours late"),
    (check_reservoir, drawing(lambda size, seen: int(torch.randint(seen - 1, ()))), "favours late"),
    (check_reservoir, drawing(lambda size, seen: int(torch.randint(seen + 1, ()))), "favours early"),
    (check_reservoir, drawing(lambda size, seen: random.randint(0, seen)), "favours early"),
    (check_reservoir, drawing(lambda size, seen: random.randint(1, seen)), "favours early"),
    (check_reservoir, drawing(lambda size, seen: size), "favours early"),
    (check_reservoir, admitting(lambda size, seen: 1 / seen), "favours early"),
    (check_reservoir, admitting(lambda size, seen: 0.5), "favours early"),
    (check_reservoir, admitting(lambda size, seen: max(size / seen, 0.05)), "favours late"),
    (check_reservoir, admitting(fair, lambda size, seen: 0), "Evict a random one"),
    (check_reservoir, admitting(fair, lambda size, seen: seen % size), "Evict a random one"),
    (check_reservoir, admitting(fair, lambda size, seen: random.randrange(size - 1)), "Evict a random one"),
    (check_reservoir, evicts_the_oldest, "Evict a random one"),
]

RIGHT = [
    (check_fisher, lambda deltas, X: gradients(deltas.float(), X.float()).square().mean(0)),
    (check_fisher, lambda deltas, X: np.einsum("no,nd->od", deltas.numpy() ** 2, X.numpy() ** 2) / len(X)),
    (check_reservoir, drawing(lambda size, seen: random.randint(0, seen - 1))),
    (check_reservoir, admitting(fair)),
    (check_reservoir, pops_and_appends),
    (check_reservoir, by_insertion),
]
