"""The base of every exercise check. A check tries the student's function, and never stops the notebook."""

import copy
import html
import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from cltoolkit.devices import own_random_stream
from cltoolkit.plots.scheme import ADDED, MUTED, WARNING

_LOOKS = {"right": ("✓ Right.", ADDED), "wrong": ("✗ Not yet.", WARNING), "unsolved": ("○ Your turn.", MUTED)}


class Mistake(Exception):
    """A check raises this to tell the student what is probably wrong."""


@dataclass(frozen=True, repr=False)
class Verdict:
    state: Literal["right", "wrong", "unsolved"]
    message: str

    def __bool__(self) -> bool:
        return self.state == "right"

    def __repr__(self) -> str:
        return f"{_LOOKS[self.state][0]} {self.message}"

    def _repr_html_(self) -> str:
        word, colour = _LOOKS[self.state]
        style = f"border-left: 4px solid {colour}; padding: 4px 10px"
        text = re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(self.message))
        return f'<div class="tex2jax_ignore" style="{style}"><b>{word}</b> {text}</div>'


def exercise(check: Callable[..., str | None]) -> Callable[..., Verdict]:
    """Turn a function that raises `Mistake`, or returns a line of praise, into a check. Its random draws are seeded."""

    @wraps(check)
    def checked(answer: Any, *more: Any, **options: Any) -> Verdict:
        if not callable(answer):
            return Verdict("wrong", "Pass the function itself, without brackets, so that the check can call it.")
        try:
            with own_random_stream(torch.device("cpu"), 0), _other_streams_seeded():
                return Verdict("right", check(answer, *more, **options) or "")
        except NotImplementedError:
            return Verdict("unsolved", "Fill in the function and run this cell again. The rest runs without it.")
        except Mistake as mistake:
            return Verdict("wrong", str(mistake))
        except Exception as error:
            return Verdict("wrong", f"Trying your function raised {type(error).__name__}: {error}")

    return checked


@contextmanager
def _other_streams_seeded() -> Iterator[None]:
    """An answer may draw from `random` or from NumPy as well as from torch."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        random.seed(0)
        np.random.seed(0)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def attempt(answer: Callable[..., Any], case: str, *arguments: Any) -> Any:
    """What `answer` returns for copies of `arguments`, which it must leave as they are. An error names the `case`."""
    given = copy.deepcopy(arguments)
    try:
        got = answer(*given)
    except (NotImplementedError, Mistake):
        raise
    except Exception as error:
        raise Mistake(f"For {case}, your function raised {type(error).__name__}: {error}") from error
    try:
        for before, after in zip(arguments, given, strict=True):
            if isinstance(before, Tensor | np.ndarray | list):
                torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)
    except AssertionError:
        raise Mistake(
            "Your function changed an argument, which its caller still needs. "
            "Write `a = a - b`, and not `a -= b` or `a[i] = b`, or work on a copy."
        ) from None
    return got


def expect(
    got: Any, wanted: Any, mistakes: Mapping[str, Any] | None = None, case: str = "", tolerance: float = 1e-5
) -> None:
    """Raise `Mistake` unless `got` equals `wanted`.

    `mistakes` maps an explanation to the value which that slip would give. `case` describes the input, as in "an
    empty basis".
    """
    got, wanted = _numbers(got), _numbers(wanted)
    if _close(got, wanted, tolerance):
        return
    for explanation, value in (mistakes or {}).items():
        if _close(got, _numbers(value), tolerance):
            raise Mistake(explanation)
    opening = f"For {case}, your" if case else "Your"
    if got.shape != wanted.shape:
        raise Mistake(f"{opening} result has shape {tuple(got.shape)}, but it should have {tuple(wanted.shape)}.")
    if got.numel() == 1:
        raise Mistake(f"{opening} result is {got.item():.4g}, but it should be {wanted.item():.4g}.")
    raise Mistake(f"{opening} result has the right shape, but is off by up to {(got - wanted).abs().max():.2g}.")


def expect_same_space(got: Any, wanted: Tensor, mistakes: Mapping[str, Tensor] | None = None, case: str = "") -> None:
    """The same for bases. It compares their projectors, since a basis is free to turn within its space."""
    got, wanted = _numbers(got), _numbers(wanted)
    opening = f"For {case}, your" if case else "Your"
    if got.ndim != 2 or len(got) != len(wanted):
        raise Mistake(f"{opening} result has shape {tuple(got.shape)}. A basis has columns of length {len(wanted)}.")

    def spans(basis: Tensor) -> bool:
        return got.shape == basis.shape and _close(got @ got.T, basis @ basis.T, 1e-4)

    if spans(wanted):
        return
    for explanation, basis in (mistakes or {}).items():
        if spans(_numbers(basis)):
            raise Mistake(explanation)
    if got.shape != wanted.shape:
        raise Mistake(f"{opening} basis has {got.shape[1]} columns, but it should have {wanted.shape[1]}.")
    if not _close(got.T @ got, torch.eye(got.shape[1], dtype=got.dtype, device="cpu"), 1e-4):
        raise Mistake(f"{opening} columns are not orthonormal. The U of an SVD has columns that are.")
    raise Mistake(f"{opening} basis has the right size, but spans another space.")


def random_basis(dim: int, rank: int) -> Tensor:
    """(dim, rank) with orthonormal columns, in float64."""
    return torch.linalg.qr(torch.randn(dim, rank, dtype=torch.float64, device="cpu")).Q


def _numbers(value: Any) -> Tensor:
    if value is None:
        raise Mistake("Your function returned None. Is a `return` missing?")
    try:
        value = value.copy() if isinstance(value, np.ndarray) else value  # torch takes no reversed view
        return torch.as_tensor(value, dtype=torch.float64, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError):
        raise Mistake(f"Your function returned a {type(value).__name__}, not a number or a tensor.") from None


def _close(first: Tensor, second: Tensor, tolerance: float) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, tolerance, tolerance, equal_nan=True)
