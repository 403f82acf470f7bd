"""What OWM and RGO share: for each layer a dense matrix P = (I + Σ xxᵀ/α)⁻¹, which multiplies its gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cltoolkit.checks import Positive
from cltoolkit.memories.summary import check_dim
from cltoolkit.trainers import Method

_ROWS_PER_SOLVE = 64


@dataclass
class Preconditioned(Method):
    alpha: Positive = 1.0  # the smaller, the more firmly each x is protected

    def setup(self) -> None:
        device = self.network.device
        dtype = torch.float32 if device.type == "mps" else torch.float64  # float32 soon loses P's small eigenvalues
        dims = {name: layer.weight[0].numel() for name, layer in self.network.layers.items()}
        check_dim(max(dims.values()))
        self.inverses = {name: torch.eye(dim, dtype=dtype, device=device) for name, dim in dims.items()}

    def precondition(self, matrices: dict[str, Tensor]) -> None:
        """G ← G · matrix, in each layer."""
        for name, layer in self.network.layers.items():
            if (gradient := layer.weight.grad) is not None:
                gradient.copy_((gradient.flatten(1) @ matrices[name].to(gradient.dtype)).view_as(gradient))

    def stored_scalars(self) -> int:
        return sum(inverse.numel() for inverse in self.inverses.values())


def absorb(inverse: Tensor, rows: Tensor, alpha: float) -> None:
    """Add each row's xxᵀ/α to the matrix that `inverse` is the inverse of, in place (Woodbury's identity)."""
    for block in rows.to(inverse.dtype).split(_ROWS_PER_SOLVE):
        gains = block @ inverse  # (n, d)
        inner = gains @ block.T + alpha * torch.eye(len(block), dtype=inverse.dtype, device=inverse.device)
        factor = torch.linalg.cholesky_ex(inner.cpu() if inner.is_mps else inner).L  # MPS lacks it in PyTorch 2.6
        half = torch.linalg.solve_triangular(factor.to(inner.device), gains, upper=False)
        inverse.addmm_(half.T, half, alpha=-1)  # as a square, so that P stays symmetric
