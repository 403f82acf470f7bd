"""What the notebooks are built from. Each lesson's explorers and checks are in `lessons`."""

from cltoolkit.course.controls import choice, slider
from cltoolkit.course.exercise import Mistake, Verdict, attempt, exercise, expect, expect_same_space, random_basis
from cltoolkit.course.explorer import Explorer
from cltoolkit.course.lesson import Lesson, start
from cltoolkit.course.playground import Playground
from cltoolkit.course.replay import Replay

__all__ = [
    "Explorer",
    "Lesson",
    "Mistake",
    "Playground",
    "Replay",
    "Verdict",
    "attempt",
    "choice",
    "exercise",
    "expect",
    "expect_same_space",
    "random_basis",
    "slider",
    "start",
]
