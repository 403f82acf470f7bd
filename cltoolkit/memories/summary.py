"""All that a memory needs to know about a layer's inputs, held in bounded space."""

import torch
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import check_count

MAX_DIM = 16384  # at this width one float64 Gram matrix takes 2 GB
_CHUNK_ROWS = 2048


def check_dim(dim: int) -> None:
    check_count("dim, the length of one input to the layer,", dim, 1, MAX_DIM)


class InputSummary:
    """The matrix R of the papers (one input a row here), on its smaller side.

    It keeps the samples while there are fewer than `dim`, and from then on only their dim × dim Gram matrix.
    """

    def __init__(self, dim: int) -> None:
        check_dim(dim)
        self.dim = dim
        self.count = 0
        self._samples = torch.zeros(0, dim, dtype=torch.float64, device="cpu")
        self._gram: Tensor | None = None

    def add(self, inputs: Tensor) -> "InputSummary":
        """Take in more inputs, of shape (samples, dim)."""
        if not isinstance(inputs, Tensor):
            raise ValueError(f"inputs must be a tensor, not {type(inputs).__name__}. Convert it with torch.as_tensor.")
        if inputs.ndim != 2 or inputs.shape[1] != self.dim:
            raise ValueError(
                f"inputs must have shape (samples, {self.dim}), one input a row, but it is {tuple(inputs.shape)}."
            )
        if not inputs.isfinite().all():
            raise ValueError("The inputs hold NaN or infinity. Check the data, or lower the learning rate.")
        self.count += len(inputs)
        if self.count < self.dim:
            self._samples = torch.cat([self._samples, subspace.widen(inputs)])
            return self
        self._gram, self._samples = self.gram(), self._samples.new_zeros(0, self.dim)
        for chunk in inputs.split(_CHUNK_ROWS):
            rows = subspace.widen(chunk)
            self._gram.addmm_(rows.T, rows)
        return self

    @property
    def energy(self) -> float:
        """‖R‖², the sum of the inputs' squared lengths."""
        return float(self._samples.square().sum() if self._gram is None else self._gram.trace())

    def gram(self, within: Tensor | None = None) -> Tensor:
        """RᵀR, or the same in the coordinates of the basis `within`."""
        if self._gram is not None:
            return self._gram if within is None else within.T @ self._gram @ within
        rows = self._samples if within is None else self._samples @ within
        return rows.T @ rows

    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The inputs' principal energies (squared singular values) in falling order, and their directions."""
        return self.outside(self._samples.new_zeros(self.dim, 0))

    def outside(self, basis: Tensor) -> tuple[Tensor, Tensor]:
        """The spectrum of what is left of the inputs once their part in `basis` is taken away (API Eq. 5)."""
        if self._gram is None:
            directions, values, _ = subspace.svd(self._samples.T - basis @ (self._samples @ basis).T)
            energies = values.square()
        else:
            half = self._gram - basis @ (basis.T @ self._gram)
            energies, directions = subspace.eigen(half - (half @ basis) @ basis.T)
        room = self.dim - basis.shape[1]
        return energies[:room], directions[:, :room]

    def inside(self, basis: Tensor) -> tuple[Tensor, Tensor]:
        """The spectrum of the inputs' part in `basis` (API Eq. 7)."""
        if self._gram is None:
            coordinates, values, _ = subspace.svd((self._samples @ basis).T)
            return values.square(), basis @ coordinates
        energies, coordinates = subspace.eigen(self.gram(basis))
        return energies, basis @ coordinates
