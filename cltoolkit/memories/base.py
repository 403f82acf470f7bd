"""What every memory offers: learn from a task's inputs, and project a gradient."""

import copy
import math
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from cltoolkit import migrate, subspace
from cltoolkit.checks import check_count, check_epsilon
from cltoolkit.memories.summary import InputSummary, check_dim
from cltoolkit.storage import FileFormatError, check_header, header, pack, unpack

FORMAT_VERSION = 2  # of a saved state (docs/reference.md)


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


class Memory:
    """The protected input directions of one layer. For one of your own, subclass this or `GPM`, and write `absorb`.

    Keep tensors on the CPU in float64: `project` works with a copy in the gradient's own dtype and device.
    `state_dict` saves the attributes that you add.
    """

    _SAVED: ClassVar[tuple[str, ...]] = ()  # the keys of the library's own memories in a saved state
    _UNSAVED: ClassVar[tuple[str, ...]] = ("_working",)  # and what they leave out: a cache, and their arguments

    def __init__(self, dim: int) -> None:
        check_dim(dim)
        self.dim = int(dim)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["_working"] = None  # any change outdates the projector that `project` works with
        super().__setattr__(name, value)

    @cached_property
    def basis(self) -> Tensor:
        """The protected directions: (dim, rank). Assign to it, or make it a property."""
        return self._empty()

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        """`update`, once its arguments are checked. Compute first and assign last, so that an error changes nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define absorb(inputs, epsilon).")

    def projector(self) -> Projector:
        """What `project` applies."""
        return Projector(self.basis)

    def pad(self, extra: int) -> None:
        """`grow`, once its argument is checked, and before `dim` rises."""
        self.basis = subspace.embed(self.basis, extra)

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
        self.absorb(summary, epsilon)
        self._working: Projector | None = None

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
            working = self._working = self.projector().like(gradient)
        return working(gradient)

    def grow(self, extra: int) -> None:
        """Append `extra` input coordinates, all of them free (API Eq. 9)."""
        check_count("extra", extra, 0)
        check_dim(self.dim + extra)
        if extra:
            self.pad(extra)
            self.dim += extra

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
        return _encoded(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over a saved state, with its `dim`, since the layer may have grown. An error changes nothing."""
        vars(self).update(_decoded(self, state), _working=None)

    def _empty(self) -> Tensor:
        return torch.zeros(self.dim, 0, dtype=torch.float64, device="cpu")


def _encoded(memory: Memory) -> dict[str, Any]:
    saved = {name: getattr(memory, name) for name in ("dim", *memory._SAVED)}
    own = {}
    for name, value in vars(memory).items():
        is_argument = (callable(value) or is_dataclass(value)) and not hasattr(value, "state_dict")
        if name not in saved and not is_argument and name not in memory._UNSAVED:
            try:
                own[name] = copy.deepcopy(pack(value, f"{type(memory).__name__}.{name}"))
            except TypeError:
                if not name.startswith("_"):
                    raise
    return {**header("memory", FORMAT_VERSION), "kind": type(memory).__name__, **saved} | ({"own": own} if own else {})


def _decoded(memory: Memory, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that this state gives the memory."""
    check_header(state, "memory", FORMAT_VERSION, "This state")
    if state.get("kind") != type(memory).__name__:
        raise FileFormatError(f"This state comes from a {state.get('kind')}; load it into one of those.")
    state = migrate.memory(state)
    values = {name: state.get(name) for name in ("dim", *memory._SAVED)}
    for name, value in values.items():
        present = getattr(memory, name)
        if not isinstance(value, type(present)):
            raise FileFormatError(f"This memory state is damaged: {name!r} is missing or of the wrong type.")
        if isinstance(value, Tensor):
            fits = present.ndim != 2 or (value.ndim == 2 and len(value) == values["dim"])
            if not fits or not value.isfinite().all():
                raise FileFormatError(f"This memory state is damaged: {name!r} is not a finite matrix that fits.")
            values[name] = value.cpu().double()
    if not isinstance(own := state.get("own", {}), dict):
        raise FileFormatError("This memory state is damaged: 'own' is not a dict.")
    return values | unpack(copy.deepcopy(own), vars(memory), torch.device("cpu"))
