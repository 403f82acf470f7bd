"""The small interface that a continual-learning method fills in."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.models import Network
from cltoolkit.settings import Settings
from cltoolkit.trainers.checkpoint import pack, unpack
from cltoolkit.trainers.loop import evaluate, fit
from cltoolkit.trainers.task import TrainingTask

Step = tuple[Tensor, Tensor, TrainingTask]  # images, labels, and the task that they come from


class Method:
    """Plain fine-tuning. Subclass it and override the hooks you need; they are listed in the order they are called.

    Make the subclass a dataclass, and its fields become settings of `cl.run`. Attributes that the hooks set are
    checkpointed for you if they hold tensors, plain values, lists, dicts, or objects that `setup` made and that have a
    `state_dict`. Names that start with an underscore are left out.
    """

    # Set by the trainer before `setup`:
    network: Network
    settings: Settings
    record: Callable[..., None]  # record(name=value) adds a number, or one for each layer, to this task's results
    show_progress: Callable[[str], None]
    task_at: Callable[[int], TrainingTask]  # any task of the run. A method that calls this is not learning continually.

    def setup(self) -> None:
        """Once, before the first task and before a checkpoint is loaded."""

    def before_task(self, task: TrainingTask) -> None:
        """Measure, or grow the network."""

    def learn(self, task: TrainingTask) -> None:
        """Train on the task. The next five hooks are called from inside `fit`."""
        fit(self, task)

    def trainable(self, task: TrainingTask) -> list[Any]:
        """The parameters, or an optimiser's parameter groups, that this task may change. The rest are frozen."""
        network = self.network
        norms = network.norm_parameters() if task.index == 0 else []
        return [*network.shared_weights(), *norms, *network.heads[task.index].parameters()]

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        """The arguments of `loss` for each step of an epoch, counted from 1.

        As a generator it is also the place for work before an epoch, between its steps, and after it.
        """
        for images, labels in task.batches():
            yield images, labels, task

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        return F.cross_entropy(self.network(images, task.index), labels)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """After the backward pass. Edit the gradients before the optimiser steps, or the weights after."""
        optimizer.step()

    def watched_loss(self, task: TrainingTask) -> float:
        """The validation loss that `patience` and `restore_best` watch, after each epoch."""
        return evaluate(self.network, task.validation, task.index, self.settings)[1]

    def after_task(self, task: TrainingTask) -> None:
        """Remember the task. The network is in eval mode."""

    def stored_scalars(self) -> int:
        """How many numbers the method keeps between tasks, beside the network. Images count by their pixels."""
        return 0

    def stored_image_count(self) -> int:
        """How many training images are among them."""
        return 0

    def state_dict(self) -> dict[str, Any]:
        given = {*Method.__annotations__, *getattr(self, "__dataclass_fields__", ())}
        own = {name: value for name, value in vars(self).items() if name not in given and not name.startswith("_")}
        return {name: pack(value, f"{type(self).__name__}.{name}") for name, value in own.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called before the network's weights are loaded, so a method that grows the network regrows it here."""
        for name, saved in state.items():
            setattr(self, name, unpack(saved, getattr(self, name, None), self.network.device))
