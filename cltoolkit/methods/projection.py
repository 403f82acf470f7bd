"""Gradient projection. Every method of the two papers is this class, with a choice of memory and of input map."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from cltoolkit.checks import Count, NonNegative, Several, check_name
from cltoolkit.devices import own_random_stream
from cltoolkit.diagnostics import gradient_retention
from cltoolkit.memories import InputSummary, Memory
from cltoolkit.methods import measurements, stepping
from cltoolkit.methods.measurements import naming_layer, summarise_inputs
from cltoolkit.methods.protection import Decoupled, Protection, WithDualGPM
from cltoolkit.models.layers import InputMap, SharedLayer, SharedLinear
from cltoolkit.settings import Configurable, is_ours
from cltoolkit.trainers import Method, TrainingTask, fit

_AROUND_A_STEP = [
    "setup",
    "before_task",
    "learn",
    "trainable",
    "epoch_batches",
    "backward",
    "loss",
    "step",
    "projecting",
]


@dataclass(frozen=True)
class Adaptation(Configurable):
    """The input map that each layer gets, and how it is extended for a task. This one is no map at all."""

    def input_map(self, layer: SharedLayer, memory: Memory) -> InputMap:
        return InputMap()

    def adapt(self, method: "Projection", task: TrainingTask, grr: dict[str, float]) -> tuple[dict[str, Any], bool]:
        """Extend the maps for a new task. Returns what each layer's `add_task` was given, and whether GRR changed."""
        return {}, False


@dataclass
class Projection(Method):
    """Its hooks follow API Algorithm 2, whose lines they name. A subclass may add any term to the loss."""

    protection: Protection = field(default_factory=WithDualGPM)
    adaptation: Adaptation = field(default_factory=Adaptation)
    samples: Several = 300  # images behind each memory update
    layer_samples: tuple[Count, ...] = ()  # how many of those each layer takes, if not all
    grr_batches: Count | None = 16  # behind each GRR; None for a whole epoch
    measure: tuple[str, ...] = ()
    sharpness: NonNegative = field(default=0.0, kw_only=True)  # how far uphill each gradient is taken; see `backward`

    def __post_init__(self) -> None:
        super().__post_init__()
        self.measure = self.measure if isinstance(self.measure, tuple) else (self.measure,)
        for name in self.measure:
            check_name("measurement", name, measurements.ON_REQUEST)
            if name in measurements.OF_DECOUPLING and not isinstance(self.protection, Decoupled):
                raise ValueError(f"{name!r} measures SD's spaces, so it needs an SD method such as 'gpm+sd'.")

    def setup(self) -> None:
        """Line 3: an empty memory for each layer."""
        layers = self.network.layers
        if len(self.layer_samples) not in (0, len(layers)):
            raise ValueError(f"layer_samples needs {len(layers)} counts for this network, or () to use all samples.")
        self.memories = {name: self.protection.memory(layer.weight[0].numel()) for name, layer in layers.items()}
        for name, layer in layers.items():
            layer.input_map = self.adaptation.input_map(layer, self.memories[name])
        self.adaptations: list[dict[str, Any]] = []  # what each task added to the input maps
        self.task_spaces: dict[str, list[Tensor]] = {name: [] for name in layers}  # for measuring interference only

    def before_task(self, task: TrainingTask) -> None:
        grr = self.grr(task)  # line 7: Eq. 10, but for each mini-batch
        added, grr_changed = self.adaptation.adapt(self, task, grr)  # line 8, which for API is in api.py
        self.adaptations.append(added)
        self.record(grr=list((self.grr(task) if grr_changed else grr).values()))
        self._measure_before_training(task)

    def learn(self, task: TrainingTask) -> None:
        """Line 4, and lines 9 to 15."""
        with self.projecting(by_input=self._is_unmodified()):
            fit(self, task)
        self.record(gradient_norm=self._norm_sum / max(self._steps, 1))

    def trainable(self, task: TrainingTask) -> list[Any]:
        maps = [layer.input_map for layer in self.network.layers.values()]
        return [*super().trainable(task), *(own for each in maps for own in each.parameters_of(task.index))]

    @contextmanager
    def projecting(self, by_input: bool = False) -> Iterator[None]:
        """Within the block, `loss` and `step` make projected steps. Outside it, gradients are raw.

        `by_input` allows the fast path. It is right only if every weight's gradient is that of `loss`, untouched.
        """
        settings = self.settings
        by_input = by_input and settings.optimizer == "sgd" and not settings.weight_decay
        self._by_input = {
            name: layer
            for name, layer in self.network.layers.items()
            if by_input and isinstance(layer, SharedLinear) and settings.batch_size < len(layer.weight)
        }
        # A sum, since a small tensor kept from every step would keep the allocator from reusing the space around it.
        self._norm_sum: Tensor | float = 0.0
        self._steps = 0
        with stepping.projecting_inputs(self._by_input, self.memories):
            yield

    def backward(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        """Line 11. With `sharpness`, the gradient is that of a point a little uphill (Yang et al., 2023)."""
        if not self.sharpness:
            return super().backward(images, labels, task)
        trained = [each for each in self.network.parameters() if each.requires_grad]
        # The way uphill is the raw gradient's, under the dropout masks that the second pass will draw too.
        with own_random_stream(images.device), stepping.projecting_inputs(self._by_input, None):
            loss = self.loss(images, labels, task)
            slopes = torch.autograd.grad(loss, trained, materialize_grads=True)
        with stepping.uphill(trained, slopes, self.sharpness):
            super().backward(images, labels, task)
        return loss

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Lines 12 and 13."""
        layers, memories = self.network.layers, self.memories
        later = len(self.adaptations) > 1  # after the first task, `step_scale` holds even where nothing is protected
        weights: dict[str, Tensor] = {
            name: layer.weight
            for name, layer in layers.items()
            if name not in self._by_input and (later or memories[name].rank)
        }
        gradients = {name: layer.weight.grad for name, layer in layers.items() if layer.weight.grad is not None}
        if stepping.follows_the_gradient(optimizer):
            stepping.project_gradient(optimizer, weights, memories)
        else:
            gradients = {name: stepping.projected(memories[name], raw) for name, raw in gradients.items()}
            stepping.project_update(optimizer, weights, memories, self.step_scale)
        if gradients:
            self._norm_sum += reduce(torch.hypot, map(vector_norm, gradients.values())).float()
            self._steps += 1

    def step_scale(self, name: str) -> float:
        """What a layer's projected update is multiplied by."""
        return 1.0

    def after_task(self, task: TrainingTask) -> None:
        """Lines 5 and 16 of API Algorithm 2, which run its Algorithm 1; or lines 4 to 10 of SD Algorithm 3.

        SD's line 3 is not needed, since we update after each task and not before the next.
        """
        epsilon = self.protection.threshold(task.index, len(self.network.heads))
        inputs = self.collect_inputs(task)  # API Algorithm 1, line 3; SD Algorithm 3, line 4
        self._measure_inputs(task, inputs, epsilon)
        for name, memory in self.memories.items():  # API Algorithm 1, line 4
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

    def _is_unmodified(self) -> bool:
        """Whether only the library's code can reach a gradient, so that the fast path equals the general one."""
        hooks = [getattr(getattr(self, name), "__func__", None) is getattr(Projection, name) for name in _AROUND_A_STEP]
        plain = [is_ours(type(part)) or type(part).__module__.startswith("torch.nn") for part in self.network.modules()]
        watched = [part._forward_hooks or part._forward_pre_hooks for part in self.network.modules()]
        watched += [each._backward_hooks or each._post_accumulate_grad_hooks for each in self.network.shared_weights()]
        linear = [type(memory).project is Memory.project for memory in self.memories.values()]
        return all(hooks + plain + linear) and not any(watched)

    def _measure_before_training(self, task: TrainingTask) -> None:
        for definition in ("sample", "squared"):
            if f"grr_{definition}" in self.measure:
                self.record(**{f"grr_{definition}": list(self.grr(task, definition).values())})
        if "interference" in self.measure and task.index > 0:
            self.record(**measurements.interference(self.network, self.memories, self.task_spaces, task))

    def _measure_inputs(self, task: TrainingTask, inputs: dict[str, InputSummary], epsilon: float) -> None:
        if "spectrum" in self.measure and task.index == 0:
            self.record(spectrum=[summary.spectrum()[0] / summary.energy for summary in inputs.values()])
        if set(measurements.OF_DECOUPLING) & set(self.measure):
            found = {name: measurements.own_space(self.memories[name], inputs[name], epsilon) for name in inputs}
            for name, (space, _) in found.items() if "interference" in self.measure else ():
                self.task_spaces[name].append(space.to(torch.float32))
            if "angles" in self.measure:
                self.record(angles=[angles for _, angles in found.values()])
