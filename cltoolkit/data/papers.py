"""The papers' benchmarks: which classes make each task, and how the pixels are normalised."""

from cltoolkit.data import store
from cltoolkit.data.benchmark import Benchmark
from cltoolkit.data.cifar_classes import CIFAR100_CLASSES, SUPERCLASSES
from cltoolkit.data.labelled import cut_task

CIFAR = ((125.3, 123.0, 113.9), (63.0, 62.1, 66.7))  # CIFAR-10's figures, which the papers use for CIFAR-100 too
UNIT_RANGE = ((0, 0, 0), (255, 255, 255))


def split_cifar100(name: str, classes: int) -> Benchmark:
    pair = store.cifar100()
    tasks = [
        cut_task(f"classes {first}–{first + classes - 1}", pair, range(first, first + classes), CIFAR100_CLASSES, CIFAR)
        for first in range(0, 100, classes)
    ]
    return Benchmark(name, tasks, "CIFAR-100")


def cifar100_sup() -> Benchmark:
    pair = store.cifar100()
    tasks = [cut_task(name, pair, labels, CIFAR100_CLASSES, UNIT_RANGE) for name, labels in SUPERCLASSES.items()]
    return Benchmark("cifar100-sup", tasks, "CIFAR-100")
