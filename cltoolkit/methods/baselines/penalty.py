"""What EWC, MAS and AFEC share: a spring on each shared weight, as stiff as the weight is important."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from cltoolkit.checks import NonNegative, Several
from cltoolkit.diagnostics.gradients import by_image, traced_pass
from cltoolkit.methods.baselines.clipping import Clipped
from cltoolkit.models import Network, input_rows
from cltoolkit.trainers import TrainingTask

_IMAGES_PER_PASS = 64

Scores = Callable[[Tensor, Tensor], Iterable[Tensor]]  # (logits, labels) -> one or more scores, each (images,)


@dataclass
class Penalty(Clipped):
    strength: NonNegative = 1.0  # λ
    importance_samples: Several = 1000  # images behind each task's importances

    def setup(self) -> None:
        self.importance = [torch.zeros_like(weight) for weight in self.network.shared_weights()]
        self.anchor: list[Tensor] = []  # θ*: the weights as the last task left them

    def stretch(self, importance: list[Tensor], anchor: list[Tensor]) -> Tensor | float:
        """Σ_i importance_i (θ_i − anchor_i)², or 0 without an anchor."""
        springs = zip(self.network.shared_weights(), importance, anchor, strict=False)
        return sum((stiffness * (weight - old).square()).sum() for weight, stiffness, old in springs)

    def after_task(self, task: TrainingTask) -> None:
        self.anchor = [weight.detach().clone() for weight in self.network.shared_weights()]

    def stored_scalars(self) -> int:
        return 2 * sum(old.numel() for old in self.anchor)


def mean_gradient_size(
    network: Network, images: Tensor, labels: Tensor, task: int, scores: Scores, size: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """For each shared weight, the mean over images of Σ size(∂ score / ∂ weight). `size` is `square` or `abs`.

    The size is taken image by image. In a batch's mean gradient the signs would cancel first.
    """
    totals = [torch.zeros_like(weight) for weight in network.shared_weights()]
    passes = -(-len(images) // _IMAGES_PER_PASS)
    for batch, batch_labels in zip(images.tensor_split(passes), labels.tensor_split(passes), strict=True):
        logits, inputs, outputs = traced_pass(network, batch, task)
        deltas = [
            torch.autograd.grad(score.sum(), outputs, retain_graph=True) for score in scores(logits, batch_labels)
        ]
        for position, (layer, total) in enumerate(zip(network.layers.values(), totals, strict=True)):
            rows = input_rows(layer, inputs[position])  # (images · positions, d)
            for delta in (by_image(layer, each[position], len(batch)) for each in deltas):
                if delta.ndim == 2:  # one image's gradient is δxᵀ, and size(δxᵀ) = size(δ) size(x)ᵀ
                    total += size(delta).T @ size(rows)
                else:
                    total += size(delta @ rows.unflatten(0, (len(batch), -1))).sum(0).view_as(total)
    return [total / len(images) for total in totals]
