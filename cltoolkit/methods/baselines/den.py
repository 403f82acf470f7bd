"""Dynamically Expandable Networks (Yoon et al., 2018): retrain a part, add units if need be, split those that drift."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.checks import NonNegative, PositiveShare
from cltoolkit.methods.baselines.ags_cl import shrink
from cltoolkit.methods.baselines.units import corner
from cltoolkit.methods.baselines.widening import Widening
from cltoolkit.trainers import TrainingTask


@dataclass
class DEN(Widening):
    growth: float = 0.01  # k. A task may add this share of a layer's first width, and split as much again.
    strength: NonNegative = 0.5  # λ, on the drift of old weights
    sparsity: NonNegative = 1e-4  # μ: a step takes lr·μ off the size of each weight that trains
    unit_sparsity: NonNegative = 0.01  # γ: and lr·γ off the length of each added unit
    loss_threshold: NonNegative = 0.1  # τ: units are added unless the loss is below it
    drift_threshold: NonNegative = 0.05  # σ: a unit that has moved further is split
    # The share of `epochs` in which the selected units train, and then the added ones. The last phase has them all.
    phase_share: PositiveShare = 1.0

    def setup(self) -> None:
        super().setup()
        self._names: dict[nn.Module, str] = {layer: f"{name}.weight" for name, layer in self.network.layers.items()}
        self._expanding = False

    def learn(self, task: TrainingTask) -> None:
        if task.index == 0:
            super().learn(task)
            return
        self.retrain_selected(task)
        widths = self.widths()
        if self.score(task)[1] >= self.loss_threshold:
            self.expand(task)
        self.record(units_added=[now - before for now, before in zip(self.widths(), widths, strict=True)])
        self.split(task.index)
        self.train(task, self.added() | self.all_weights())

    def epochs(self, share: float) -> int:
        return max(1, round(share * self.settings.epochs))

    def all_weights(self) -> dict[str, Tensor]:
        return {name: torch.ones_like(layer.get_parameter("weight")).bool() for layer, name in self._names.items()}

    def retrain_selected(self, task: TrainingTask) -> None:
        # From zero, a short fit of the head can leave zeros. From a random start it would have to wear them down.
        nn.init.zeros_(self.network.heads[task.index].get_parameter("weight"))
        self.train(task, {}, self.epochs(0.1))
        selected, free = self.select(task.index), self.all_weights()
        for units, chosen in zip(self._layers, selected, strict=True):
            free[self._names[units.layer]].view(len(units), -1).logical_and_(chosen[:, None])
            if units.next_layer is not None:
                mask = free[self._names[units.next_layer]]
                mask.view(len(mask), len(units), -1).logical_and_(chosen[:, None])
        self.record(units_selected=[int(chosen.sum()) for chosen in selected])
        self.train(task, free, self.epochs(self.phase_share))

    def select(self, task: int) -> list[Tensor]:
        """For each layer, the units from which a path of non-zero weights leads to the task's head."""
        reached: dict[nn.Module, Tensor] = {}
        for units in reversed(self._layers):
            edges = (units.outgoing(task) != 0).flatten(2).any(2)  # (the reader's outputs, units)
            above = reached.get(units.reader(task))  # all outputs count in a head, and before a residual sum
            reached[units.layer] = (edges if above is None else edges & above[:, None]).any(0)
        return [reached[units.layer] for units in self._layers]

    def expand(self, task: TrainingTask) -> None:
        widths = zip(self.widths(), self.allowance(task.index), strict=True)
        self.resize([width + more for width, more in widths], task.index)
        self._expanding = True
        self.train(task, self.added(), self.epochs(self.phase_share))
        self._expanding = False
        self.delete_silent(task.index)

    def delete_silent(self, task: int) -> None:
        for units, old in zip(self._layers, self.stamps[-1], strict=True):
            alive = units.read().any(1).tolist()
            units.keep([unit for unit in range(len(units)) if unit < old or alive[unit]], task)

    @torch.no_grad()
    def split(self, task: int) -> None:
        """The units that drifted most go back to w*, and their moved versions are appended, with all their edges."""
        counts = []
        for units, most in zip(self._layers, self.allowance(task), strict=True):
            old = self._old[self._names[units.layer]]
            drift = (corner(units.layer.weight, old.shape) - old).flatten(1).norm(dim=1).tolist()
            furthest = sorted(range(len(old)), key=drift.__getitem__, reverse=True)[:most]
            drifted = [unit for unit in furthest if drift[unit] > self.drift_threshold]
            units.keep([*range(len(units)), *drifted], task)
            for unit in drifted:
                corner(units.layer.weight, old.shape)[unit] = old[unit]
            counts.append(len(drifted))
        self.record(units_split=counts)

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        group = optimizer.param_groups[0]
        for name, weight in zip(self._names.values(), self.network.shared_weights(), strict=True):
            if self.stamps and not self._expanding and weight.grad is not None:
                old = self._old[name]  # the gradient of (λ/2)‖W − W*‖², on the weights that old tasks use
                corner(weight.grad, old.shape).add_(corner(weight, old.shape) - old, alpha=self.strength)
        optimizer.step()
        for weight in group["params"]:
            if weight.ndim > 1:
                weight.copy_(F.softshrink(weight, group["lr"] * self.sparsity))
        if self._expanding:
            for units, width in zip(self._layers, self.stamps[-1], strict=True):
                rows = units.read()  # with BatchNorm's scale and shift, which would let a unit fire without weights
                rows[width:] = shrink(rows[width:], rows.new_full((), group["lr"] * self.unit_sparsity))
                units.write(rows)
        self.hold()
