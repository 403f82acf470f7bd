"""The playground, on an event loop of its own as in a kernel, and `Replay`."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
import torch
from test_what_explorers_show import drawn

import cltoolkit as cl
from cltoolkit.course import Lesson, Playground, Replay
from cltoolkit.course.comparison import BUNDLED, CIFAR
from cltoolkit.course.lessons.n15_playground import CifarMapExplorer, MapExplorer
from cltoolkit.course.playground import PAUSE, STEP
from cltoolkit.trainers import Trainer

LESSON = Lesson("quick", torch.device("cpu"))
SHORT = {"tasks": 4, "epochs": 1}


def measured(result):
    return [{name: value for name, value in task.items() if "seconds" not in name} for task in result.tasks]


@pytest.fixture
def learned(monkeypatch):
    """The ε of every task that is learned."""
    epsilons, learn = [], Trainer.learn_task
    monkeypatch.setattr(
        Trainer, "learn_task", lambda self: (epsilons.append(self.result.settings.get("epsilon")), learn(self))[1]
    )
    return epsilons


async def until(playground, condition):
    while not condition():
        assert playground.playing and not playground.errors
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    "values", [{"epsilon": 0.9, "rho": 0.7}, {"method": "gpm+sd", "epsilon": 0.8}, {"method": "finetune"}]
)
def test_a_finished_run_is_that_of_cl_run_bit_for_bit_and_leaves_the_random_stream_alone(values):
    async def play():
        playground = Playground(LESSON, **SHORT)
        playground._ipython_display_()
        await until(playground, lambda: playground.result.tasks)
        playground.set(**values)
        torch.manual_seed(1)
        await until(playground, lambda: playground.trained)
        return playground

    (run,), draw = asyncio.run(play()).trained, torch.rand(())
    settings = dict(values)
    wanted = cl.run(settings.pop("method", "api"), BUNDLED, device="cpu", progress=False, **SHORT, **settings)
    assert (run.settings, measured(run)) == (wanted.settings, measured(wanted))
    assert draw == torch.rand((), generator=torch.Generator().manual_seed(1))


def test_a_move_drops_the_run_and_a_student_can_pause_step_and_go_back(learned):
    async def play():
        playground = Playground(LESSON, **SHORT)
        playground._ipython_display_()
        await until(playground, lambda: learned)
        playground.controls["epsilon"].value = 0.5
        await until(playground, lambda: len(learned) == 2)
        playground.buttons[PAUSE].click()
        await asyncio.sleep(0.1)
        assert learned == [0.97, 0.5] and not playground.playing
        playground.buttons[STEP].click()
        await until(playground, lambda: len(learned) == 3)
        assert not playground.playing and playground.values["task"] == 2
        second = playground.pixels()
        playground.buttons[PAUSE].click()
        await until(playground, lambda: playground.trained)
        playground.controls["task"].value = 2
        assert "after task 2 of 4" in drawn(playground)[1] and (playground.pixels()[:250] == second[:250]).all()

    asyncio.run(play())


def test_a_setting_comes_back_at_once_also_in_a_new_kernel_but_only_for_the_very_same_run(learned):
    playground = Playground(LESSON, **SHORT)
    first = playground.finish()
    playground.set(rho=0.0)
    second = playground.finish()
    playground.set(rho=0.5)
    assert (playground.result, playground.previous, playground.values["task"]) == (first, second, 4)
    again = Playground(LESSON, **SHORT)
    assert again.finish() == first and again.table().equals(playground.table()) and len(learned) == 8
    assert not Playground(LESSON, **SHORT, seed=1).result.tasks and not Playground(LESSON, **SHORT, K=5).result.tasks


def test_it_takes_a_users_table_and_goes_on_after_an_interrupt_or_a_divergence(monkeypatch):
    labels = np.arange(240) % 6
    benchmark = cl.data.from_arrays(np.eye(6)[labels] + np.random.default_rng(0).normal(size=(240, 6)), labels, tasks=3)
    playground = Playground(LESSON, benchmark, K=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cl.Method, "loss", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        playground.finish()
    assert measured(playground.finish()) == measured(cl.run("api", benchmark, device="cpu", progress=False, K=2))
    playground.set(method="finetune")
    assert playground.controls["rho"].disabled and len(playground.finish().tasks) == 3
    with pytest.raises(cl.DivergenceError):
        Playground(LESSON, benchmark, lr=1e9).finish()
    with pytest.raises(ValueError, match=r"offers 0\.5, 0\.7"):
        playground.set(epsilon=0.123)


def test_replay_shows_a_runs_own_numbers_and_takes_any_method():
    run = cl.recorded("api", CIFAR)[0]
    axes, caption = drawn(Replay(run), task=7)
    assert axes["average"].get_title() == f"ACC {run.accuracy[6, :7].mean():.1f}" and "climbed to 0.979" in caption
    dims = run.tasks[6]["dims"][0]
    counts = f"{run.ranks[6, 0]} protected, {dims - run.ranks[6, 0]} free, {dims - 3 * 4 * 4} added"
    assert counts in [text.get_text() for text in axes["layers"].texts]
    for method in ("finetune", "joint", "er", "owm", "adam-nscl", "trgp+sd", "rcl"):
        other = cl.recorded(method, CIFAR)[0]
        assert f"{method}, after task 20" in drawn(Replay(other, replace(run, tasks=run.tasks[:1])))[1]


def test_the_map_has_the_records_and_marks_only_the_runs_that_belong_on_it():
    playground = Playground(LESSON, **SHORT)
    explorer, runs = MapExplorer(playground), cl.study("epsilon-rho", BUNDLED)
    here = [run for run in runs if (run.settings["epsilon"], run.settings["rho"]) == (0.9, 0.3)]
    playground.finish()  # it is too short to belong
    playground.trained.append(here[0])
    (maps, rows), caption = drawn(explorer, epsilon=0.9, rho=0.3)
    assert len(here) == 5 and f"ACC {min(run.acc for run in here):.1f} to {max(run.acc for run in here):.1f}" in caption
    assert maps[0].images[0].get_array()[3, 2] == pytest.approx(np.mean([run.acc for run in here]))
    assert [(text.get_text(), *text.xy) for text in rows[0].texts] == [("2", 2, here[0].acc)]


def test_the_map_of_cifar_has_two_seeds_at_each_of_its_places():
    runs = cl.recorded("api", CIFAR, epsilon=0.8, rho=0.7, norm="batch")
    (maps, _), caption = drawn(CifarMapExplorer(), epsilon=0.8, rho=0.7)
    assert len(runs) == 2 and f"ACC {min(run.acc for run in runs):.1f} to {max(run.acc for run in runs):.1f}" in caption
    memory = maps[2].images[0].get_array()
    assert memory.shape == (5, 5) and memory[1, 3] == pytest.approx(np.mean([run.memory for run in runs]) / 1000)
