"""What DEN and RCL share: layers gain outputs, and a task is tested on the leading units that existed when it ended.

API adds inputs to a layer instead. New units always go last, so a task's weight is a corner of the shared one.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import Share
from cltoolkit.methods.baselines.units import Units, corner, make_widenable, set_weight
from cltoolkit.trainers import Method, TrainingTask, fit
from cltoolkit.trainers.evaluation import evaluate


@dataclass
class Widening(Method):
    reshapes_network = True

    growth: Share = 0.02  # the most units that a layer may gain at once, as a share of its first width

    def setup(self) -> None:
        self._layers: list[Units] = make_widenable(self.network, self.settings.network)
        self._first_widths = self.widths()
        self._old: dict[str, Tensor] = {}  # the body as the last task left it, during a task
        self._free: list[tuple[Tensor, Tensor, Tensor]] = []  # a parameter, where it may move, and its start
        self.stamps: list[list[int]] = []  # the widths at the end of each task

    def widths(self) -> list[int]:
        return [len(units) for units in self._layers]

    def allowance(self, task: int) -> list[int]:
        """`growth` in units. Fractions carry over, so a narrow layer gains one unit every few tasks."""
        shares = [self.growth * width for width in self._first_widths]
        return [math.ceil(round(share * task, 6)) - math.ceil(round(share * (task - 1), 6)) for share in shares]

    def resize(self, widths: list[int], task: int) -> None:
        """Drop the last units of each layer, or append fresh ones."""
        for units, width in zip(self._layers, widths, strict=True):
            units.resize(width, task)

    def before_task(self, task: TrainingTask) -> None:
        self._inherit(task.index)
        self._old = {name: value.detach().clone() for name, value in self.network.body.named_parameters()}

    def _inherit(self, task: int) -> None:
        """Give the task, and its head, every unit that there is."""
        head = self.network.heads[task]
        own, last = (self.network.heads[index].get_parameter("weight") for index in (task, max(task - 1, 0)))
        set_weight(head, F.pad(own, (0, last.shape[1] - own.shape[1])))
        self.resize(self.widths(), task)

    def added(self) -> dict[str, Tensor]:
        """For each parameter that has grown in this task, which entries are new."""
        masks = {}
        for name, value in self.network.body.named_parameters():
            if value.shape != self._old[name].shape:
                masks[name] = torch.ones_like(value, dtype=torch.bool)
                corner(masks[name], self._old[name].shape).fill_(False)
        return masks

    def train(self, task: TrainingTask, free: dict[str, Tensor], epochs: int | None = None) -> None:
        """Fit the task's head, and those entries of the body where a mask in `free` is True."""
        parameters = dict(self.network.body.named_parameters())
        self._free = [(parameters[name], mask, parameters[name].detach().clone()) for name, mask in free.items()]
        fit(self, task, epochs)

    def trainable(self, task: TrainingTask) -> list[Any]:
        if task.index == 0:
            return super().trainable(task)
        return [*(parameter for parameter, _, _ in self._free), *self.network.heads[task.index].parameters()]

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.step()
        self.hold()

    @torch.no_grad()
    def hold(self) -> None:
        """Put back the entries that may not move. A mask on the gradient would not stop weight decay."""
        for parameter, mask, start in self._free:
            torch.where(mask, parameter, start, out=parameter)

    def score(self, task: TrainingTask) -> tuple[float, float]:
        """Accuracy in per cent and loss, on the validation images, or on the training images if there are none."""
        return evaluate(
            self.network, task.validation if len(task.validation) else task.train, task.index, self.settings
        )

    def after_task(self, task: TrainingTask) -> None:
        self._old, self._free = {}, []
        self.stamps.append(self.widths())
        self.record(units=self.widths())

    def stored_scalars(self) -> int:
        return sum(map(len, self.stamps))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for task, widths in enumerate(self.stamps):
            self._inherit(task)
            self.resize(widths, task)
