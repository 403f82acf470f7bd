"""Adaptive Plasticity Improvement: line 8 of API Algorithm 2, which is all that sets it apart from DualGPM.

line 7          measure each layer's GRR        Projection.before_task
line 8          grow the layers that lack room  `added_channels` and `adapt`, here
lines 9 to 11   the loss and its gradient       `fit` and `train_epoch`, in trainers/method.py
lines 12, 13    project, and step               Projection.step, in one of the three forms of stepping.py
line 16         update the memory               Projection.after_task, and memories/dualgpm.py

Notebook 05 has the whole algorithm in one cell.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from cltoolkit.checks import Share, check_name, check_number, whole, within
from cltoolkit.memories import Memory
from cltoolkit.methods.authors_start import leading_mixes, start_channels
from cltoolkit.methods.projection import Adaptation, Projection
from cltoolkit.models.input_maps import Expansion
from cltoolkit.models.layers import InputMap, SharedConv2d, SharedLayer
from cltoolkit.trainers import TrainingTask

MAX_CHANNELS_PER_TASK = 1000


def added_channels(grr: float, rho: float = 0.5, K: float = 10, rounding: str = "nearest") -> int:
    """API Eq. 11: K times the layer's shortfall of GRR below ρ. The authors' code rounds "up" instead."""
    check_number("rho", rho, 0, 1)
    check_number("K", K, 0, MAX_CHANNELS_PER_TASK)
    check_name("rounding", rounding, ("nearest", "up"))
    wanted = max(K * (rho - grr), 0)
    return math.floor(wanted + 0.5) if rounding == "nearest" else math.ceil(wanted)


@dataclass(frozen=True)
class _Growth(Adaptation):
    growing: Literal["all", "convolutions"] = "all"  # the authors' LeNet grows only its convolutions
    # A new channel has zero weights and a small random B; or it starts as in the "authors" code (authors_start.py).
    start: Literal["zero", "authors"] = field(default="zero", kw_only=True)

    def channels_for(self, grr: float) -> int:
        raise NotImplementedError

    def input_map(self, layer: SharedLayer, memory: Memory) -> InputMap:
        return Expansion(layer.weight.shape[1])  # h -> [h; Bᵀh], section 3.3

    def adapt(self, method: Projection, task: TrainingTask, grr: dict[str, float]) -> tuple[dict[str, Any], bool]:
        added, mixes = {}, {}
        if self.start == "authors" and task.index > 0:
            mixes = leading_mixes(method.network, task.sample(method.samples)[0], task.index, method.layer_samples)
        for name, layer in method.network.layers.items():
            may_grow = task.index > 0 and (self.growing == "all" or isinstance(layer, SharedConv2d))
            added[name] = self.channels_for(grr[name]) if may_grow else 0  # Eq. 11
            if mixes:
                added[name] = min(added[name], len(mixes[name]))  # C channels have only C orthogonal mixes
            layer.input_map.add_task(layer, added[name])  # W: (outputs, C + added, k, k), and B gains (C, added)
            if mixes:
                start_channels(layer, task.index, mixes[name])
            method.memories[name].grow(added[name] * layer.weight[0, 0].numel())  # Eq. 9; k² coordinates a channel
        method.record(grr_before=list(grr.values()), added_channels=list(added.values()))
        return added, any(added.values())


@dataclass(frozen=True)
class AdaptiveGrowth(_Growth):
    rho: Share = 0.5  # the GRR that a layer should have
    K: Annotated[float, within(0, MAX_CHANNELS_PER_TASK)] = 10.0  # channels for each unit of shortfall
    rounding: Literal["nearest", "up"] = "nearest"

    def channels_for(self, grr: float) -> int:
        return added_channels(grr, self.rho, self.K, self.rounding)


@dataclass(frozen=True)
class EqualGrowth(_Growth):
    """The ablation of API Table 4."""

    C: Annotated[int, whole(0, MAX_CHANNELS_PER_TASK)] = 1  # channels for each layer and task

    def channels_for(self, grr: float) -> int:
        return self.C
