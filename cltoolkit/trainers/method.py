"""The small interface that a continual-learning method fills in, and the one training loop, which calls it."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.models import Network
from cltoolkit.settings import Configurable, Settings
from cltoolkit.storage import pack, unpack
from cltoolkit.trainers.evaluation import evaluate
from cltoolkit.trainers.task import TrainingTask

_DIVERGED_LOSS = 1e6

Step = tuple[Tensor, Tensor, TrainingTask]  # images, labels, and the task that they come from


class DivergenceError(ValueError):
    """Training blew up."""


class Method(Configurable):
    """Plain fine-tuning. Subclass it and override the hooks you need; they are listed in the order they are called.

    Make the subclass a dataclass, and its fields become settings of `cl.run`. Attributes that the hooks set are
    checkpointed for you if they hold tensors, plain values, lists, dicts, or objects that `setup` made and that have a
    `state_dict`. Names that start with an underscore are left out.
    """

    reshapes_network = False  # if it does, it needs to know the architecture, and a user's network is refused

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
        """Train on the task. The next six hooks are called from inside `fit`."""
        fit(self, task)

    def trainable(self, task: TrainingTask) -> list[Any]:
        """The parameters, or an optimiser's parameter groups, that this task may change. The rest are frozen."""
        network = self.network
        held_later = [*network.norm_parameters(), *network.unprotectable] if task.index == 0 else []
        return [*network.shared_weights(), *held_later, *network.heads[task.index].parameters()]

    def epoch_batches(self, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> Iterator[Step]:
        """The arguments of `loss` for each step of an epoch, counted from 1.

        As a generator it is also the place for work before an epoch, between its steps, and after it.
        """
        for images, labels in task.batches():
            yield images, labels, task

    def backward(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        """Leave this step's gradients in the parameters, and return its loss."""
        loss = self.loss(images, labels, task)
        loss.backward()
        return loss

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

    def kept_inputs(self, task: int) -> Tensor | None:
        """A copy of the inputs that are stored of an old task. With them, `norm="refreshed"` is more exact."""
        return None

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


def fit(method: Method, task: TrainingTask, epochs: int | None = None) -> None:
    """Train the method's network on one task, with a fresh optimiser and schedule."""
    network, settings = method.network, method.settings
    optimizer = make_optimizer(method.trainable(task), settings)
    schedule = Schedule(optimizer, settings)
    best_weights = None
    network.requires_grad_(False)
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.requires_grad_(True)
    try:
        for epoch in range(1, (epochs or settings.epochs) + 1):  # API Algorithm 2, line 9; SD Algorithm 3, line 11
            mean_loss = train_epoch(method, task, epoch, optimizer)
            method.show_progress(f"epoch {epoch}, loss {mean_loss:.3f}")

            if (settings.patience or settings.restore_best) and len(task.validation):
                is_best = schedule.observe(method.watched_loss(task))
                if is_best and settings.restore_best:
                    best_weights = copy.deepcopy(network.state_dict())
            if epoch in settings.milestones:
                schedule.divide()
            if schedule.exhausted:
                break
    finally:
        network.zero_grad()
        network.requires_grad_(True)
    if best_weights is not None:
        network.load_state_dict(best_weights)
    if not all(layer.weight.isfinite().all() for layer in network.layers.values()):
        raise _divergence("the weights are no longer finite", task)
    method.record(epochs=epoch, loss=mean_loss)


def train_epoch(method: Method, task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> float:
    """One pass over the task, and its mean loss. Lines of API Algorithm 2; in SD Algorithm 3 they are 12 to 15."""
    method.network.train()
    total: Tensor | float = 0.0  # read once an epoch, so that a GPU never waits for the host in a step
    steps = 0
    for step in method.epoch_batches(task, epoch, optimizer):  # line 10
        optimizer.zero_grad()
        loss = method.backward(*step)  # line 11
        method.step(optimizer)  # lines 12 and 13
        total, steps = total + loss.detach().float(), steps + 1
    mean_loss = float(total) / steps
    if not mean_loss < _DIVERGED_LOSS:
        raise _divergence(f"the loss reached {mean_loss:.3g} in epoch {epoch}", task)
    return mean_loss


def _divergence(symptom: str, task: TrainingTask) -> DivergenceError:
    return DivergenceError(f"Training diverged on task {task.index + 1}: {symptom}.")


def make_optimizer(parameters: list[Any], settings: Settings) -> torch.optim.Optimizer:
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, settings.lr, weight_decay=settings.weight_decay)
    return torch.optim.SGD(parameters, settings.lr, settings.momentum, weight_decay=settings.weight_decay)


class Schedule:
    """The papers' rule: divide the rate after `patience` epochs without a new best loss, and stop below `min_lr`."""

    def __init__(self, optimizer: torch.optim.Optimizer, settings: Settings) -> None:
        self.optimizer, self.settings = optimizer, settings
        self.lr, self.best, self.waited, self.exhausted = settings.lr, math.inf, 0, False

    def observe(self, loss: float) -> bool:
        """Take an epoch's validation loss, and say whether it is the best so far."""
        if loss < self.best:
            self.best, self.waited = loss, 0
            return True
        self.waited += 1
        if self.waited == self.settings.patience:
            self.divide()
            self.waited, self.exhausted = 0, self.lr < self.settings.min_lr
        return False

    def divide(self) -> None:
        self.lr /= self.settings.lr_divisor
        for group in self.optimizer.param_groups:
            group["lr"] /= self.settings.lr_divisor
