"""Is this copy the public data set that it is taken for, and is there enough of it?"""

import numpy as np

from cltoolkit.data.labelled import Pair
from cltoolkit.data.sources import DataSet

# In grey levels. A part strays further than the whole, but MNIST and Fashion-MNIST are 40 apart.
BRIGHTNESS_TOLERANCE, BRIGHTNESS_TOLERANCE_OF_A_PART = 2, 15


def check_copy(pair: Pair, dataset: DataSet) -> None:
    title, content = dataset.title, dataset.content
    classes = np.arange(len(content.class_names))
    for images, _ in pair:
        if images.dtype != np.uint8 or images.shape[1:] != content.shape:
            raise ValueError(f"found {images.dtype} {images.shape[1:]} where {title} has uint8 {content.shape}")
    wrong_labels = ValueError(f"the labels are not {title}'s, which run from 0 to {classes[-1]}")
    if not all(np.isin(labels, classes).all() for _, labels in pair):
        raise wrong_labels
    counts = np.array([np.bincount(labels, minlength=len(classes)) for _, labels in pair])  # (2, classes)
    if dataset.per_class:
        _check_each_class(counts, dataset.per_class, content.class_names)
    else:
        _check_totals(counts.sum(1), dataset)
    if not counts.all():
        raise wrong_labels
    tolerance = BRIGHTNESS_TOLERANCE_OF_A_PART if dataset.per_class else BRIGHTNESS_TOLERANCE
    if content.brightness is not None and abs((mean := pair[0].images.mean()) - content.brightness) > tolerance:
        raise ValueError(f"these images are not {title}: their mean pixel is {mean:.1f}, not {content.brightness}")


def _check_totals(found: np.ndarray, dataset: DataSet) -> None:
    needed = dataset.content.counts
    if abs(found - needed).max() > dataset.content.slack:
        raise ValueError(
            f"{'a partial copy' if found.sum() < sum(needed) else 'another split or version'}, with {found[0]:,} "
            f"training images and {found[1]:,} test images where {dataset.title} has {needed[0]:,} and {needed[1]:,}"
        )


def _check_each_class(found: np.ndarray, needed: tuple[int, int], names: tuple[str, ...]) -> None:
    if (short := (needed - found.T).sum(1)).any():
        worst = short.argmax()
        raise ValueError(
            f"too few images: each class needs {needed[0]} training and {needed[1]} test images, all different, but "
            f"{names[worst]!r} gives {found[0, worst]} and {found[1, worst]}. "
            f"{np.count_nonzero(short)} of the {len(names)} classes fall short"
        )
