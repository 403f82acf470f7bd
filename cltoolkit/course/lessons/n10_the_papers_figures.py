"""Notebook 10: the papers' figures, and how to judge an effect."""

import textwrap
from collections.abc import Callable
from pathlib import Path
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
from cltoolkit.results import Result, load_result

_VIEWS = {"side by side": "both", "recorded": "recorded", "yours": "yours"}
_UNCLEAR = "cannot be told"
_PRAISE = "“Cannot be told” is a result too. It says that more seeds, or a larger scale, are needed."
_TIGHTEST = (0.8, 0.92)  # the least share of its own width and height that a figure is laid out in
_LETTERS_ACROSS = 75  # a figure at half the width, beside its legend


class Retrained(NamedTuple):
    name: str
    source: figures.Source  # the folder of its runs, and their seed
    runs: list[tuple[Job, Result]]
    first: int  # the number of its first run in the table

    @property
    def figure(self) -> plots.Picture:
        """At its own size, for `savefig`."""
        last = self.first + len(self.runs) - 1
        numbers = f"runs {self.first} to {last}" if last > self.first else f"run {last}"
        return _made(self.name, self.source, f"Yours ({numbers}, seed {self.source.seeds[0]})")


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
        self._recorded = {each.name: self._fitted(_made(each.name)) for each in pictures}
        self._yours: dict[tuple[str, str], tuple[Retrained, np.ndarray]] = {}  # by the figure and the view
        blank = plots.Picture(self.size)
        blank.text(0.5, 0.5, "You have not retrained this figure yet. Press the blue button.", ha="center")
        self._blank = blank.render()
        names = {f"{each.label}: {each.title}": each.name for each in pictures}
        super().__init__(name=choice("figure", names, start="api_fig10"), view=slider("show", _VIEWS))

    def pixels(self) -> np.ndarray:
        name, view = self.values.values()
        newest = next((each for each in reversed(self.trained) if each.name == name), None)
        if view == "recorded" or newest is None:
            return self._blank if view == "yours" else self._recorded[name]
        if self._yours.get((name, view), (None,))[0] is not newest:
            pair = (self._fitted(each, halved=True) for each in (_made(name, None, "Recorded"), newest.figure))
            picture = np.concatenate(list(pair), axis=1) if view == "both" else self._fitted(newest.figure)
            self._yours[name, view] = newest, picture
        return self._yours[name, view][1]

    def train(self, progress: Progress, name: str, **_: Any) -> Retrained:
        """Each run is written as it ends, so after an interrupt the button goes on with those that are missing."""
        seed = sum(earlier.name == name for earlier in self.trained)
        source = self._source(name, seed, self.lesson.size(None, 1))
        jobs, made = [(path, job) for path, job in _jobs(name, source).items() if not path.exists()], 0

        def advance(done: int, total: int) -> object:
            return progress(round(100 * (made + done / total)), 100 * len(jobs))

        for path, job in jobs:
            arguments: dict[str, Any] = {"device": self.lesson.device, "progress": advance, **job.settings}
            run(job.method, job.benchmark, job.scale, job.seed, **arguments).save(path)
            made += 1
        return self.from_json({"name": name, "seed": seed, "epochs": source.epochs})

    def to_json(self, outcome: Retrained) -> Any:
        return {"name": outcome.name, "seed": outcome.source.seeds[0], "epochs": outcome.source.epochs}

    def from_json(self, stored: Any) -> Retrained:
        source = self._source(**stored)
        runs = [(job, load_result(path)) for path, job in _jobs(stored["name"], source).items()]
        return Retrained(stored["name"], source, runs, 1 + len(self.rows()))

    def table(self) -> Any:
        return data_frame(self.rows(), ("figure", "settings"))

    def _source(self, name: str, seed: int, epochs: int | None) -> figures.Source:
        return figures.Source("quick", (seed,), self.shelf.folder / f"{name}-seed{seed}", epochs)

    def _file_stem(self) -> str:
        return self.values["name"]

    def rows(self) -> list[Row]:
        return [
            row(result, {"figure": each.name, "settings": _own_settings(job)})
            for each in self.trained
            for job, result in each.runs
        ]

    @plots.drawing()
    def _fitted(self, picture: plots.Picture, halved: bool = False) -> np.ndarray:
        """Laid out afresh to fill the explorer, or half of it. If that is too tight, it is scaled down."""
        room = np.array(self.size) / (2 if halved else 1, 1)
        scale = min(1, *(room / (_TIGHTEST * picture.get_size_inches())))
        for axes in picture.axes if halved else ():
            letters = round(_LETTERS_ACROSS / axes.get_gridspec().ncols)  # type: ignore[union-attr]
            for text in (axes.title, axes.xaxis.label):
                text.set_text("\n".join(textwrap.fill(line, letters) for line in text.get_text().splitlines()))
        pixels = (room * picture.dpi).round()
        picture.set_dpi(picture.dpi * scale)
        picture.set_size_inches(*(pixels + 0.5) / picture.dpi)  # so that rounding down gives just these pixels
        return picture.render()


def _jobs(name: str, source: figures.Source) -> dict[Path, Job]:
    """A figure's runs, by their files."""
    needs = figures.EXHIBITS[name].needs(source.scale).values()
    return {source.folder_for(need) / f"{job.name}.json": job for need in needs for job in source.jobs(need)}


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
