"""FS-DGPM (Deng et al., 2021): replay at weights that are pushed uphill, and a weighted projection."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.func import functional_call

from cltoolkit.checks import Count, NonNegative, Several
from cltoolkit.methods.baselines.clipping import trained_by
from cltoolkit.methods.baselines.er import ER
from cltoolkit.methods.measurements import summarise_inputs
from cltoolkit.methods.protection import WithGPM
from cltoolkit.trainers import TrainingTask

_STEEPEST = 2.0  # the bound on each entry of an uphill gradient


@dataclass
class FSDGPM(ER):
    clip: float = 2.0
    protection: WithGPM = field(default_factory=WithGPM)
    samples: Several = 125  # stored images behind the bases
    uphill_steps: Count = 2  # K
    uphill_lr: NonNegative = 0.001  # η₁
    importance_lr: NonNegative = 0.01  # η₂
    second_order: bool = True  # differentiate through the uphill gradients too

    def setup(self) -> None:
        super().setup()
        self.bases: dict[str, Tensor] = {}  # M, by the name of the weight: (d, k)

    def before_task(self, task: TrainingTask) -> None:
        self._importance = {name: M.new_ones(M.shape[1]).requires_grad_() for name, M in self.bases.items()}  # λ

    def inside(self, name: str, gradient: Tensor) -> Tensor:
        """G · M diag(λ) Mᵀ, or G where there is no basis."""
        if (basis := self.bases.get(name)) is None:
            return gradient
        return (gradient.flatten(1) @ basis * self._importance[name] @ basis.T).view_as(gradient)

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        weights: dict[str, Tensor] = {
            name: each for name, each in self.network.named_parameters() if each.requires_grad
        }
        joined, joined_labels, origins = self.joined(images, labels, task.index)
        steps = max(1, min(self.uphill_steps, len(images) // 2))  # BatchNorm needs two images
        losses = []
        for chunk, chunk_labels in zip(images.tensor_split(steps), labels.tensor_split(steps), strict=True):
            loss = F.cross_entropy(functional_call(self.network, weights, (chunk, task.index)), chunk_labels)
            slopes = torch.autograd.grad(loss, [*weights.values()], create_graph=self.second_order, allow_unused=True)
            for name, slope in zip([*weights], slopes, strict=True):
                if slope is not None:
                    weights[name] = weights[name] + self.uphill_lr * self.inside(name, slope).clamp(
                        -_STEEPEST, _STEEPEST
                    )
            logits = functional_call(self.network, weights, (joined, task.index, origins))
            losses.append(F.cross_entropy(logits, joined_labels))
        return torch.stack(losses).mean()

    @torch.no_grad()
    def step(self, optimizer: torch.optim.Optimizer) -> None:
        self.shorten(trained_by(optimizer))
        if self._importance:
            self.shorten([*self._importance.values()])
        for name, importance in self._importance.items():
            gradient = self.network.get_parameter(name).grad
            assert gradient is not None and importance.grad is not None
            importance.copy_(torch.sigmoid(10 * (importance - self.importance_lr * importance.grad)))
            importance.grad = None
            gradient -= self.inside(name, gradient)
        optimizer.step()

    def after_task(self, task: TrainingTask) -> None:
        """Each basis is built anew, from the buffer."""
        epsilon = self.protection.threshold(task.index, len(self.network.heads))
        for name, inputs in summarise_inputs(self.network, self.buffer.draw(self.samples)[0], task.index).items():
            memory, weight = self.protection.memory(inputs.dim), self.network.layers[name].weight
            memory.update(inputs, epsilon)
            self.bases[f"body.{name}.weight"] = memory.basis.to(weight.dtype).to(weight.device)
        ranks = [basis.shape[1] for basis in self.bases.values()]
        self.record(ranks=ranks, stored=ranks)

    def stored_scalars(self) -> int:
        return super().stored_scalars() + sum(basis.numel() for basis in self.bases.values())
