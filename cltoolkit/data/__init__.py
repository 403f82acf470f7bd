"""Data sets, and the benchmarks cut from them."""

from cltoolkit.data.benchmark import Benchmark, Split, Task
from cltoolkit.data.catalogue import BENCHMARKS, load
from cltoolkit.data.fashion import fashion_sample, permuted_fashion, rotated_fashion

__all__ = ["BENCHMARKS", "Benchmark", "Split", "Task", "fashion_sample", "load", "permuted_fashion", "rotated_fashion"]
