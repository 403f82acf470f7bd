"""The small interface that a continual-learning method fills in."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.models import Network
from cltoolkit.settings import Settings
from cltoolkit.trainers.checkpoint import pack, unpack
from cltoolkit.trainers.loop import fit
from cltoolkit.trainers.task import TrainingTask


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

    def setup(self) -> None:
        """Once, before the first task and before a checkpoint is loaded."""

    def before_task(self, task: TrainingTask) -> None:
        """Measure, or grow the network."""

    def learn(self, task: TrainingTask) -> None:
        """Train on the task. The next three hooks are called from inside `fit`."""
        fit(self, task)

    def trainable(self, task: TrainingTask) -> list[Any]:
        """The parameters, or an optimiser's parameter groups, that this task may change. The rest are frozen."""
        network = self.network
        shared = [layer.weight for layer in network.layers.values()]
        norms = network.norm_parameters() if task.index == 0 else []
        return [*shared, *norms, *network.heads[task.index].parameters()]

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        return F.cross_entropy(self.network(images, task.index), labels)

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """After the backward pass. Edit the gradients before the optimiser steps, or the weights after."""
        optimizer.step()

    def after_task(self, task: TrainingTask) -> None:
        """Remember the task. The network is in eval mode."""

    def stored_scalars(self) -> int:
        """How many numbers the method keeps between tasks, beside the network."""
        return 0

    def state_dict(self) -> dict[str, Any]:
        given = {*Method.__annotations__, *getattr(self, "__dataclass_fields__", ())}
        own = {name: value for name, value in vars(self).items() if name not in given and not name.startswith("_")}
        return {name: pack(value, f"{type(self).__name__}.{name}") for name, value in own.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called before the network's weights are loaded, so a method that grows the network regrows it here."""
        for name, saved in state.items():
            setattr(self, name, unpack(saved, getattr(self, name, None), self.network.device))
