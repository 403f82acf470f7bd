"""Notebook 10: the papers' figures, and how to judge an effect."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cltoolkit import figures, plots
from cltoolkit.course import Explorer, Lesson, Mistake, choice, exercise, expect
from cltoolkit.course.explorer import Progress
from cltoolkit.experiments import run
from cltoolkit.figures.effects import FAILS, HOLDS, UNCLEAR
from cltoolkit.figures.retraining import missing_jobs


class FigurePicker(Explorer):
    """Any figure of the two papers, from the records. The button makes it again from nothing, at `quick` scale."""

    def __init__(self, lesson: Lesson) -> None:
        self.lesson, self._folder = lesson, TemporaryDirectory()
        self.own = figures.Source("quick", folder=Path(self._folder.name), epochs=lesson.size(None, 1))
        pictures = [each for each in figures.EXHIBITS.values() if each.is_figure]
        pictures = lesson.size(pictures, [figures.EXHIBITS[name] for name in ("api_fig03", "api_fig10")])
        self._pictures = {each.name: _rendered(each.name) for each in pictures}  # now, so that the menu answers at once
        names = {f"{each.label}: {each.title}": each.name for each in pictures}
        super().__init__(name=choice("figure", names, start="api_fig10"))

    def pixels(self) -> np.ndarray:
        return self._pictures[self.values["name"]]

    def train(self, progress: Progress, name: str) -> str:
        wanted = missing_jobs([figures.EXHIBITS[name]], self.own)
        jobs = [(folder, job) for folder, each in wanted.items() for job in each]
        for finished, (folder, job) in enumerate(jobs):

            def advance(done: int, total: int, finished: int = finished) -> object:
                return progress(round(100 * (finished + done / total)), 100 * len(jobs))

            arguments: dict[str, Any] = {"device": self.lesson.device, "progress": advance, **job.settings}
            run(job.method, job.benchmark, job.scale, job.seed, **arguments).save(folder / f"{job.name}.json")
        self._pictures[name] = _rendered(name, self.own)
        return name


def _rendered(name: str, source: figures.Source | None = None) -> np.ndarray:
    picture = figures.make(name, source)
    assert isinstance(picture, plots.Picture)
    return picture.render()


@exercise
def check_gap(answer: Callable[[Tensor, Tensor], tuple[float, float]]) -> str:
    for counts in ((3, 3), (5, 2)):
        first, second = (70 + torch.randn(count, dtype=torch.float64, device="cpu") for count in counts)
        gap, errors = first.mean() - second.mean(), [runs.std() / len(runs) ** 0.5 for runs in (first, second)]
        mistakes = {
            "That is the spread of single runs. A mean of n is steadier, by √n.": (
                gap,
                first.std().hypot(second.std()),
            ),
            "Independent errors add as squares.": (gap, errors[0] + errors[1]),
        }
        got = answer(first, second)
        expect(got, (gap, errors[0].hypot(errors[1])), mistakes, f"{counts[0]} and {counts[1]} seeds")
    return "To halve that error you need four times the seeds."


@exercise
def check_verdict(answer: Callable[[float, float], str]) -> str:
    cases = {
        (3.0, 1.0): (HOLDS, "The whole interval is above zero."),
        (-3.0, 1.0): (FAILS, "The whole interval is below zero."),
        (1.5, 1.0): (UNCLEAR, "The interval reaches two standard errors each way, so it holds zero."),
        (-0.5, 1.0): (UNCLEAR, "A small negative gap is no evidence against the claim: the interval holds gains too."),
    }
    for (gap, error), (wanted, reason) in cases.items():
        got = answer(gap, error)
        if not (isinstance(got, str) and len(got) > 3 and wanted.startswith(got)):
            raise Mistake(f"For a gap of {gap} with a standard error of {error}, you said {got!r}. {reason}")
    return "“Cannot be told” is a result too. It says that more seeds, or a larger scale, are needed."
