"""Notebook 00: forgetting, and how it is measured."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from cltoolkit import plots
from cltoolkit.course import Explorer, Lesson, attempt, choice, exercise, expect, slider
from cltoolkit.course.comparison import TRAINED_KEY, mark_trained
from cltoolkit.course.explorer import having
from cltoolkit.plots.charts import draw_matrix, labels_of
from cltoolkit.results import Result, average_accuracy, backward_transfer

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)


class MatrixExplorer(Explorer):
    """The accuracy matrix as it fills, and one of its columns as a curve."""

    size = (9.0, 4.0)

    def __init__(self, *results: Result) -> None:
        names = labels_of(results)
        self.results = {
            name if names.count(name) == 1 else f"{name} (run {number})": result
            for number, (name, result) in enumerate(zip(names, results, strict=True), 1)
        }
        self.source = plots.source_label(results)
        self.count = min(len(result.tasks) for result in results)
        tasks = range(1, self.count + 1)
        super().__init__(
            method=choice("method", list(self.results)),
            learned=slider("tasks learned", tasks, start=self.count),
            watched=slider("task to watch", tasks),
        )

    def frame(self, figure: plots.Picture) -> Any:
        matrix, history = figure.subplots(1, 2, width_ratios=(1, 1.1))
        figure.colorbar(draw_matrix(matrix, np.full((self.count, self.count), np.nan)))
        matrix.set_title("The accuracy matrix")
        history.set(xlim=(0.5, self.count + 0.5), ylim=(0, 100), ylabel="test accuracy (%)", title="One column")
        plots.task_axis(history)
        return matrix, history

    def draw(self, axes: Any, method: str, learned: int, watched: int) -> str:
        matrix, history = axes
        accuracy = self.results[method].accuracy[:learned, :learned]
        edge = learned + 0.5
        matrix.imshow(accuracy, vmin=0, vmax=100, extent=(0.5, edge, edge, 0.5))
        history.set_title(f"Column {watched}: the fate of task {watched}")
        if watched > learned:
            history.text(0.5, 0.5, f"Task {watched} has not come yet.", ha="center", transform=history.transAxes)
        else:
            corner, height = (watched - 0.5, watched - 0.5), learned - watched + 1
            matrix.add_patch(Rectangle(corner, 1, height, fill=False, edgecolor=plots.WARNING, linewidth=2))
            column = accuracy[watched - 1 :, watched - 1]
            tasks = np.arange(watched, learned + 1)
            history.plot([watched, learned], [column[0]] * 2, ":", color=plots.MUTED, label="when just learned")
            history.plot(tasks, column, **plots.method_style(self.results[method].method), label=method)
            history.fill_between(tasks, column, column[0], color=plots.MUTED, alpha=0.12, linewidth=0)
            history.legend(loc="upper right", ncols=2)
        scores = f"ACC {average_accuracy(accuracy):.1f} %, BWT {backward_transfer(accuracy):+.1f}"
        return f"If the stream ended after task {learned}: {scores}"


class LearningRateExplorer(Explorer):
    """Fine-tuning's accuracy against its learning rate. The button adds a run."""

    size = (9.0, 3.4)
    method = "finetune"

    def __init__(self, lesson: Lesson, *results: Result) -> None:
        self.lesson, self.given = lesson, results
        self.rates = sorted({*LEARNING_RATES, *(run.settings["lr"] for run in results)})
        super().__init__(lr=slider("learning rate", self.rates, start=0.01))

    def frame(self, figure: plots.Picture) -> Any:
        axes = figure.subplots()
        axes.set(
            xscale="log",
            xlim=(0.7 * self.rates[0], 1.43 * self.rates[-1]),
            ylim=(0, 100),
            xlabel="learning rate",
            ylabel="test accuracy (%)",
        )
        axes.set_xticks(self.rates, [f"{lr:g}" for lr in self.rates])
        axes.plot([], [], "o", color=plots.FREE, label="each task when just learned (mean)")
        axes.plot([], [], "s", color=plots.PROTECTED, label="each task at the end (ACC)")
        axes.plot([], [], color=plots.WARNING, label="forgotten")
        axes.plot([], [], **TRAINED_KEY)
        axes.legend(loc="upper center", ncols=4, columnspacing=1.2)
        return axes

    def draw(self, axes: Any, lr: float) -> str:
        runs = [*self.given, *self.trained]
        rates = [run.settings["lr"] for run in runs]
        fresh, final = [run.accuracy.diagonal().mean() for run in runs], [run.acc for run in runs]
        axes.axvspan(lr / 1.15, lr * 1.15, ymax=0.87, color=plots.FAINT, alpha=0.6, linewidth=0)
        axes.vlines(rates, final, fresh, color=plots.WARNING)
        axes.plot(rates, fresh, "o", color=plots.FREE, markersize=9)
        axes.plot(rates, final, "s", color=plots.PROTECTED, markersize=6)
        mark_trained(axes, ((run.settings["lr"], run.acc) for run in self.trained))
        if not (here := having(runs, lr=lr)):
            return f"No run at {lr:g} yet. Guess where its two points will fall, then train."
        return f"At {lr:g}, with seed {here[-1].seed}: ACC {here[-1].acc:.1f} %, BWT {here[-1].bwt:+.1f}"


def _example_matrices() -> Iterator[tuple[np.ndarray, str]]:
    """Accuracy matrices in which some tasks gain and some lose, each with its description."""
    for tasks, drift, unit in ((7, -15, 1), (2, -30, 1), (3, 20, 1), (12, 0, 1), (20, -10, 0.01), (41, -5, 1)):
        values = np.random.default_rng(tasks).uniform(35, 75, (tasks, tasks)) + drift * np.tri(tasks, k=-1)
        case = f"{tasks} tasks" + (", with accuracies between 0 and 1" if unit != 1 else "")
        yield np.where(np.tri(tasks, dtype=bool), unit * values, np.nan), case
    yield np.where(np.tri(4, dtype=bool), [80.0, 0.0, 100.0, 60.0], np.nan), "4 tasks and no forgetting"
    yield np.where(np.tri(3, dtype=bool), 90 * np.eye(3), np.nan), "3 tasks that each fall to 0 %"


@exercise
def check_bwt(answer: Callable[[np.ndarray], float]) -> str:
    for A, case in _example_matrices():
        wanted, changes = backward_transfer(A), A[-1] - A.diagonal()
        mistakes = {
            "The sign is reversed. Forgetting makes BWT negative: final minus just learned.": -wanted,
            "You averaged over all T tasks. The last has had no chance to be forgotten, so divide by T − 1.": (
                changes.mean()
            ),
            "That is the sum of the changes. BWT is their mean.": changes.sum(),
            "Those are the tasks' changes. BWT is one number, their mean.": changes[:-1],
            "You left out the first task. It is the last one that has had no chance to be forgotten.": (
                changes[1:].mean()
            ),
            "You compared with each task's best accuracy. BWT compares with the diagonal.": (
                (A[-1] - np.nanmax(A, axis=0))[:-1].mean()
            ),
            "You counted only the losses. A task that improves raises BWT.": changes[:-1].clip(max=0).mean(),
            "Keep each change's sign: a gain makes up for a loss.": -np.abs(changes[:-1]).mean(),
            "That is only the first task's change. BWT is the mean over all but the last.": changes[0],
            "You read above the diagonal, which holds NaN. The final accuracies are the last row, A[-1].": np.nan,
        }
        expect(attempt(answer, case, A), wanted, mistakes, case)
    return "That is the number that `result.bwt` reports."


@exercise
def check_just_learned(answer: Callable[[float, float, int], float]) -> str:
    for A, _ in _example_matrices():
        acc, bwt, share = average_accuracy(A), backward_transfer(A), (len(A) - 1) / len(A)
        mistakes = {
            "Close, but BWT is a mean over T − 1 tasks and ACC over T, so BWT needs a factor.": acc - bwt,
            "BWT is what happened after learning. To go back in time, subtract it.": acc + share * bwt,
            "To go back in time, subtract BWT; and mind that it is a mean over only T − 1 tasks.": acc + bwt,
            "The factor is upside down. Undo BWT's mean first (× (T − 1)), then divide by T.": acc - bwt / share,
            "The factor belongs to BWT alone. ACC is a mean over T tasks already.": (acc - bwt) * share,
            "That is the sum of the diagonal. Divide it by T.": A.trace(),
            "That is ACC, the accuracy at the end. BWT says how much has changed since.": acc,
        }
        case = f"acc = {acc:.4g}, bwt = {bwt:.4g} and T = {len(A)}"
        expect(attempt(answer, case, acc, bwt, len(A)), A.diagonal().mean(), mistakes, case)
    return "You can now read a method's plasticity from any table that prints ACC and BWT."
