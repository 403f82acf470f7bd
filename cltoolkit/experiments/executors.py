"""Where a sweep's runs go: local processes, the user's own executor, or a Dask cluster."""

import getpass
import itertools
import multiprocessing
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import torch
from tqdm import tqdm

from cltoolkit.checks import check_count
from cltoolkit.devices import candidates, fault_of, gpus, keep_freed_memory
from cltoolkit.experiments.job import Job

_WORKERS_A_CARD, _BYTES_A_WORKER = 4, 8 * 10**9  # one run cannot keep a large GPU busy, since its host sets the pace
_worker = threading.local()


class Workers:
    """An executor, how many runs to keep on it at once, and the device to ask for."""

    def __init__(self, executor: Executor, slots: Callable[[], int], device: str) -> None:
        self.executor, self.slots, self.device = executor, slots, device

    def submit(self, slot: int, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Start `function(*arguments, device)`."""
        try:
            return self.executor.submit(function, *arguments, self.device)
        except BrokenExecutor as error:  # a pool that lost a process takes no more; that fails the run, not the sweep
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed


class LocalWorkers(Workers):
    """A process for each slot, so that one which dies takes no other run with it."""

    def __init__(self, count: int, device: str) -> None:
        self.device, self.threads = device, max(1, available_cores() // count)
        self.processes = [self._start() for _ in range(count)]
        self.slots = lambda: count

    def submit(self, slot: int, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self.processes[slot].submit(function, *arguments, self.device)
        except BrokenExecutor:
            self.processes[slot] = self._start()
            return self.processes[slot].submit(function, *arguments, self.device)

    def stop(self) -> None:
        for pool in self.processes:
            for process in list(pool._processes.values()):  # shutdown alone would wait for the task in progress
                process.terminate()
            pool.shutdown(cancel_futures=True)

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker, (self.threads,))


def own_device(name: str) -> str:
    """In a worker of any executor: for "auto" or "cuda", one of the GPUs that it sees. The client may see none."""
    cards = [gpu for gpu in gpus() if gpu.type == "cuda"] if str(name) in ("auto", "cuda") else []
    if len(cards) < 2:
        return name
    first = _worker_number() % len(cards)
    return next((str(card) for card in cards[first:] + cards[:first] if not fault_of(card)), name)


def _worker_number() -> int:
    """The lowest number that no other living worker on this machine holds. A lock on a file holds it."""
    if not hasattr(_worker, "number"):
        for number in itertools.count():
            lock = filelock.FileLock(Path(tempfile.gettempdir(), f"cltoolkit-{getpass.getuser()}-worker-{number}.lock"))
            with suppress(filelock.Timeout):
                lock.acquire(blocking=False)
                _worker.lock, _worker.number = lock, number
                break
    return _worker.number


def available_cores() -> int:
    """The cores that torch would use, which respects OMP_NUM_THREADS, or fewer if this process may not use them all."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, torch.get_num_threads())


@contextmanager
def workers_for(
    jobs: list[Job], device: str, count: int | None, executor: Executor | None, scheduler: str | None
) -> Iterator[Workers]:
    if count is not None:
        check_count("workers", count)
    if not isinstance(executor, Executor | None):
        raise ValueError(
            f"executor must be a concurrent.futures executor, such as ThreadPoolExecutor(2), but it is {executor!r}. "
            "For Dask, pass the scheduler's address as scheduler."
        )
    if executor is not None and scheduler is not None:
        raise ValueError("Pass either an executor or a scheduler, not both.")
    if executor is not None:
        yield Workers(executor, lambda: count or getattr(executor, "_max_workers", None) or available_cores(), device)
    elif scheduler is not None:
        try:
            from distributed import Client
        except ImportError:
            raise ValueError("A scheduler needs Dask. In this environment, run: pip install distributed") from None
        with Client(scheduler, set_as_default=False) as client:
            # Asked again at every step, since a Slurm queue hands out workers over time.
            yield Workers(client.get_executor(pure=False), lambda: count or len(client.nthreads()) + 1, device)
    else:
        if device == "auto" and all(job.scale == "quick" and job.make_body is None for job in jobs):
            device = "cpu"  # such small steps gain nothing from a card, and the cores are many
        local = LocalWorkers(min(len(jobs), count or _usual_count(device)), device)
        try:
            yield local
        finally:
            local.stop()


def _usual_count(device: str) -> int:
    """The workers try the GPUs themselves, since a card may admit only one process."""
    if not (cards := candidates(device)) or cards[0].type != "cuda":
        return len(cards) or available_cores()
    room = min(torch.cuda.get_device_properties(card).total_memory for card in cards) // _BYTES_A_WORKER
    return len(cards) * max(1, min(room, _WORKERS_A_CARD, available_cores() // len(cards)))


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    keep_freed_memory()
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped worker would leave behind
    # A process's first optimiser loads modules for seconds, which would count towards the first run's time.
    torch.optim.SGD([torch.zeros(1, device="cpu", requires_grad=True)]).step()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the client's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
