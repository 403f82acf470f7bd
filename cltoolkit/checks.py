"""Checks on users' input, and the types that carry them. Each error names the cause and the fix."""

import difflib
import math
from collections.abc import Iterable
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Union, get_args, get_origin

_OTHER_WORDS = {"gpu": "cuda", "eps": "epsilon", "learning_rate": "lr"}  # which spelling alone would lead astray


def counted(count: int, noun: str) -> str:
    """Such as "1 task" or "3 tasks"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def check_name(kind: str, name: object, valid: Iterable[str]) -> None:
    """Refuse a name that is not one of `valid`, and suggest the nearest one that is."""
    choices = sorted(valid)
    if isinstance(name, str) and name in choices:
        return
    word, spellings = name.lower() if isinstance(name, str) else "", {choice.lower(): choice for choice in choices}
    shuffled = [spelling for spelling in spellings if sorted(spelling) == sorted(word)]  # which difflib rates low
    nearest = shuffled or difflib.get_close_matches(_OTHER_WORDS.get(word, word), spellings, n=1, cutoff=0.5)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def check_number(name: str, value: object, low: float, high: float = math.inf, *, above: bool = False) -> None:
    """Refuse anything but a finite number in [low, high], or in (low, high] with `above`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and number <= high and (number > low if above else number >= low):
            return
    if math.isinf(high):
        allowed = f"above {low:g}" if above else f"of at least {low:g}"
    else:
        allowed = f"in {'(' if above else '['}{low:g}, {high:g}]"
    raise ValueError(f"{name} must be a number {allowed}, but it is {value!r}.")


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        allowed = f"of at least {low}" if math.isinf(high) else f"from {low} to {high}"
        raise ValueError(f"{name} must be a whole number {allowed}, but it is {value!r}.")


def check_epsilon(value: object, name: str = "epsilon") -> None:
    check_number(f"{name}, the share of the inputs' energy to protect,", value, 0, 1, above=True)


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, but it is {value!r}.")


def check_annotated(name: str, value: object, kind: Any) -> None:
    """Refuse a value that its annotation rules out. Plain types other than `bool` rule out nothing."""
    form, parts = get_origin(kind), get_args(kind)
    if kind is bool:
        check_flag(name, value)
    elif form is Literal:
        check_name(name, value, parts)
    elif form is Annotated:
        parts[1](name=name, value=value)
    elif form is Union and value is not None:  # a bound, or None
        check_annotated(name, value, parts[0])
    elif form is tuple and get_origin(parts[0]) is Annotated:
        if not isinstance(value, tuple):
            raise ValueError(f"{name} must be a list of numbers in brackets, even of one, but it is {value!r}.")
        for item in value:
            check_annotated(f"each of {name}", item, parts[0])


def within(low: float, high: float = math.inf, *, above: bool = False) -> partial[None]:
    """The bounds of a number, as in `Annotated[float, within(0, 1)]`."""
    return partial(check_number, low=low, high=high, above=above)


def whole(low: int, high: float = math.inf) -> partial[None]:
    """The bounds of a whole number."""
    return partial(check_count, low=low, high=high)


NonNegative = Annotated[float, within(0)]
Positive = Annotated[float, within(0, above=True)]
Share = Annotated[float, within(0, 1)]
PositiveShare = Annotated[float, within(0, 1, above=True)]
Epsilon = Annotated[float, check_epsilon]
Count = Annotated[int, whole(1)]
Several = Annotated[int, whole(2)]
