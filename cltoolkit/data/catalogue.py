"""The benchmarks that have a name."""

from collections.abc import Callable
from functools import lru_cache, partial

from cltoolkit.checks import check_name
from cltoolkit.data import fashion, papers
from cltoolkit.data.benchmark import Benchmark

BENCHMARKS: dict[str, Callable[[], Benchmark]] = {
    "rotated-fashion": fashion.rotated_fashion,
    "permuted-fashion": fashion.permuted_fashion,
    "split-fashion": fashion.split_fashion,
    "split-cifar100": partial(papers.split_cifar100, "split-cifar100", classes=5),
    "split-cifar100-10": partial(papers.split_cifar100, "split-cifar100-10", classes=10),
    "cifar100-sup": papers.cifar100_sup,
    "split-miniimagenet": partial(papers.split_miniimagenet, "split-miniimagenet"),
    "split-miniimagenet-small": partial(papers.split_miniimagenet, "split-miniimagenet-small", (150, 20), shrink=3),
    "five-datasets": papers.five_datasets,
    "five-datasets-small": partial(papers.five_datasets, "five-datasets-small", (300, 50)),
}


@lru_cache(maxsize=3)
def load(name: str) -> Benchmark:
    """The benchmark of this name. The last few stay in memory, so treat their tensors as read-only."""
    check_name("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]()
