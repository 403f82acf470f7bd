"""Notebook 10: the papers' figures, and how to judge an effect."""

import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from cltoolkit import figures, plots
from cltoolkit.course import Explorer, Lesson, Mistake, choice, exercise, expect, slider
from cltoolkit.course.controls import TRAIN_ON_BUNDLED, Row, data_frame, row
from cltoolkit.course.explorer import Progress
from cltoolkit.experiments import Job, run
from cltoolkit.experiments.comparing import FAILS, HOLDS, UNCLEAR
from cltoolkit.figures.retraining import missing_jobs
from cltoolkit.results import Result

_VIEWS = {"side by side": "both", "recorded": "recorded", "yours": "yours"}
_UNCLEAR = "cannot be told"
_PRAISE = "“Cannot be told” is a result too. It says that more seeds, or a larger scale, are needed."
_SHRUNK = 5 / 6  # the scale of two figures that stand side by side
_LETTERS_ACROSS = 60  # one of them, beside its legend


class Retrained(NamedTuple):
    name: str
    runs: list[tuple[Job, Result]]
    figure: plots.Picture  # at its own size, for `savefig`


class FigurePicker(Explorer):
    """Any figure of the two papers, from the records. The button makes it again from nothing, at `quick` scale.

    Each press for the same figure takes the next seed. The newest is shown, and `trained` keeps them all.
    """

    size = (10.0, 4.6)
    train_label = TRAIN_ON_BUNDLED
    train_controls = ("name",)
    train_view = MappingProxyType({"view": "both"})

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        pictures = [each for each in figures.EXHIBITS.values() if each.is_figure]
        pictures = lesson.size(pictures, [figures.EXHIBITS[name] for name in ("api_fig03", "api_fig10")])
        # Drawn now, so that the controls answer at once.
        self._pictures = {(each.name, "recorded"): self._fitted(_made(each.name)) for each in pictures}
        blank = plots.Picture(self.size)
        blank.text(0.5, 0.5, "You have not retrained this figure yet. Press the blue button.", ha="center")
        self._blank = blank.render()
        names = {f"{each.label}: {each.title}": each.name for each in pictures}
        super().__init__(name=choice("figure", names, start="api_fig10"), view=slider("show", _VIEWS))

    def pixels(self) -> np.ndarray:
        name, view = self.values.values()
        return self._pictures.get((name, view), self._blank if view == "yours" else self._pictures[name, "recorded"])

    def train(self, progress: Progress, name: str, **_: Any) -> Retrained:
        seed = sum(earlier.name == name for earlier in self.trained)
        with TemporaryDirectory() as temporary:
            own = figures.Source("quick", (seed,), Path(temporary), self.lesson.size(None, 1))
            runs = self._make_runs(name, own, progress)
            first = 1 + len(self.rows())
            numbers = f"runs {first} to {first + len(runs) - 1}" if len(runs) > 1 else f"run {first}"
            yours = partial(_made, name, own, f"Yours ({numbers}, seed {seed})")
            pair = [self._fitted(each, halved=True) for each in (_made(name, None, "Recorded"), yours())]
            alone, retrained = self._fitted(yours()), Retrained(name, runs, yours())
        self._pictures |= {(name, "yours"): alone, (name, "both"): np.concatenate(pair, axis=1)}
        return retrained

    def table(self) -> Any:
        return data_frame(self.rows(), ("figure", "settings"))

    def _make_runs(self, name: str, source: figures.Source, progress: Progress) -> list[tuple[Job, Result]]:
        wanted = missing_jobs([figures.EXHIBITS[name]], source)
        jobs = [(folder, job) for folder, each in wanted.items() for job in each]
        runs: list[tuple[Job, Result]] = []

        def advance(done: int, total: int) -> object:
            return progress(round(100 * (len(runs) + done / total)), 100 * len(jobs))

        for folder, job in jobs:
            arguments: dict[str, Any] = {"device": self.lesson.device, "progress": advance, **job.settings}
            result = run(job.method, job.benchmark, job.scale, job.seed, **arguments)
            result.save(folder / f"{job.name}.json")
            runs.append((job, result))
        return runs

    def rows(self) -> list[Row]:
        return [
            row(result, {"figure": each.name, "settings": _own_settings(job)})
            for each in self.trained
            for job, result in each.runs
        ]

    @plots.drawing()
    def _fitted(self, picture: plots.Picture, halved: bool = False) -> np.ndarray:
        """Laid out afresh to fill the explorer, or half of it."""
        width, height = self.size
        if halved:
            picture.set_dpi(picture.dpi * _SHRUNK)
            width, height = width / 2 / _SHRUNK, height / _SHRUNK
            for axes in picture.axes:
                letters = round(_LETTERS_ACROSS / axes.get_gridspec().ncols)  # type: ignore[union-attr]
                for text in (axes.title, axes.xaxis.label):
                    text.set_text("\n".join(textwrap.fill(line, letters) for line in text.get_text().splitlines()))
        picture.set_size_inches(width, height)
        return picture.render()


def _made(name: str, source: figures.Source | None = None, whose: str = "") -> plots.Picture:
    picture = figures.make(name, source)
    assert isinstance(picture, plots.Picture)
    if whose:
        with plots.drawing():
            picture.suptitle(f"{whose}: {figures.EXHIBITS[name].label}", x=0.005, ha="left", weight="bold", fontsize=11)
    return picture


def _own_settings(job: Job) -> str:
    """Those that set the run apart from its method's preset."""
    chosen = {name: value for name, value in job.settings.items() if value is not None}
    return ", ".join(f"{name}={value}" for name, value in chosen.items() if name not in ("tasks", "measure"))


def _scores(count: int, size: float) -> Tensor:
    return 70 + size * torch.randn(count, dtype=torch.float64, device="cpu")


def _two_numbers(got: Any) -> list[float]:
    try:
        gap, error = map(float, got)
    except (TypeError, ValueError):
        raise Mistake("Return two numbers: the gap, and its standard error.") from None
    return [gap, error]


@exercise
def check_paired_gap(answer: Callable[[Tensor, Tensor], tuple[float, float]]) -> str:
    for count, lead, size in ((3, 1.0, 1.0), (8, -2.0, 4.0), (2, 0.3, 0.1), (5, 0.0, 1.0)):
        second = _scores(count, size)
        first = second + lead + _scores(count, size / 3) - 70
        gaps = first - second
        gap, error, apart = gaps.mean(), gaps.std() / count**0.5, ((first.var() + second.var()) / count).sqrt()
        mistakes = {
            "That treats the runs as independent. Subtract seed by seed first, and their shared luck cancels.": (
                gap,
                apart,
            ),
            "That is the spread of single differences. A mean of n is steadier, by √n.": (gap, gaps.std()),
            "Divide the standard deviation by √n, and not by n.": (gap, gaps.std() / count),
            "Your s divides by n, as NumPy's does unasked. It needs n − 1.": (gap, gaps.std(correction=0) / count**0.5),
            "That is the variance of the mean. Take its root.": (gap, error**2),
            "The gap is first minus second, with its sign.": (-gap, error),
        }
        expect(_two_numbers(answer(first, second)), (gap, error), mistakes, f"{count} seeds")
    return "To halve that error you need four times the seeds."


@exercise
def check_paired_verdict(answer: Callable[[float, float, int], str]) -> str:
    for seeds in (3, 2, 5, 8, 30):
        reach = float(stdtrit(seeds - 1, 0.975))
        _try_verdicts(answer, seeds, reach)
    return _PRAISE


def _try_verdicts(answer: Callable[[float, float, int], str], seeds: int, reach: float) -> None:
    hint = f"With {seeds} seeds the 95 % interval has {seeds - 1} degrees of freedom, and reaches {reach:.2f}"
    for error in (1.0, 0.02, 7.0):
        for place, wanted, reason in (
            (1.5, HOLDS, "is above zero"),
            (-1.5, FAILS, "is below zero"),
            (-0.25, UNCLEAR, "holds zero, and gains too"),
            (0.99, UNCLEAR, "holds zero"),
            (-0.99, UNCLEAR, "holds zero"),
            (1.01, HOLDS, "is above zero"),
            (-1.01, FAILS, "is below zero"),
            (0.0, UNCLEAR, "holds zero"),
        ):
            got = answer(gap := place * reach * error, error, seeds)
            if not isinstance(got, str) or got not in (HOLDS, FAILS, UNCLEAR, _UNCLEAR):
                raise Mistake(f"Return exactly {HOLDS!r}, {FAILS!r} or {_UNCLEAR!r}, and not {got!r}.")
            if got.replace(UNCLEAR, _UNCLEAR) != wanted.replace(UNCLEAR, _UNCLEAR):
                raise Mistake(
                    f"For a gap of {gap:.3g} with a standard error of {error:g}, you said {got!r}. "
                    f"{hint} standard errors each way, so it {reason}."
                )
