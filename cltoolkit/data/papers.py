"""The papers' benchmarks: which classes make each task, and how the pixels are normalised."""

from itertools import combinations

import numpy as np
import torch

from cltoolkit.data import sources
from cltoolkit.data.benchmark import Benchmark
from cltoolkit.data.cifar_classes import CIFAR100_CLASSES, SUPERCLASSES
from cltoolkit.data.labelled import Labelled, Normalisation, cut_task
from cltoolkit.data.store import fetch


def _from_unit_range(mean: list[float], std: list[float]) -> Normalisation:
    return [255 * value for value in mean], [255 * value for value in std]


CIFAR = ((125.3, 123.0, 113.9), (63.0, 62.1, 66.7))  # CIFAR-10's figures, which the papers use for CIFAR-100 too
UNIT_RANGE = _from_unit_range([0] * 3, [1] * 3)
IMAGENET = _from_unit_range([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
FIVE_DATASETS = {
    sources.CIFAR10: CIFAR,
    sources.MNIST: _from_unit_range([0.1] * 3, [0.2752] * 3),
    sources.SVHN: _from_unit_range([0.4377, 0.4438, 0.4728], [0.198, 0.201, 0.197]),
    sources.FASHION_MNIST: _from_unit_range([0.2190] * 3, [0.3318] * 3),
    sources.NOTMNIST: _from_unit_range([0.4254] * 3, [0.4501] * 3),
}


def split_cifar100(name: str, classes: int) -> Benchmark:
    [(pair, origin)] = fetch(sources.CIFAR100)
    tasks = [
        cut_task(f"classes {first}–{first + classes - 1}", pair, range(first, first + classes), CIFAR100_CLASSES, CIFAR)
        for first in range(0, 100, classes)
    ]
    return Benchmark(name, tasks, origin)


def cifar100_sup() -> Benchmark:
    [(pair, origin)] = fetch(sources.CIFAR100)
    tasks = [cut_task(name, pair, labels, CIFAR100_CLASSES, UNIT_RANGE) for name, labels in SUPERCLASSES.items()]
    return Benchmark("cifar100-sup", tasks, origin)


def split_miniimagenet(name: str, per_class: tuple[int, int] | None = None, shrink: int = 1) -> Benchmark:
    [((train, test), origin)] = fetch(sources.MINI_IMAGENET._replace(per_class=per_class))
    pair = _shrunk(train, shrink), _shrunk(test, shrink)
    groups = np.random.RandomState(37).permutation(100).reshape(20, 5).tolist()  # TRGP's order; API's is unpublished
    names = sources.MINI_IMAGENET.content.class_names
    tasks = [cut_task(f"task {t}", pair, labels, names, IMAGENET) for t, labels in enumerate(groups, start=1)]
    return Benchmark(name, tasks, origin)


def five_datasets(name: str = "five-datasets", per_class: tuple[int, int] | None = None) -> Benchmark:
    loaded = fetch(*(dataset._replace(per_class=per_class) for dataset in FIVE_DATASETS))
    tasks = [
        cut_task(dataset.title, (_as_cifar(train), _as_cifar(test)), range(10), dataset.content.class_names, scale)
        for (dataset, scale), ((train, test), _) in zip(FIVE_DATASETS.items(), loaded, strict=True)
    ]
    for one, other in combinations(tasks, 2):
        if torch.equal(one.train.images, other.train.images):  # the canonical order makes shuffled copies equal too
            raise ValueError(f"{one.name} and {other.name} hold the same images. Replace the files that are misnamed.")
    return Benchmark(name, tasks, "; ".join(origin for _, origin in loaded))


def _shrunk(data: Labelled, factor: int) -> Labelled:
    """Each square of `factor` pixels a side becomes its mean. Whole numbers round alike on every machine."""
    if factor == 1:
        return data
    parts = (data.images[:, :, row::factor, column::factor] for row, column in np.ndindex(factor, factor))
    sums = np.asarray(sum(part.astype(np.uint16) for part in parts))
    return Labelled(((sums + factor**2 // 2) // factor**2).astype(np.uint8), data.labels)


def _as_cifar(data: Labelled) -> Labelled:
    """3×32×32: a black border round smaller images, and grey repeated over the channels."""
    border = (32 - data.images.shape[-1]) // 2
    images = np.pad(data.images, [(0, 0), (0, 0), (border, border), (border, border)]) if border else data.images
    return Labelled(np.broadcast_to(images, (len(images), 3, 32, 32)), data.labels)
