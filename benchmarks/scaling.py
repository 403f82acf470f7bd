"""Check that a long run costs no more per task than a short one, and measure a paper-scale run's peak memory.

    python benchmarks/scaling.py long
    python benchmarks/scaling.py paper

Each run has a process of its own, so that the peaks do not mix. Linux and macOS only.
"""

import argparse
import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import cltoolkit as cl


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def quick_run(tasks: int) -> tuple[float, float]:
    result = cl.run("dualgpm", cl.data.rotated_fashion(tasks), device="cpu", progress=False)
    seconds = sum(result.series(f"seconds_{stage}") for stage in ("before", "train", "after"))
    return float(np.median(seconds)), peak_megabytes()


def paper_run() -> float:
    # One epoch a task: the peak comes from the data, the bases and the checkpoints, not from the number of epochs.
    cl.run("dualgpm", "split-cifar100", "paper", device="cpu", epochs=1, grr_batches=2, progress=False)
    return peak_megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("long", "paper"))
    check = parser.parse_args().check
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        if check == "paper":
            print(f"Peak memory of 20-task Split CIFAR-100 at paper scale: {fresh.submit(paper_run).result():.0f} MB")
            return
        (short_time, short_peak), (long_time, long_peak) = fresh.map(quick_run, (20, 200))
    print(f"Time to learn a task: {short_time:.3f} s in 20 tasks, {long_time:.3f} s in 200", end=" ")
    print(f"({long_time / short_time:.2f} times)")
    print(f"Peak memory: {short_peak:.0f} MB in 20 tasks, {long_peak:.0f} MB in 200", end=" ")
    print(f"({long_peak / short_peak:.2f} times)")


if __name__ == "__main__":
    main()
