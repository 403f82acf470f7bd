"""Images that tell their class, and ways to store and compare them."""

import numpy as np
from PIL import Image

ANIMALS = ("ant", "bee", "cat", "dog")


def side(count, seed, names=ANIMALS, shape=(8, 8, 3)):
    """`count` images of each class, and their names. A class has its own brightness, and its images on any side."""
    images = [
        np.random.default_rng([seed, *name.encode()]).integers(0, 80, (count, *shape)) + 50 * ((ord(name[0]) - 1) % 4)
        for name in names
    ]
    return np.concatenate(images).astype(np.uint8), np.repeat(names, count).tolist()


TRAIN, TEST = side(5, 0), side(3, 1)


def write(root, data, pattern="{}", convert=lambda image: image, suffix="png"):
    """Each image as a file in `root / pattern`, with its class's name put in for the braces."""
    for index, (image, name) in enumerate(zip(*data, strict=True)):
        folder = root / pattern.format(name)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(convert(image)).save(folder / f"{index}.{suffix}")
    return root


def content(benchmark):
    return benchmark.fingerprint, [task.class_names for task in benchmark.tasks]


def assert_alike_to_a_network(one, other, tolerance=1e-4):
    """The same normalised images under the same names, in any order."""
    for ours, theirs in zip(one.tasks, other.tasks, strict=True):
        assert ours.class_names == theirs.class_names
        for a, b in ((ours.train, theirs.train), (ours.test, theirs.test)):
            distances = (a.take()[0][:, None] - b.take()[0][None]).abs().flatten(2).amax(2)
            nearest = distances.argmin(1)
            assert sorted(nearest.tolist()) == list(range(len(b)))
            assert distances.amin(1).max() < tolerance
            assert a.labels.tolist() == b.labels[nearest].tolist()
