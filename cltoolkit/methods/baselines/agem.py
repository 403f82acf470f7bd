"""Averaged GEM (Chaudhry et al., 2019): one constraint, from a random batch of all the stored images."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from cltoolkit.checks import Several
from cltoolkit.methods.baselines.episodic import Episodic, flat_gradient


@dataclass
class AGEM(Episodic):
    clip: float = 0.0
    reference_batch: Several = 256

    def corrected(self, gradient: Tensor, parameters: list[Tensor]) -> Tensor:
        images, labels, origins = self.buffer.draw(self.reference_batch)
        loss = F.cross_entropy(self.network(images, len(self.kept), origins), labels)
        return without_conflict(gradient, flat_gradient(loss, parameters))


def without_conflict(gradient: Tensor, reference: Tensor) -> Tensor:
    """g − (gᵀr / rᵀr) r if gᵀr < 0, and otherwise g."""
    return gradient - (gradient @ reference).clamp_max(0) / (reference @ reference).clamp_min(1e-30) * reference
