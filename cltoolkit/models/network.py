"""A body that all tasks share, and one head for each task."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit import migrate
from cltoolkit.devices import own_random_stream
from cltoolkit.models.inputs import input_rows, watching_inputs
from cltoolkit.models.layers import SharedLayer
from cltoolkit.models.norm import TaskNorm


class Network(nn.Module):
    """Call it as `network(images, task)`, with tasks counted from 0."""

    channels_last = True  # the layout in which a CPU's convolutions and pooling are much faster

    def __init__(
        self,
        body: nn.Module,
        features: int,
        class_counts: Sequence[int],
        head_bias: bool = False,
        order: Sequence[nn.Module] = (),  # of the body's calls, if not that in which it holds its parts
    ) -> None:
        super().__init__()
        self.body = body
        self.heads = nn.ModuleList(nn.Linear(features, classes, bias=head_bias) for classes in class_counts)
        names = {part: name for name, part in body.named_modules()}
        self.parts = [part for part in order or names if isinstance(part, SharedLayer | TaskNorm)]
        self.layers = {names[part]: part for part in self.parts if isinstance(part, SharedLayer)}
        self.norms = [part for part in self.parts if isinstance(part, TaskNorm)]
        known = {*self.shared_weights(), *self.norm_parameters()}
        self.unprotectable = [each for each in body.parameters() if each not in known]  # biases, LayerNorms, tokens
        self._task = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        migrate.with_parts(self, SharedLayer | TaskNorm)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, images: Tensor, task: int, origins: Tensor | None = None) -> Tensor:
        """Logits. With `origins`, each image's own task (up to `task`) chooses its head; missing classes get −∞."""
        features = self.features(images, task)
        if origins is None:
            return self.heads[task](features)
        every = [head(features) for head in self.heads[: task + 1]]
        classes = max(logits.shape[1] for logits in every)
        padded = torch.stack([F.pad(logits, (0, classes - logits.shape[1]), value=-torch.inf) for logits in every])
        return padded[origins, torch.arange(len(images), device=images.device)]

    def features(self, images: Tensor, task: int) -> Tensor:
        """What the task's head reads: (batch, features)."""
        if task != self._task:
            parts: list[SharedLayer | TaskNorm] = [*self.layers.values(), *self.norms]
            for part in parts:
                part.task = task
            self._task = task
        if self.channels_last and images.ndim == 4 and images.device.type == "cpu":
            images = images.contiguous(memory_format=torch.channels_last)
        if self.channels_last:
            return self.body(images)
        # A user's body may work in place, and may end in a `squeeze` that would take away a batch of one.
        alone = len(images) == 1 and not self.training
        return self.body(torch.cat([images, images]))[:1] if alone else self.body(images.clone())

    def shared_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.layers.values()]

    def norm_parameters(self) -> list[nn.Parameter]:
        return [parameter for norm in self.norms for parameter in (norm.weight, norm.bias)]

    @torch.no_grad()
    def layer_inputs(self, images: Tensor, task: int) -> dict[str, Tensor]:
        """Each shared layer's inputs or patches, (n, d), as at test time."""
        seen: dict[str, Tensor] = {}
        with self.undisturbed(training=False), watching_inputs(self.layers, seen.__setitem__):
            self(images, task)
        return {name: input_rows(layer, seen[name]) for name, layer in self.layers.items()}

    @torch.no_grad()
    def store_statistics(self, images: Tensor, task: int) -> None:
        """Fix this task's BatchNorm statistics at those of `images`, with dropout off. Leaves the network in eval."""
        self.eval()
        if not self.norms:
            return
        try:
            for norm in self.norms:
                norm.measuring = True
            self(images, task)
        finally:
            for norm in self.norms:
                norm.measuring = False

    @contextmanager
    def undisturbed(self, training: bool) -> Iterator[None]:
        """Measure in this mode. Afterwards the mode, the statistics and the random stream are as they were."""
        was_training = self.training
        statistics = [copy.deepcopy((norm.mean, norm.variance, norm.measured)) for norm in self.norms]
        try:
            with own_random_stream(self.device):
                self.train(training)
                yield
        finally:
            self.train(was_training)
            for norm, saved in zip(self.norms, statistics, strict=True):
                norm.mean, norm.variance, norm.measured = saved
