"""A finished run's network, ready for the user's own inputs."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cltoolkit import data, migrate
from cltoolkit.checks import check_count
from cltoolkit.data.benchmark import Outline
from cltoolkit.data.inputs import read_later
from cltoolkit.devices import choose_device, full_precision, own_random_stream
from cltoolkit.experiments.job import MethodLike, template_of
from cltoolkit.experiments.presets import METHODS
from cltoolkit.models import NETWORKS, Network
from cltoolkit.models.own import MakeBody
from cltoolkit.results import Result
from cltoolkit.settings import Settings, with_settings
from cltoolkit.storage import decode_checkpoint
from cltoolkit.trainers.evaluation import logits_of, uses_batch_statistics
from cltoolkit.trainers.trainer import Learner

_FEWEST_FOR_STATISTICS = 16


class TrainedModel(nn.Module):
    """`cl.load_model` makes one. `labels[task]` names a head's classes, and `result` is the run so far."""

    def __init__(self, network: Network, settings: Settings, known: Outline, result: Result) -> None:
        super().__init__()
        self.network, self.settings, self.result, self._known = network, settings, result, known
        self.labels = [tuple(labels) for _, labels, _, _ in known.tasks[: len(result.tasks)]]

    def forward(self, inputs: Tensor, task: int | None = None) -> Tensor:
        """Logits for a batch in the benchmark's layout and units, not normalised. With no task, those of all heads."""
        inputs = inputs if isinstance(inputs, Tensor) else torch.from_numpy(np.array(inputs))
        if offsets := self._known.reading.get("offsets"):
            inputs = inputs.cpu().double() - torch.tensor(offsets, dtype=torch.float64, device="cpu")
        inputs = inputs.float().to(self.network.device)
        splits = {index: self._split(inputs, index) for index in self._tasks(task)}
        return torch.cat([self.network(split.take()[0], index) for index, split in splits.items()], dim=1)

    def predict(self, inputs: Any, task: int | None = None) -> np.ndarray:
        """A label for each input: the best class of `task`, counted from 0, or else the best of all tasks."""
        tasks, device, best = self._tasks(task), self.network.device, list[int]()
        labels = [label for index in tasks for label in self.labels[index]]
        for batch in read_later(inputs, self._known):
            if not best and uses_batch_statistics(self.network, tasks[0]):
                _mind_the_batch(len(batch))
            with own_random_stream(device, 0), full_precision(device):
                logits = [logits_of(self.network, self._split(batch, index), index, self.settings) for index in tasks]
            best += torch.cat(logits, dim=1).argmax(1).tolist()
        return np.array(labels, dtype=object if len(set(map(type, labels))) > 1 else None)[best]

    def _tasks(self, task: int | None) -> range:
        if task is None:
            return range(len(self.labels))
        check_count("task, counted from 0,", task, 0, len(self.labels) - 1)
        return range(task, task + 1)

    def _split(self, inputs: Tensor, task: int) -> data.Split:
        _, _, mean, std = self._known.tasks[task]
        return data.Split(inputs, torch.arange(len(inputs), device="cpu"), mean, std).to(self.network.device)


def _mind_the_batch(count: int) -> None:
    cause = "This run had norm='batch', as in the papers: BatchNorm uses the statistics of the inputs at hand"
    cure = "For predictions that do not depend on their batch, train with norm='refreshed'."
    if count < _FEWEST_FOR_STATISTICS:
        raise ValueError(f"{cause}, so it needs at least {_FEWEST_FOR_STATISTICS} of mixed classes. {cure}")
    warnings.warn(f"{cause}, so they must be of one task and of mixed classes. {cure}", stacklevel=3)


def load_model(
    checkpoint: str | os.PathLike[str],
    *,
    network: MakeBody | None = None,
    method: MethodLike | None = None,
    benchmark: data.Benchmark | None = None,
    device: str | torch.device = "auto",
) -> TrainedModel:
    """The model in a file that `cl.run(..., checkpoint=path)` wrote, after its last finished task.

    A file holds no code, so pass the `network` or the `method` again if it was your own. Checkpoints of release 0.1
    do not describe their data: ours is loaded by name, and yours is passed as `benchmark`.
    """
    if not isinstance(checkpoint, str | os.PathLike):
        raise ValueError("load_model takes the path that cl.run was given as checkpoint. A result holds no weights.")
    path = Path(checkpoint).expanduser()
    state = decode_checkpoint(path.read_bytes(), path)
    saved = Result.from_dict(state.get("result"), path)
    settings = with_settings(Settings(), saved.settings)
    if not saved.tasks:
        raise ValueError(f"{path} was saved before its first task was learned. Let the run go on first.")
    if (network is None) != (settings.network in NETWORKS):
        fix = "Pass the function that makes it, as network=make_body." if network is None else "Leave network out."
        raise ValueError(f"{path} was trained with the network {settings.network!r}. {fix}")
    if method is None and saved.method not in METHODS:
        raise ValueError(f"{path} was trained with your own method. Pass it, as method={saved.method}.")

    if "data" not in state and benchmark is None and saved.benchmark in data.BENCHMARKS:
        benchmark = data.load(saved.benchmark)
    known = Outline(**migrate.outline(state, saved, benchmark, path))
    fresh = with_settings(template_of(saved.method if method is None else method), saved.settings)
    learner = Learner(fresh, known, settings, saved.seed, choose_device(device), network)
    learner.restore(state, path)
    then, now = state.get("witness"), learner.witness(len(saved.tasks) - 1)
    if then is not None and not torch.allclose(now, then, rtol=0, atol=0.01 * float(then.abs().max())):
        raise ValueError(
            f"The weights in {path} fit, but the model no longer computes what it did when it was saved. "
            "Pass the network and the method as they were in training."
        )
    return TrainedModel(learner.network, settings, known, saved).eval()
