"""Copies among a user's inputs, which would give a wrong result and no error. Only exact copies are seen."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from cltoolkit.data.labelled import Labelled, Pair, pixel_hashes
from cltoolkit.data.labels import some

ACCIDENTS, ACCIDENTAL_SHARE = 2, 0.05  # so many repeated images are usual in real data
FEWEST_VALUES = 16  # smaller inputs are often equal by chance


def warn_of_repeats(pair: Pair, names: Sequence[str], task_of: Mapping[int, str], are_vectors: bool) -> None:
    """Of equal inputs on the two sides, or in two classes. `task_of` has the labels that are used."""
    if pair[0].images[0].size < FEWEST_VALUES:
        return
    hashes = [pixel_hashes(side.images) for side in pair]
    if are_vectors and len(np.unique(hashes[0])) < (1 - ACCIDENTAL_SHARE / 2) * len(hashes[0]):
        return  # in a table of categories, equal rows are the rule
    if fault := _shared_by_classes(pair, hashes, names, task_of) or _shared_by_sides(pair[1], hashes, names):
        warnings.warn(fault, stacklevel=5)


def _shared_by_classes(pair: Pair, hashes: list[np.ndarray], names: Sequence[str], task_of: Mapping[int, str]) -> str:
    labels = np.concatenate([side.labels for side in pair])
    used = np.isin(labels, list(task_of))
    labels = labels[used]
    distinct, first, which = np.unique(np.concatenate(hashes)[used], return_index=True, return_inverse=True)
    if len(distinct) == 1:
        return (
            "All the images are identical. If they are blank, 16-bit files may have been clipped to white in loading."
        )
    sizes = np.bincount(labels)
    shared = Counter(zip(labels[first[which]].tolist(), labels.tolist(), strict=True))
    for (one, other), count in shared.most_common():
        if one != other and _beyond_accident(count, min(sizes[one], sizes[other])):
            return (
                f"Classes {names[one]!r} ({task_of[one]}) and {names[other]!r} ({task_of[other]}) hold the same "
                f"images: {count} are repeated. Check how the classes were filled, or leave one out of tasks."
            )
    return ""


def _shared_by_sides(test: Labelled, hashes: list[np.ndarray], names: Sequence[str]) -> str:
    # Images of one colour are equal without being copies. A vector has one value a channel.
    has_picture = np.ptp(test.images, axis=(2, 3)).any(1) | (test.images[0, 0].size == 1)
    seen = np.isin(hashes[1], hashes[0]) & has_picture
    counts, sizes = np.bincount(test.labels, seen), np.bincount(test.labels)
    if not _beyond_accident(seen.sum(), len(seen)) and not any((counts > ACCIDENTS) & (counts > sizes / 2)):
        return ""
    return (
        f"{seen.sum()} of the {len(seen)} test images are also in the training set, so test accuracy will be too high. "
        f"Remove the copies, which are in class {some([names[label] for label in np.flatnonzero(counts).tolist()])}."
    )


def _beyond_accident(count: int, total: int) -> bool:
    return count >= total or count > max(ACCIDENTS, ACCIDENTAL_SHARE * total)
