"""The benchmarks that have a name: which classes make each task, and how the pixels are normalised."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import combinations

import numpy as np
import torch

from cltoolkit.checks import check_name
from cltoolkit.data import fashion, sources
from cltoolkit.data.benchmark import Benchmark
from cltoolkit.data.labelled import Labelled, Normalisation, cut_tasks
from cltoolkit.data.public import PerClass, fetch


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


def _cifar100(name: str, groups: dict[str, list[int]], scale: Normalisation = CIFAR) -> Benchmark:
    [(pair, origin)] = fetch(sources.CIFAR100)
    return Benchmark(name, cut_tasks(pair, groups, sources.CIFAR100_CLASSES, scale), origin)


def _in_label_order(size: int) -> dict[str, list[int]]:
    return {f"classes {first}–{first + size - 1}": list(range(first, first + size)) for first in range(0, 100, size)}


def _mini_imagenet(name: str, per_class: PerClass = None, shrink: int = 1) -> Benchmark:
    [((train, test), origin)] = fetch(sources.MINI_IMAGENET, per_class=per_class)
    order = np.random.RandomState(37).permutation(100).reshape(20, 5).tolist()  # TRGP's; API's is unpublished
    groups = {f"task {number}": labels for number, labels in enumerate(order, start=1)}
    pair, names = (_shrunk(train, shrink), _shrunk(test, shrink)), sources.MINI_IMAGENET.content.class_names
    return Benchmark(name, cut_tasks(pair, groups, names, IMAGENET), origin)


def _five_datasets(name: str, per_class: PerClass = None) -> Benchmark:
    loaded, tasks = fetch(*FIVE_DATASETS, per_class=per_class), []
    for (dataset, scale), ((train, test), _) in zip(FIVE_DATASETS.items(), loaded, strict=True):
        pair = _as_cifar(train), _as_cifar(test)
        tasks += cut_tasks(pair, {dataset.title: range(10)}, dataset.content.class_names, scale)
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


# Each function is given its benchmark's name.
BENCHMARKS: dict[str, Callable[[str], Benchmark]] = {
    "rotated-fashion": lambda name: fashion.rotated_fashion(),
    "permuted-fashion": lambda name: fashion.permuted_fashion(),
    "split-fashion": lambda name: fashion.split_fashion(),
    "split-cifar100": partial(_cifar100, groups=_in_label_order(5)),
    "split-cifar100-10": partial(_cifar100, groups=_in_label_order(10)),
    "cifar100-sup": partial(_cifar100, groups=sources.SUPERCLASSES, scale=UNIT_RANGE),
    "split-miniimagenet": _mini_imagenet,
    "split-miniimagenet-small": partial(_mini_imagenet, per_class=(150, 20), shrink=3),
    "five-datasets": _five_datasets,
    "five-datasets-small": partial(_five_datasets, per_class=(300, 50)),
}


@lru_cache(maxsize=3)
def load(name: str) -> Benchmark:
    """The benchmark of this name. The last few stay in memory, so treat their tensors as read-only."""
    check_name("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name](name)


def describe(benchmark: Benchmark | str) -> str:
    """Each task's classes and image counts. Print it to see that a folder was read as you meant."""
    if isinstance(benchmark, str):
        benchmark = load(benchmark)
    shape = "×".join(map(str, benchmark.input_shape))
    lines = [
        f"{benchmark.name}: {len(benchmark)} task(s), {benchmark.input_kind} of {shape}",
        f"source: {benchmark.source or 'not given'}; fingerprint: {benchmark.fingerprint}",
        "task   train    test  classes (training images)",
    ]
    for number, task in enumerate(benchmark.tasks, start=1):
        counts = task.train.labels.bincount(minlength=len(task.class_names)).tolist()
        classes = ", ".join(f"{name} ({count})" for name, count in zip(task.class_names, counts, strict=True))
        lines.append(f"{number:4} {len(task.train):7} {len(task.test):7}  {classes}")
    return "\n".join(lines)
