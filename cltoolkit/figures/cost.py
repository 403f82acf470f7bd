"""How long a figure's runs would take, and which data they need. No data is loaded for that."""

import math
import time
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import torch

from cltoolkit import data
from cltoolkit.data.catalogue import FIVE_DATASETS
from cltoolkit.data.sources import CIFAR100, MINI_IMAGENET, DataSet
from cltoolkit.devices import choose_device, full_precision, hardware_name, own_random_stream
from cltoolkit.experiments import Job
from cltoolkit.experiments.executors import own_device
from cltoolkit.experiments.studies import timings
from cltoolkit.figures.sources import CIFAR, CIFAR_10, FIVE, MINI, SUPER
from cltoolkit.models import build_network
from cltoolkit.settings import Settings

_TRIAL_STEPS, _TRIAL_SECONDS = 3, 1.0  # a trial lasts at least this long, since its first steps are slow
_TRIAL_VALUES = 64 * 3 * 32 * 32  # larger inputs come in a smaller batch, to keep the trial short
_OVERHEAD = 1.15  # for validation, GRR, the memories and the tests
_WAITING = 1.45  # our `paper` runs stop after 87 epochs, where their schedule could have ended after 60


class _Extent(NamedTuple):
    data_sets: tuple[DataSet, ...]
    shape: tuple[int, ...]
    tasks: int
    images: int  # to train on, in all tasks together


def _whole(tasks: int, *sets: DataSet) -> _Extent:
    return _Extent(sets, sets[0].content.shape, tasks, sum(each.content.counts[0] for each in sets))


_EXTENTS = {
    CIFAR: _whole(20, CIFAR100),
    CIFAR_10: _whole(10, CIFAR100),
    SUPER: _whole(20, CIFAR100),
    MINI: _whole(20, MINI_IMAGENET),
    FIVE: _whole(5, *FIVE_DATASETS),
    f"{MINI}-small": _whole(20, MINI_IMAGENET)._replace(shape=(3, 28, 28), images=15_000),
    f"{FIVE}-small": _whole(5, *FIVE_DATASETS)._replace(images=15_000),
}


def data_sets(jobs: Collection[Job]) -> list[DataSet]:
    return list(dict.fromkeys(each for job in jobs for each in _extent(job.benchmark_name).data_sets))


def on_this_worker(jobs: Collection[Job], device: str) -> tuple[str, list[float]]:
    """The name of the hardware that a sweep's worker would train on, and each job's seconds there."""
    place = choose_device(own_device(device))
    return hardware_name(place), [seconds(job, place) for job in jobs]


def seconds(job: Job, device: torch.device) -> float:
    """A few plain steps timed here, times the run's length, times what the method cost in the recorded timings."""
    settings, extent = job.configured()[1], _extent(job.benchmark_name)
    images = extent.images * (1 - settings.validation) * (settings.tasks or extent.tasks) / extent.tasks
    batch = min(settings.batch_size, _TRIAL_VALUES // math.prod(extent.shape))
    trial = Settings(settings.network, settings.widths, settings.dropout, batch_size=batch)
    pace = _seconds_an_image(trial, extent.shape, device)
    return _OVERHEAD * _relative_cost(job.method_name) * pace * expected_epochs(settings) * images


def expected_epochs(settings: Settings) -> float:
    """A run with `patience` stops once its rate has been divided to below `min_lr`."""
    if not (settings.patience and settings.min_lr):
        return settings.epochs
    divisions = math.floor(math.log(settings.lr / settings.min_lr, settings.lr_divisor)) + 1
    return min(settings.epochs, _WAITING * settings.patience * divisions)


@cache
def _extent(benchmark: str) -> _Extent:
    if benchmark in _EXTENTS:
        return _EXTENTS[benchmark]
    bundled = data.load(benchmark)
    return _Extent((), tuple(bundled.input_shape), len(bundled), sum(len(task.train) for task in bundled.tasks))


@cache
def _seconds_an_image(settings: Settings, shape: tuple[int, ...], device: torch.device) -> float:
    """Of a plain step on noise, in a network that is then thrown away."""
    with own_random_stream(device), full_precision(device), torch.enable_grad():
        network = build_network(settings, shape, [10]).to(device)
        noise = torch.randn(settings.batch_size, *shape, device=device)
        optimizer, times = torch.optim.SGD(network.parameters(), 0.0), list[float]()
        while len(times) < _TRIAL_STEPS or sum(times) < _TRIAL_SECONDS:
            start = time.perf_counter()
            optimizer.zero_grad()
            network(noise, 0).square().mean().backward()
            optimizer.step()
            torch.zeros((), device=device).item()  # so that a GPU has finished
            times.append(time.perf_counter() - start)
    return min(times) / settings.batch_size


def _relative_cost(method: str) -> float:
    """A variant that was not timed counts as DualGPM."""
    own, plain = timings().get(method, timings()["dualgpm"]), timings()["finetune"]
    return float(own.series("seconds_train").sum() / plain.series("seconds_train").sum())
