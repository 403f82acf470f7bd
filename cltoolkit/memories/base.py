"""What every memory offers: learn from a task's inputs, and project a gradient."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from cltoolkit.checks import check_count, check_epsilon
from cltoolkit.files import FileFormatError, check_header, header
from cltoolkit.memories.summary import InputSummary, check_dim

FORMAT_VERSION = 1


class Projector(NamedTuple):
    """A projection, held as a thin basis B and never as a dim × dim matrix."""

    basis: Tensor  # (dim, k)
    keeps: bool = False  # whether B spans the free directions, not the protected ones
    strength: Tensor | None = None  # (k,): how much of each protected direction to remove, if not all

    def __call__(self, rows: Tensor) -> Tensor:
        coordinates = rows @ self.basis
        if self.keeps:
            return coordinates @ self.basis.T  # API Eq. 4
        if self.strength is not None:
            coordinates = coordinates * self.strength  # SD Eq. 8 and 20
        return torch.addmm(rows, coordinates, self.basis.T, alpha=-1)  # API Eq. 3

    def like(self, rows: Tensor) -> "Projector":
        # Narrow first and move second, since Apple's GPUs have no float64.
        strength = None if self.strength is None else self.strength.to(rows.dtype).to(rows.device)
        return Projector(self.basis.to(rows.dtype).to(rows.device), self.keeps, strength)


class Memory(ABC):
    """The protected input directions of one layer.

    Bases are kept on the CPU in float64. `project` works with a copy in the gradient's own dtype and device.
    """

    _SAVED: ClassVar[tuple[str, ...]]  # the attributes that make up the state

    def __init__(self, dim: int) -> None:
        check_dim(dim)
        self.dim = int(dim)
        self._working: Projector | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dim={self.dim}, rank={self.rank}, stored={self.stored})"

    def update(self, inputs: Tensor | InputSummary, epsilon: float = 0.97) -> None:
        """Protect a finished task, given its inputs to this layer: (samples, dim). An error changes nothing."""
        check_epsilon(epsilon)
        summary = inputs if isinstance(inputs, InputSummary) else InputSummary(self.dim).add(inputs)
        if summary.dim != self.dim:
            raise ValueError(f"These inputs have {summary.dim} dimensions, but the memory has {self.dim}.")
        if summary.count == 0:
            raise ValueError("There are no inputs to remember: pass at least one sample.")
        if not math.isfinite(summary.energy):
            raise ValueError("The inputs are so large that their energy overflows. Scale them down.")
        self._update(summary, epsilon)
        self._working = None

    def project(self, gradient: Tensor) -> Tensor:
        """The part of a gradient of shape (outputs, dim) that may be applied."""
        if not isinstance(gradient, Tensor) or not gradient.is_floating_point():
            raise ValueError("gradient must be a floating-point tensor of shape (outputs, dim).")
        if gradient.ndim != 2 or gradient.shape[1] != self.dim:
            raise ValueError(
                f"gradient must have shape (outputs, {self.dim}), but the shape is {tuple(gradient.shape)}. "
                "For a convolution, pass gradient.flatten(1)."
            )
        working = self._working
        if working is None or (working.basis.dtype, working.basis.device) != (gradient.dtype, gradient.device):
            working = self._working = self._projector().like(gradient)
        return working(gradient)

    def grow(self, extra: int) -> None:
        """Append `extra` input coordinates, all of them free (API Eq. 9)."""
        check_count("extra", extra, 0)
        check_dim(self.dim + extra)
        if extra:
            self._grow(extra)
            self.dim += extra
            self._working = None

    @property
    @abstractmethod
    def basis(self) -> Tensor:
        """The protected directions: (dim, rank)."""

    @property
    def rank(self) -> int:
        """How many dimensions are protected."""
        return self.basis.shape[1]

    @property
    def stored(self) -> int:
        """How many basis vectors are held."""
        return self.rank

    @property
    def scalars(self) -> int:
        """How many numbers are held, the unit of the API paper's memory figures."""
        return self.dim * self.stored

    def sizes(self) -> dict[str, int]:
        """What a run records about this memory after each task."""
        return {"dims": self.dim, "ranks": self.rank, "stored": self.stored, "scalars": self.scalars}

    def state_dict(self) -> dict[str, Any]:
        saved = {name: getattr(self, name) for name in ("dim", *self._SAVED)}
        return {**header("memory", FORMAT_VERSION), "kind": type(self).__name__, **saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, with its `dim`, since the layer may have grown. An error changes nothing."""
        check_header(state, "memory", FORMAT_VERSION, "This state")
        if state.get("kind") != type(self).__name__:
            raise FileFormatError(f"This state comes from a {state.get('kind')}; load it into one of those.")
        values = {name: state.get(name) for name in ("dim", *self._SAVED)}
        for name, value in values.items():
            if not isinstance(value, type(getattr(self, name))):
                raise FileFormatError(f"This memory state is damaged: {name!r} is missing or of the wrong type.")
            if isinstance(value, Tensor):
                if value.ndim != 2 or len(value) != self._rows(name, values) or not value.isfinite().all():
                    raise FileFormatError(f"This memory state is damaged: {name!r} is not a finite matrix that fits.")
                values[name] = value.cpu().double()
        vars(self).update(values, _working=None)

    def _rows(self, name: str, state: dict[str, Any]) -> int:
        """How many rows the saved matrix of this name must have."""
        return state["dim"]

    def _empty(self) -> Tensor:
        return torch.zeros(self.dim, 0, dtype=torch.float64, device="cpu")

    @abstractmethod
    def _update(self, inputs: InputSummary, epsilon: float) -> None:
        """Compute first and assign last, without writing into a tensor that is held."""

    @abstractmethod
    def _projector(self) -> Projector: ...

    @abstractmethod
    def _grow(self, extra: int) -> None: ...
