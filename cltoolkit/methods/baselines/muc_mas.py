"""MUC-MAS (Liu et al., 2020): MAS, where a weight matters more if several different classifiers agree that it does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.checks import Count, Several
from cltoolkit.methods.baselines.mas import MAS
from cltoolkit.methods.baselines.penalty import mean_gradient_size
from cltoolkit.trainers import TrainingTask
from cltoolkit.trainers.method import make_optimizer


def scrambled(images: Tensor) -> Tensor:
    """Inputs that belong to no class. The authors take them from another data set, which a method here cannot see."""
    order = torch.randperm(images[0].numel(), device="cpu").to(images.device)
    return images.flatten(1)[:, order].view(images.shape)


def side_loss(heads: Sequence[nn.Module], features: Tensor, labels: Tensor, unrelated: Tensor) -> Tensor:
    """Σ_k CE_k − Σ_{j<k} mean |p_j − p_k|: be right on the task's features, and disagree on unrelated ones."""
    errors = torch.stack([F.cross_entropy(head(features), labels) for head in heads]).sum()
    beliefs = [head(unrelated).softmax(1) for head in heads]  # each (batch, classes)
    return errors - sum((first - second).abs().mean() for first, second in combinations(beliefs, 2))


def with_agreement(main: Tensor, sides: Tensor) -> Tensor:
    """ω₀ + exp(1 − s) · mean ω_k, where s is how far the ω_k lie from ω₀, in units of ω₀. `sides` is (K, *ω₀.shape)."""
    spread = (sides - main).square().mean(0).sqrt() / (main + torch.finfo(main.dtype).tiny)  # a dead unit has 0 / 0
    return main + (1 - spread).exp() * sides.mean(0)


@dataclass
class MUCMAS(MAS):
    side_heads: Several = 3  # K
    side_epochs: Count = 80

    def task_importance(self, task: TrainingTask) -> list[Tensor]:
        images, labels = task.sample(self.importance_samples)
        heads = [self.network.heads[task.index], *self.fit_side_heads(task)]
        found = [self.importance_under(head, images, labels, task.index) for head in heads]
        return [with_agreement(main, torch.stack(sides)) for main, *sides in zip(*found, strict=True)]

    def fit_side_heads(self, task: TrainingTask) -> list[nn.Module]:
        """The body stands still, so its features are computed once."""
        network, main = self.network, self.network.heads[task.index]
        with torch.no_grad():
            batches = [
                (network.features(images, task.index), labels, network.features(scrambled(images), task.index))
                for images, labels in task.batches()
            ]
        # Each starts afresh, since equal heads would stay equal. Drawn on the CPU, so that all devices get the same.
        classes, width = main.get_parameter("weight").shape
        heads = nn.ModuleList(
            nn.Linear(width, classes, bias=main.bias is not None, device="cpu") for _ in range(self.side_heads)
        ).to(network.device, main.get_parameter("weight").dtype)
        optimizer = make_optimizer(list(heads.parameters()), self.settings)
        for batch in batches * self.side_epochs:
            optimizer.zero_grad()
            side_loss(list(heads), *batch).backward()
            self.shorten(list(heads.parameters()))
            optimizer.step()
        return list(heads)

    def importance_under(self, head: nn.Module, images: Tensor, labels: Tensor, task: int) -> list[Tensor]:
        """ω: the mean over images of |∇ mean_c z_c²|, where z is this head's logits."""
        heads = self.network.heads
        main, heads[task] = heads[task], head
        try:
            return mean_gradient_size(
                self.network, images, labels, task, lambda logits, _: [logits.square().mean(1)], torch.abs
            )
        finally:
            heads[task] = main
