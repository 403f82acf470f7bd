"""Gradient projection. Every method of the two papers is this class, with a choice of memory and of input map."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from cltoolkit.checks import check_count, check_name
from cltoolkit.diagnostics import gradient_retention
from cltoolkit.memories import InputSummary
from cltoolkit.methods import measurements
from cltoolkit.methods.adaptation import Adaptation
from cltoolkit.methods.inputs import naming_layer, summarise_inputs
from cltoolkit.methods.protection import Decoupled, Protection, WithDualGPM
from cltoolkit.models.layers import SharedLinear
from cltoolkit.trainers import Method, TrainingTask, fit


@dataclass
class Projection(Method):
    protection: Protection = field(default_factory=WithDualGPM)
    adaptation: Adaptation = field(default_factory=Adaptation)
    samples: int = 300  # images behind each memory update
    layer_samples: tuple[int, ...] = ()  # how many of those each layer takes, if not all
    grr_batches: int | None = 16  # behind each GRR; None for a whole epoch
    measure: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_count("samples", self.samples, 2)
        if not isinstance(self.layer_samples, tuple):
            raise ValueError(f"layer_samples must be a list with a count for each layer, not {self.layer_samples!r}.")
        for count in self.layer_samples:
            check_count("each of layer_samples", count)
        if self.grr_batches is not None:
            check_count("grr_batches", self.grr_batches)
        self.measure = self.measure if isinstance(self.measure, tuple) else (self.measure,)
        for name in self.measure:
            check_name("measurement", name, measurements.ON_REQUEST)
            if name in measurements.OF_DECOUPLING and not isinstance(self.protection, Decoupled):
                raise ValueError(f"{name!r} measures SD's spaces, so it needs an SD method such as 'gpm+sd'.")

    def setup(self) -> None:
        layers = self.network.layers
        if len(self.layer_samples) not in (0, len(layers)):
            raise ValueError(f"layer_samples needs {len(layers)} counts for this network, or () to use all samples.")
        self.memories = {name: self.protection.memory(layer.weight[0].numel()) for name, layer in layers.items()}
        for name, layer in layers.items():
            layer.input_map = self.adaptation.input_map(layer, self.memories[name])
        self.adaptations: list[dict[str, Any]] = []  # what each task added to the input maps
        self.task_spaces: dict[str, list[Tensor]] = {name: [] for name in layers}  # for measuring interference only

    def before_task(self, task: TrainingTask) -> None:
        grr = self.grr(task)  # API Algorithm 2, line 7
        added, grr_changed = self.adaptation.adapt(self, task, grr)  # line 8
        self.adaptations.append(added)
        self.record(grr=list((self.grr(task) if grr_changed else grr).values()))
        measurements.measure_before_training(self, task)

    def learn(self, task: TrainingTask) -> None:
        with self.projecting():
            fit(self, task)
        self.record(gradient_norm=self._norm_sum / self._steps)

    def trainable(self, task: TrainingTask) -> list[Any]:
        maps = [layer.input_map for layer in self.network.layers.values()]
        return [*super().trainable(task), *(own for each in maps for own in each.parameters_of(task.index))]

    @contextmanager
    def projecting(self) -> Iterator[None]:
        """Within the block, `loss` and `step` make projected steps. Outside it, gradients are raw."""
        settings, layers = self.settings, self.network.layers
        # Only plain SGD keeps a projected gradient's direction. Otherwise the finished update is projected.
        self._projects_gradient = settings.optimizer == "sgd" and not settings.weight_decay
        self._norm_sum, self._steps = torch.zeros((), device=self.network.device), 0
        # The cheaper side: a batch of inputs where that has fewer rows than the gradient.
        by_input = {
            name: layer
            for name, layer in layers.items()
            if self._projects_gradient and isinstance(layer, SharedLinear) and settings.batch_size < len(layer.weight)
        }
        later = len(self.adaptations) > 1  # after the first task, `step_scale` holds even where nothing is protected
        self._after_backward = [name for name in layers if name not in by_input and (later or self.memories[name].rank)]
        try:
            for name, layer in by_input.items():
                layer.project = self.memories[name].project if self.memories[name].rank else None
            yield
        finally:
            for layer in by_input.values():
                layer.project = None

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        weights = {name: layer.weight for name, layer in self.network.layers.items()}
        gradients = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
        if self._projects_gradient:
            for name in self._after_backward:
                gradients[name].copy_(self._projected(name, gradients[name]))  # API Eq. 3 or 4, or SD Eq. 20
            kept = list(gradients.values())
            optimizer.step()
        else:
            kept = [self._projected(name, gradient) for name, gradient in gradients.items()]
            before = {name: weights[name].clone() for name in self._after_backward}
            optimizer.step()
            for name, old in before.items():
                torch.add(
                    old, self._projected(name, weights[name] - old), alpha=self.step_scale(name), out=weights[name]
                )
        self._norm_sum += torch.nn.utils.get_total_norm(kept)
        self._steps += 1

    def step_scale(self, name: str) -> float:
        """What a layer's projected update is multiplied by."""
        return 1.0

    def after_task(self, task: TrainingTask) -> None:
        """API Algorithm 1, for each layer."""
        epsilon = self.protection.threshold(task.index, len(self.network.heads))
        inputs = self.collect_inputs(task)
        measurements.measure_inputs(self, task, inputs, epsilon)
        for name, memory in self.memories.items():
            with naming_layer(name, task.index):
                memory.update(inputs[name], epsilon)
        sizes = [memory.sizes() for memory in self.memories.values()]
        self.record(**{key: [layer[key] for layer in sizes] for key in sizes[0]})

    def stored_scalars(self) -> int:
        return sum(memory.scalars for memory in self.memories.values())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for added in self.adaptations:
            for name, choice in added.items():
                layer = self.network.layers[name]
                layer.input_map.add_task(layer, choice)

    def grr(self, task: TrainingTask, definition: str = "batch") -> dict[str, float]:
        """Each layer's gradient retention ratio on this task, as the network and the memories are now."""
        batches = islice(task.batches(), self.grr_batches)
        return gradient_retention(self.network, self.memories, batches, task.index, definition)

    def collect_inputs(self, task: TrainingTask) -> dict[str, InputSummary]:
        """The matrix R of each layer, from a sample of the task's training images."""
        return summarise_inputs(self.network, task.sample(self.samples)[0], task.index, self.layer_samples)

    def _projected(self, name: str, change: Tensor) -> Tensor:
        return self.memories[name].project(change.flatten(1)).view(change.shape)
