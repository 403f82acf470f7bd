"""Trust Region Gradient Projection (Lin, Yang, Fan and Zhang, 2022): reuse the old tasks that resemble the new one."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import Several, Share, whole
from cltoolkit.diagnostics import batch_gradients
from cltoolkit.memories import Memory, SpaceDecoupling, TRGPMemory
from cltoolkit.methods.projection import Adaptation, Projection
from cltoolkit.models.input_maps import Rescaling
from cltoolkit.models.layers import InputMap, SharedLayer
from cltoolkit.trainers import TrainingTask


def task_space(memory: Memory, task: int) -> Tensor:
    """S_j: the columns of the history that make up an old task's own space."""
    assert isinstance(memory, TRGPMemory | SpaceDecoupling)
    return memory.history[:, memory.task_columns[task]]


@dataclass(frozen=True)
class TrustRegion(Adaptation):
    trusted_tasks: Annotated[int, whole(0)] = 2  # at most, in each layer
    trust_threshold: Share = 0.5  # the share of the gradient's norm that must lie in an old task's space
    trust_samples: Several = 125  # images behind that gradient

    def input_map(self, layer: SharedLayer, memory: Memory) -> InputMap:
        return Rescaling(partial(task_space, memory))

    def adapt(self, method: Projection, task: TrainingTask, grr: dict[str, float]) -> tuple[dict[str, Any], bool]:
        network = method.network
        with network.undisturbed(training=False):
            gradients = batch_gradients(network, *task.sample(self.trust_samples), task.index)
        regions = {}
        for name, layer in network.layers.items():
            regions[name] = self.choose(subspace.widen(gradients[name]), method.memories[name])
            layer.input_map.add_task(layer, regions[name])
        method.record(trusted=[len(region) for region in regions.values()])
        return regions, False

    def choose(self, gradient: Tensor, memory: Memory) -> list[int]:
        """The old tasks whose spaces hold the most of this gradient."""
        assert isinstance(memory, TRGPMemory | SpaceDecoupling)
        energies = (gradient @ memory.history).square().sum(0)  # in each column of the history
        held = [float(energies[columns].sum().sqrt()) for columns in memory.task_columns]  # ‖G S_j S_jᵀ‖
        best = sorted(range(len(held)), key=lambda old: -held[old])[: self.trusted_tasks]
        return [old for old in best if held[old] > self.trust_threshold * float(gradient.norm())]
