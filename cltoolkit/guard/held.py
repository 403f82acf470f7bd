"""One guarded tensor: the value that the guard last allowed it, and what it lets through of a change."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from cltoolkit.guard.inventory import Item
from cltoolkit.memories import DualGPM, InputSummary, Memory
from cltoolkit.storage import FileFormatError

# Above this, the groups share one memory of all their patches. It protects each group's own, and a depthwise layer
# then costs one small product a step, not a thousand.
MAX_GROUPS = 32
_TOLERANCE = 1e-3  # of a tensor's length; a smaller change from outside is treated as part of the next step


@dataclass(frozen=True)
class WeightMemory:
    """The memory of one weight: one of the package's memories for each group of a convolution."""

    parts: tuple[Memory, ...]
    transposed: bool = False  # whether the weight's shape is (inputs, outputs)

    @classmethod
    def empty(cls, weight: Item, make: Callable[[int], Memory]) -> "WeightMemory":
        count = weight.groups if weight.groups <= MAX_GROUPS else 1
        return cls(tuple(make(weight.dim) for _ in range(count)), weight.transposed)

    def summaries(self) -> list[InputSummary]:
        return [InputSummary(part.dim) for part in self.parts]

    def updated(self, summaries: list[InputSummary], epsilon: float) -> "WeightMemory":
        """A new memory. This one stays as it is."""
        parts = tuple(copy.deepcopy(part) for part in self.parts)
        for part, summary in zip(parts, summaries, strict=True):
            part.update(summary, epsilon)
        return WeightMemory(parts, self.transposed)

    def project(self, change: Tensor) -> Tensor:
        """The part of a gradient or an update that may be applied, in its own shape and in at least float32."""
        rows = self._rows(change).to(torch.promote_types(change.dtype, torch.float32))
        with torch.autocast("cpu" if rows.is_meta else rows.device.type, enabled=False):
            blocks = [part.project(block) for part, block in zip(self.parts, rows.chunk(len(self.parts)), strict=True)]
        kept = torch.cat(blocks) if len(blocks) > 1 else blocks[0]
        return kept.T.contiguous() if self.transposed else kept.view(change.shape)

    @cached_property
    def is_soft(self) -> bool:
        """Whether it only damps some directions, so that projecting twice would damp them twice."""
        random = torch.Generator().manual_seed(0)  # a regular probe could be orthogonal to the damped directions
        probes = [torch.randn(8, part.dim, generator=random, dtype=torch.float64, device="cpu") for part in self.parts]
        once = [part.project(probe) for part, probe in zip(self.parts, probes, strict=True)]
        return any((part.project(kept) - kept).norm() > 1e-4 for part, kept in zip(self.parts, once, strict=True))

    def protected_norm(self, change: Tensor) -> float:
        """The length of a change's part in the protected space."""
        if type(self.parts[0]) is DualGPM:  # whose basis would have to be computed
            return float((change - self.project(change)).norm())
        blocks = self._rows(change).cpu().double().chunk(len(self.parts))  # `project` may let a share through
        return float(torch.cat([(b @ p.basis).flatten() for p, b in zip(self.parts, blocks, strict=True)]).norm())

    def _rows(self, change: Tensor) -> Tensor:
        return change.T if self.transposed else change.flatten(1)

    def total(self, size: str) -> int:
        """`dim`, `rank`, `stored` or `scalars`, summed over the groups."""
        return sum(getattr(part, size) for part in self.parts)

    def state(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self.parts]

    def load(self, states: object, name: str) -> None:
        if not isinstance(states, list) or len(states) != len(self.parts):
            raise FileFormatError(f"This guard state does not fit {name}, which has {len(self.parts)} memories.")
        for part, state in zip(self.parts, states, strict=True):
            dim = part.dim
            part.load_state_dict(state)
            if part.dim != dim:
                raise FileFormatError(f"This guard state is damaged: the memory of {name} does not fit it.")


@dataclass(eq=False)
class Held:
    memory: WeightMemory | None = None  # None for a frozen tensor
    reason: str = ""  # why it is frozen
    shape: torch.Size = field(init=False)
    _value: Tensor = field(init=False)
    _sketched: bool = field(init=False)  # whether `_value` is only a sketch
    _last_step: tuple[Tensor, Tensor] | None = field(init=False)  # the value before it, and the length proposed
    _stamp: tuple[int, int] = field(init=False)

    def accept(self, tensor: Tensor) -> "Held":
        """Hold the tensor from where it is now. Of a matrix that nobody trains, a sketch will do in place of a copy."""
        idle = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
        self._sketched = idle and not self.memory and tensor.ndim > 1
        self._value = _sketch(tensor) if self._sketched else tensor.detach().clone()
        self.shape, self._last_step = tensor.shape, None
        self.stamp(tensor)
        return self

    def expect_step(self, tensor: Tensor) -> None:
        """Have a copy to put back."""
        if self._sketched:
            self._value, self._sketched = tensor.detach().clone(), False

    def holds(self, tensor: Tensor) -> bool:
        """Whether this is the very tensor that was held, whatever its name is now."""
        return self._stamp[0] == id(tensor) and self.shape == tensor.shape and not self.strayed(tensor)

    def stamp(self, tensor: Tensor) -> None:
        self._stamp = _stamp(tensor)

    def touched(self, tensor: Tensor) -> bool:
        """Whether the tensor was written to or replaced since `stamp`. This does not wait for a GPU."""
        return self._stamp != _stamp(tensor)

    def restrict_gradient(self, gradient: Tensor) -> None:
        if not self.memory:
            gradient.zero_()
        elif not self.memory.is_soft:
            gradient.copy_(self.memory.project(gradient))

    def restrict_step(self, tensor: Tensor) -> None:
        """W ← W_before + project(W − W_before), whatever the optimiser did. A frozen tensor is put back."""
        self.expect_step(tensor)  # in case `remember` was called within the step
        if self.memory:
            # The sum is kept in at least float32, so that a half-precision weight's rounding does not pile up.
            before = self._value.to(tensor.device, torch.promote_types(tensor.dtype, torch.float32))
            proposed = tensor.to(before.dtype) - before.to(tensor.dtype)
            self._value, self._last_step = before + self.memory.project(proposed), (before, proposed.norm())
        else:
            self._value = self._value.to(tensor)
        overwrite(tensor, self._value)
        self.stamp(tensor)

    def leak(self, tensor: Tensor) -> float | None:
        """The share of the last update that reached the protected space. A frozen tensor's is 0, or 1 if it moved."""
        if not self.memory:
            return float(self.strayed(tensor) if self._sketched else self._forbidden(tensor, self._value) > 0)
        if self._last_step is None:
            return None
        before, proposed = self._last_step
        return self._forbidden(tensor, before) / float(proposed) if proposed else 0.0

    def strayed(self, tensor: Tensor) -> bool:
        """Whether the tensor is somewhere that no guarded step could have taken it."""
        rounding = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0
        return self._forbidden(tensor, self._value) > max(_TOLERANCE, rounding) * float(_measurable(tensor).norm())

    def _forbidden(self, tensor: Tensor, start: Tensor) -> float:
        if self._sketched:
            return float((_sketch(tensor) - start.to(tensor.device)).norm())
        change = _measurable(tensor) - _measurable(start.to(tensor))
        return self.memory.protected_norm(change) if self.memory and change.any() else float(change.norm())


def overwrite(tensor: Tensor, value: Tensor) -> None:
    """Through .data, so that a graph which saved a frozen tensor stays valid."""
    if tensor.layout == torch.strided and 0 in tensor.stride():  # made with expand, so it cannot be written to
        tensor.data = value.to(tensor, copy=True)
    else:
        tensor.data.copy_(value)


def _stamp(tensor: Tensor) -> tuple[int, int]:
    return id(tensor), 0 if tensor.is_inference() else tensor._version


def _sketch(tensor: Tensor) -> Tensor:
    """One number a row. It moves about as far as the matrix does, since the signs have no pattern."""
    rows = _measurable(tensor).flatten(1)
    signs = torch.randint(2, rows.shape[1:], generator=torch.Generator().manual_seed(0), device="cpu") * 2 - 1
    return (rows * signs.to(rows.device)).sum(1)


def _measurable(tensor: Tensor) -> Tensor:
    """Buffers may be sparse, or hold integers or infinities."""
    return tensor.detach().to_dense().to(torch.promote_types(tensor.dtype, torch.float32)).nan_to_num(0, 0, 0)
