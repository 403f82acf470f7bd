"""The second axis of a projection method: the input map that each layer gets, and how it is extended for a task."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cltoolkit.memories import Memory
from cltoolkit.models.layers import InputMap, SharedLayer
from cltoolkit.trainers import TrainingTask

if TYPE_CHECKING:
    from cltoolkit.methods.projection import Projection


@dataclass(frozen=True)
class Adaptation:
    """No map: all tasks use the shared weight as it is."""

    def input_map(self, layer: SharedLayer, memory: Memory) -> InputMap:
        return InputMap()

    def adapt(self, method: "Projection", task: TrainingTask, grr: dict[str, float]) -> tuple[dict[str, Any], bool]:
        """Extend the maps for a new task. Returns what each layer's `add_task` was given, and whether GRR changed."""
        return {}, False
