"""The one training loop, and the test that follows it."""

import copy
import math
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F

from cltoolkit.data import Split
from cltoolkit.models import Network
from cltoolkit.settings import Settings
from cltoolkit.trainers.task import TrainingTask

if TYPE_CHECKING:
    from cltoolkit.trainers.method import Method

_DIVERGED_LOSS = 1e6
_TEST_BATCH = 128


class DivergenceError(ValueError):
    """Training blew up."""


def fit(method: "Method", task: TrainingTask, epochs: int | None = None) -> None:
    """Train the method's network on one task, with a fresh optimiser and schedule."""
    network, settings = method.network, method.settings
    optimizer = make_optimizer(method.trainable(task), settings)
    schedule = _Schedule(optimizer, settings)
    best_weights = None
    network.requires_grad_(False)
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.requires_grad_(True)
    try:
        for epoch in range(1, (epochs or settings.epochs) + 1):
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


def train_epoch(method: "Method", task: TrainingTask, epoch: int, optimizer: torch.optim.Optimizer) -> float:
    """One pass over the task. Returns the mean loss."""
    method.network.train()
    losses = []
    for step in method.epoch_batches(task, epoch, optimizer):
        optimizer.zero_grad()
        loss = method.loss(*step)
        loss.backward()
        method.step(optimizer)
        losses.append(loss.detach())  # read once an epoch, so that a GPU never waits for the host in a step
    mean_loss = float(torch.stack(losses).mean())
    if not mean_loss < _DIVERGED_LOSS:
        raise _divergence(f"the loss reached {mean_loss:.3g} in epoch {epoch}", task)
    return mean_loss


def make_optimizer(parameters: list[Any], settings: Settings) -> torch.optim.Optimizer:
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, settings.lr, weight_decay=settings.weight_decay)
    return torch.optim.SGD(parameters, settings.lr, settings.momentum, weight_decay=settings.weight_decay)


@torch.no_grad()
def evaluate(network: Network, split: Split, task: int, settings: Settings) -> tuple[float, float]:
    """Accuracy in per cent, and the mean loss."""
    network.eval()
    # Batch statistics need shuffled batches: those of a class-sorted batch say nothing about the task.
    by_batch = any(norm.policy != "running" and task not in norm.measured for norm in network.norms)
    batches = split.batches(settings.batch_size) if by_batch else split.batches(_TEST_BATCH, shuffle=False)
    outputs = [(network(images, task), labels) for images, labels in batches]
    logits, labels = (torch.cat(parts) for parts in zip(*outputs, strict=True))
    return 100 * int((logits.argmax(1) == labels).sum()) / len(labels), float(F.cross_entropy(logits, labels))


class _Schedule:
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


def _divergence(symptom: str, task: TrainingTask) -> DivergenceError:
    return DivergenceError(
        f"Training diverged on task {task.index + 1}: {symptom}. "
        f"Lower lr (now {task.settings.lr:g}), and check that the images are finite."
    )
