"""Additive Parameter Decomposition (Yoon et al., 2020): a task's weight is a masked shared one, plus a sparse part.

Task t uses W_t = diag(sigmoid(m_t)) S + A_t. The paper's hierarchical consolidation of the A_t is left out.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cltoolkit.checks import NonNegative
from cltoolkit.trainers import Method, TrainingTask


class Decomposition(nn.Module):
    """S -> W_t for one layer. A_t is dense while its task is learned, and afterwards only its non-zero values."""

    places: Tensor  # of `values`, in the flattened stack of all finished A_s
    dense: nn.Parameter | None

    def __init__(self, shared: Tensor, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.register_parameter("dense", None)
        self.make_room(shared, [])

    def make_room(self, shared: Tensor, counts: list[int]) -> None:
        """Take the shapes of a checkpoint in which each finished task has kept this many values."""
        self.counts = list(counts)
        self.masks = nn.Parameter(shared.new_zeros(len(counts), len(shared)))  # m: (tasks, outputs)
        self.values = nn.Parameter(shared.new_zeros(sum(counts)))
        self.register_buffer("places", shared.new_zeros(sum(counts), dtype=torch.long))

    @torch.no_grad()
    def begin_task(self, shared: Tensor) -> None:
        mask = shared.new_empty(1, len(shared)).normal_(0, len(shared) ** -0.5)
        self.masks = nn.Parameter(torch.cat([self.masks[: len(self.counts)], mask]))
        self.dense = nn.Parameter(shared.clone())

    @torch.no_grad()
    def end_task(self) -> None:
        """Drop every small entry, those of old tasks too."""
        assert self.dense is not None
        size, tasks = self.dense.numel(), len(self.masks)
        values = torch.cat([self.values, self.dense.flatten()])
        places = torch.cat([self.places, torch.arange((tasks - 1) * size, tasks * size, device=values.device)])
        kept = values.abs() > self.threshold
        self.values, self.places, self.dense = nn.Parameter(values[kept]), places[kept], None
        self.counts = (self.places // size).bincount(minlength=tasks).tolist()

    def forward(self, shared: Tensor, task: int) -> Tensor:
        if task >= len(self.masks):  # a task that is still to come: m = 0 and A = 0
            return shared / 2
        masked = shared * self.masks[task].sigmoid().view(-1, *[1] * (shared.ndim - 1))
        if self.dense is not None and task == len(self.counts):
            return masked + (self.dense if self.training else self.dense * (self.dense.abs() > self.threshold))
        values, places = (part.split(self.counts)[task] for part in (self.values, self.places))
        return masked.flatten().index_add(0, places % shared.numel(), values).view(shared.shape)


class Drift:
    """Σ_s ‖W_s − W̄_s‖² over one layer's finished tasks, where a bar marks a value at the time this was made.

    With g = sigmoid(m), W_s − W̄_s is E_s + (A_s − Ā_s), where E_s = g_s (S − S̄) + (g_s − ḡ_s) S̄, row by row.
    ‖E_s‖² needs three sums for each row, which all tasks share, and the rest needs E_s only where A_s has a value.
    So no old task's weight is ever built.
    """

    @torch.no_grad()
    def __init__(self, shared: Tensor, parts: Decomposition) -> None:
        self.shared, self.parts = shared, parts
        self.old_shared, self.old_values = shared.flatten(1).clone(), parts.values.clone()
        self.old_gates = parts.masks[: len(parts.counts)].sigmoid()  # (tasks, outputs)
        self.old_squares = self.old_shared.square().sum(1)
        self.in_shared, self.in_gates = parts.places % shared.numel(), parts.places // shared[0].numel()
        self.old_entries = self.old_shared.flatten()[self.in_shared]

    def __call__(self) -> Tensor:
        gates = self.parts.masks[: len(self.old_gates)].sigmoid()
        turned, moved = gates - self.old_gates, self.shared.flatten(1) - self.old_shared
        squares, products = (moved * moved).sum(1), (moved * self.old_shared).sum(1)
        everywhere = gates * (gates * squares + 2 * turned * products) + turned * turned * self.old_squares

        gate, turn = (part.flatten().index_select(0, self.in_gates) for part in (gates, turned))
        error = torch.addcmul(gate * moved.flatten().index_select(0, self.in_shared), turn, self.old_entries)  # E_s
        change = self.parts.values - self.old_values
        return everywhere.sum() + change.dot(change.add(error, alpha=2))


@dataclass
class APD(Method):
    sparsity: NonNegative = 4e-4  # λ₁, on the size of every A_s. Entries no larger than this are dropped.
    # λ₂, on the drift of old tasks' weights. Plain SGD is unstable at this size: use Adam.
    strength: NonNegative = 100.0

    def setup(self) -> None:
        self._layers = [(weight, Decomposition(weight, self.sparsity)) for weight in self.network.shared_weights()]
        for layer, (_, parts) in zip(self.network.layers.values(), self._layers, strict=True):
            layer.weight_map = parts
        self._drifts: list[Drift] = []
        self.counts: list[list[int]] = [[] for _ in self._layers]  # the non-zero entries of each layer's A_s

    def before_task(self, task: TrainingTask) -> None:
        self._drifts = [Drift(shared, parts) for shared, parts in self._layers if parts.counts]
        for shared, parts in self._layers:
            parts.begin_task(shared)

    def trainable(self, task: TrainingTask) -> list[Any]:
        own = [parameter for _, parts in self._layers for parameter in parts.parameters() if parameter.numel()]
        return [*super().trainable(task), *own]

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        added = [part for _, parts in self._layers for part in (parts.dense, parts.values) if part is not None]
        size, drift = sum(part.abs().sum() for part in added), sum(layer() for layer in self._drifts)
        return super().loss(images, labels, task) + self.sparsity * size + self.strength / 2 * drift

    def after_task(self, task: TrainingTask) -> None:
        for _, parts in self._layers:
            parts.end_task()
        self._drifts, self.counts = [], [list(parts.counts) for _, parts in self._layers]
        self.record(nonzero=[counts[-1] for counts in self.counts])

    def stored_scalars(self) -> int:
        """The places of the non-zero entries. Their values and the masks are counted with the network's parameters."""
        return sum(map(sum, self.counts))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for (shared, parts), counts in zip(self._layers, self.counts, strict=True):
            parts.make_room(shared, counts)
