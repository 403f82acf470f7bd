"""Notebook 15: the map over ε and ρ, and the challenge."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cltoolkit import plots
from cltoolkit.course import Explorer, Mistake, Playground, attempt, exercise, expect, slider
from cltoolkit.course.comparison import BUNDLED, CIFAR, mark_trained, span
from cltoolkit.course.explorer import having
from cltoolkit.experiments import study
from cltoolkit.plots.shapes import draw_boxes
from cltoolkit.results import Result

BUDGET = 10_000  # numbers kept, as a mean over the tasks
NEAR_ENOUGH = 0.5  # points of validation ACC, which five seeds cannot tell apart
_SCORES: dict[str, tuple[Callable[[Result], float], str, str]] = {  # the score, its format and its colours
    "ACC (%)": (lambda run: run.acc, "{:.1f}", "viridis"),
    "BWT": (lambda run: run.bwt, "{:+z.1f}", "viridis"),
    "Mean memory (thousands)": (lambda run: run.memory.mean() / 1000, "{:.0f}", "viridis_r"),
}


def plane(runs: Sequence[Result], score: Callable[[Result], float]) -> np.ndarray:
    """(ε, ρ, seeds), with both dials in rising order."""
    epsilons, rhos = _values(runs)
    return np.array([[[*map(score, having(runs, epsilon=row, rho=column))] for column in rhos] for row in epsilons])


def _values(runs: Sequence[Result]) -> list[list[float]]:
    return [sorted({run.settings[name] for run in runs}) for name in ("epsilon", "rho")]


class MapExplorer(Explorer):
    """The recorded runs of API at every pair of ε and ρ. The playground's own runs on that benchmark are stars."""

    size = (9.0, 4.6)
    benchmark = BUNDLED

    def __init__(self, playground: Playground | None = None) -> None:
        self.given, self.playground = study("epsilon-rho", self.benchmark), playground
        self.epsilons, self.rhos = _values(self.given)
        self.scores = {name: plane(self.given, score) for name, (score, _, _) in _SCORES.items()}
        self.source = f"{plots.source_label(self.given)}; bright is good; shaded: range over seeds"
        if playground is not None:
            self.source += "; stars: your runs"
        super().__init__(epsilon=slider("ε", self.epsilons, start=0.97), rho=slider("ρ", self.rhos, start=0.5))
        if playground is not None:
            playground.on_change.append(self.redraw)

    def frame(self, figure: plots.Picture) -> Any:
        maps, rows = axes = figure.subplots(2, 3, height_ratios=(1.75, 1))
        for above, below, (name, (_, form, colours)) in zip(maps, rows, _SCORES.items(), strict=True):
            means = self.scores[name].mean(2)
            image = above.imshow(means, cmap=colours, origin="lower", aspect="auto")
            for (row, column), value in np.ndenumerate(means):
                ink = plots.INK if image.to_rgba(value)[1] > 0.6 else "white"
                above.text(column, row, form.format(value), color=ink, ha="center", va="center_baseline", fontsize=7)
            above.set(title=name, yticks=range(len(self.epsilons)), yticklabels=map("{:g}".format, self.epsilons))
            for panel in (above, below):
                panel.set_xticks(range(len(self.rhos)), map("{:g}".format, self.rhos))
            below.set(xlabel="ρ", xlim=above.get_xlim(), ylim=span(self.scores[name].ravel(), 0.05, 0.05))
        maps[0].set_ylabel("ε")
        rows[0].set_ylabel("the chosen row")
        return axes

    def draw(self, axes: Any, epsilon: float, rho: float) -> str:
        row, column, words = self.epsilons.index(epsilon), self.rhos.index(rho), []
        own = self.playground.trained if self.playground else []
        for above, below, (name, (score, form, _)) in zip(*axes, _SCORES.items(), strict=True):
            cell = (column - 0.5, column + 0.5, row - 0.5, row + 0.5)
            draw_boxes(above, cell, facecolor="none", edgecolor=plots.WARNING, linewidth=2.5)
            line, places = self.scores[name][row], range(len(self.rhos))  # (ρ, seeds)
            below.fill_between(places, line.min(1), line.max(1), color=plots.ADDED, alpha=0.25, linewidth=0)
            below.plot(line.mean(1), color=plots.ADDED)
            below.plot(column, line[column].mean(), "o", color=plots.WARNING)
            cells = [self._cell_of(run) for run in own]
            mark_trained(
                below, [(x, score(run) if y == row else np.nan) for (x, y), run in zip(cells, own, strict=True)]
            )
            above.plot(
                *(np.reshape(cells, (-1, 2)) + 0.36).T, "*", color="white", markeredgecolor=plots.INK, markersize=8
            )
            words.append(" to ".join(form.format(end(line[column])) for end in (np.min, np.max)))
        return "At ε = {:g} and ρ = {:g}, the seeds give ACC {}, BWT {}, and {} thousand numbers.".format(
            epsilon, rho, *words
        )

    def _cell_of(self, run: Result) -> tuple[float, float]:
        """NaN unless the run is one that the map could have had, with another seed."""
        alike = having(self.given, **{name: value for name, value in run.settings.items() if name != "norm"})
        if not alike or (run.method, run.provenance["fingerprint"]) != ("api", alike[0].provenance["fingerprint"]):
            return np.nan, np.nan
        return self.rhos.index(run.settings["rho"]), self.epsilons.index(run.settings["epsilon"])


class CifarMapExplorer(MapExplorer):
    """The same on Split CIFAR-100, whose plane is coarser."""

    benchmark = CIFAR


@exercise
def check_waking_rho(answer: Callable[[np.ndarray, float], float]) -> str:
    for tasks, layers, K in ((19, 2, 10.0), (4, 5, 4.0), (1, 1, 50.0), (7, 3, 1.5)):
        grr = np.random.uniform(0.05, 0.6, (tasks, layers))
        mistakes = {
            "At that ρ the shortfall begins. But Eq. 11 rounds, so it takes half a channel to add one.": grr.min(),
            "Eq. 11 rounds to the nearest whole number, so half a channel is enough.": grr.min() + 1 / K,
            "The first layer to ask is the one with the least room, and not an average one.": grr.mean() + 0.5 / K,
            "The first layer to ask is the one with the least room: the lowest GRR.": grr.max() + 0.5 / K,
            "The shortfall is ρ − GRR, so ρ must lie above the GRR.": grr.min() - 0.5 / K,
            "Solve K(ρ − GRR) = ½ for ρ. K divides.": grr.min() + 0.5 * K,
            "That is one value for each layer. Take the lowest of them.": grr.min(0) + 0.5 / K,
        }
        case = f"{tasks} tasks, {layers} layers and K = {K:g}"
        expect(attempt(answer, case, grr, K), grr.min() + 0.5 / K, mistakes, case)
    return "Below that ρ, API is DualGPM to the last bit."


@exercise
def check_challenge(answer: Callable[[], tuple[float, float]]) -> str:
    runs = study("epsilon-rho", BUNDLED)
    (epsilons, rhos), chosen = _values(runs), attempt(answer, "the challenge")
    if np.shape(chosen) != (2,) or chosen[0] not in epsilons or chosen[1] not in rhos:
        raise Mistake(f"Return ε and then ρ, as the sliders have them: one of {epsilons}, and one of {rhos}.")
    place = epsilons.index(chosen[0]), rhos.index(chosen[1])
    memory, score = (
        plane(runs, how).mean(2) for how in (lambda run: run.memory.mean(), lambda run: run.validation_acc)
    )
    found = f"Over five seeds that keeps {memory[place]:,.0f} numbers, with a validation ACC of {score[place]:.1f} %."
    if memory[place] > BUDGET:
        raise Mistake(f"{found} The budget is {BUDGET:,}. Both dials cost memory.")
    if (behind := score[memory <= BUDGET].max() - score[place]) > NEAR_ENOUGH:
        forgets = plane(runs, lambda run: run.validation_bwt)[place].mean() < -2
        advice = "It forgets too much." if forgets else "It keeps what it learns, but learns too little."
        raise Mistake(f"{found} The budget allows {behind:.1f} points more. {advice}")
    return f"{found} Only now do we look at the test images: {plane(runs, lambda run: run.acc)[place].mean():.1f} %."
