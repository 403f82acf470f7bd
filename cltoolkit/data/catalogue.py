"""The benchmarks that have a name."""

from collections.abc import Callable
from functools import lru_cache

from cltoolkit.checks import check_name
from cltoolkit.data import fashion
from cltoolkit.data.benchmark import Benchmark

BENCHMARKS: dict[str, Callable[[], Benchmark]] = {
    "rotated-fashion": fashion.rotated_fashion,
    "permuted-fashion": fashion.permuted_fashion,
    "split-fashion": fashion.split_fashion,
}


@lru_cache(maxsize=3)
def load(name: str) -> Benchmark:
    """The benchmark of this name. The last few stay in memory, so treat their tensors as read-only."""
    check_name("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]()
