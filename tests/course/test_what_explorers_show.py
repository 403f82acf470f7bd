"""The numbers in single lessons' explorers, against the records."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import cltoolkit as cl
from cltoolkit import plots
from cltoolkit.course import Lesson
from cltoolkit.course.comparison import BUNDLED, CIFAR
from cltoolkit.course.controls import TRAIN
from cltoolkit.course.lessons import n00_forgetting, n04_plasticity, n05_api, n09_which_method, n10_the_papers_figures

LESSON = Lesson("quick", torch.device("cpu"), shortened=True)


@plots.drawing()
def drawn(explorer, **values):
    """The axes with what `draw` added still on them, and the caption."""
    values = explorer.values | values
    axes = explorer.frame(plots.Picture(explorer.size), **{name: values[name] for name in explorer.frame_controls})
    return axes, explorer.draw(axes, **values)


def test_equation_11_by_hand_on_the_printed_grr_gives_the_channels_that_the_run_added():
    explorer, run = n05_api.ShortfallExplorer(cl.recorded("api", BUNDLED)[0]), cl.recorded("api", CIFAR)[0]
    for task in (2, 9, 20):
        (bars, _), _ = drawn(explorer, benchmark=CIFAR, task=task)
        printed = [float(text.get_text()) for text in bars.texts[: len(run.layers)]]
        assert [max(0, math.floor(10 * (0.5 - grr) + 0.5)) for grr in printed] == run.tasks[task - 1]["added_channels"]
    assert n05_api._exact_enough(0.25004, 0.5, 10) == "0.25004"  # 0.250 would give 3 channels, and not 2
    assert n05_api._exact_enough(0.250022, 0.3, 10) == "0.25002"


def test_the_budget_explorer_offers_whatever_is_recorded(monkeypatch):
    def study(name, benchmark):
        one, other = cl.study(name, benchmark)[:2]
        moved = [(one, rho / 10, 10.0) for rho in range(1, 10)] + [(other, 0.9, 10.0), (one, 0.5, 5.0)]
        return [replace(run, settings=run.settings | {"rho": rho, "K": K}) for run, rho, K in moved]

    monkeypatch.setattr(n05_api, "study", study)
    explorer, (one, other) = n05_api.BudgetExplorer(LESSON), cl.study("growth", BUNDLED)[:2]
    assert len(explorer.controls["rho"].options) == 9
    assert f"ACC {(one.acc + other.acc) / 2:.1f} %" in drawn(explorer, rho=0.9)[1]
    assert "no run is recorded" in drawn(explorer, rho=0.9, K=5.0)[1]
    (_, channels, _), _ = drawn(explorer)
    added = np.sum([task.get("added_channels", [0, 0]) for task in one.tasks], axis=0)
    assert [int(text.get_text()) for text in channels.texts] == added.tolist()


def test_a_run_started_from_cifar_is_on_the_data_that_the_button_names_and_repeats_take_new_seeds():
    explorer = n05_api.BudgetExplorer(LESSON)
    explorer.set(benchmark=CIFAR)
    explorer.buttons[TRAIN].click()
    assert "Fashion-MNIST" in explorer.buttons[TRAIN].description and "Fashion-MNIST" in explorer.message.value
    explorer.buttons[TRAIN].click()
    table = explorer.table()
    assert explorer.values["benchmark"] == BUNDLED and set(table["benchmark"]) == {BUNDLED}
    assert len({*table["seed"], 0}) == 3


def test_an_explorer_takes_the_runs_that_a_student_puts_into_its_cell():
    sweep = [LESSON.run("dualgpm", epsilon=epsilon, ramp=0) for epsilon in (0.5, 0.7, 0.999)]
    retention = n04_plasticity.RetentionExplorer(LESSON, sweep, LESSON.run("dualgpm", tasks=1, measure="spectrum"))
    assert f"task 4 reaches {sweep[1].accuracy[3, 3]:.1f} %" in drawn(retention, epsilon=0.7, task=4)[1]
    assert "no run at this ε" in drawn(retention, epsilon=0.7, benchmark=CIFAR)[1]
    assert "task 3 reaches" in drawn(retention, epsilon=0.9, task=4, benchmark=CIFAR)[1]
    matrices = n00_forgetting.MatrixExplorer(*sweep, sweep[0])
    assert len(matrices.results) == 4 and f"ACC {sweep[1].acc:.1f}" in drawn(matrices, method="dualgpm epsilon=0.7")[1]


def test_the_cost_moves_a_method_only_sideways():
    explorer = n09_which_method.MethodExplorer()
    accuracies = [run.acc for run in cl.recorded("dualgpm", CIFAR)]
    for cost in ("BWT", "time"):
        (scores, _), _ = drawn(explorer, family="references", cost=cost)
        heights = [line.get_ydata() for line in scores.lines if line.get_color() == plots.PROTECTED]
        assert heights[0][-2:] == pytest.approx([min(accuracies), max(accuracies)])
        assert heights[1] == pytest.approx([np.mean(accuracies)])


def test_a_retrained_figure_stands_beside_the_recorded_one():
    picker = n10_the_papers_figures.FigurePicker(LESSON)
    picker.set(name="api_fig03", view="recorded")
    recorded = picker.pixels()
    picker.buttons[TRAIN].click()
    assert picker.values["view"] == "both" and picker.pixels().shape == recorded.shape
    assert picker.table()["ACC"].tolist() == [result.acc for _, result in picker.trained[0].runs]
    assert "runs 1 to 6" in picker.trained[0].figure.get_suptitle()
    pictures = []
    for view in ("recorded", "yours", "both"):
        picker.set(view=view)
        pictures.append(picker.pixels().tobytes())
    assert pictures[0] == recorded.tobytes() and len(set(pictures)) == 3
