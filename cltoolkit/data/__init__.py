"""Data sets, and the benchmarks cut from them."""

from cltoolkit.data.benchmark import Benchmark, Split, Task
from cltoolkit.data.catalogue import BENCHMARKS, describe, load
from cltoolkit.data.fashion import fashion_sample, permuted_fashion, rotated_fashion
from cltoolkit.data.own import from_arrays, from_datasets, from_folder, from_tasks

__all__ = [
    "BENCHMARKS",
    "Benchmark",
    "Split",
    "Task",
    "describe",
    "fashion_sample",
    "from_arrays",
    "from_datasets",
    "from_folder",
    "from_tasks",
    "load",
    "permuted_fashion",
    "rotated_fashion",
]
