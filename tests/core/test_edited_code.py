"""Sweeps and checkpoints of a user's own method: after an edit, and as the first release left them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from core_tools import job, measured, run

import cltoolkit as cl
from cltoolkit.methods.baselines import EWC

CELL = """
import functools, torch, cltoolkit as cl
from dataclasses import dataclass

WEIGHT, OPTIONS, LOG = 0.25, {"power": 2, "names": {"a", "b", "c"}}, []
network = "a global that shares its name with an attribute"

@functools.cache
def factor(scale=3.0):
    return WEIGHT * scale

class Parent(cl.Method):
    bonus = 7.0

    @torch.no_grad()
    def after_task(self, task):
        LOG.append(task.index + 11)

@dataclass
class Mine(Parent):
    def loss(self, images, labels, task):
        # a comment
        size = sum(w.pow(OPTIONS["power"]).mean() for w in self.network.shared_weights())
        return super().loss(images, labels, task) + factor() * size / self.bonus
"""


def defined(old="", new=""):
    """As in a notebook, where a class has no source file."""
    assert old in CELL
    exec(CELL.replace(old, new), namespace := {"__name__": "__main__"})
    return namespace["Mine"]


@pytest.fixture
def sweep(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        yield lambda *jobs: cl.sweep(jobs, tmp_path, executor=thread, device="cpu")


@pytest.mark.parametrize(
    "edit",
    [
        ("+ factor()", "- factor()"),
        (".mean()", ".sum()"),
        ("0.25", "0.5"),
        ('"power": 2', '"power": 4'),
        ("scale=3.0", "scale=4.0"),
        ("WEIGHT * scale", "WEIGHT / scale"),
        ("7.0", "8.0"),
        ("+ 11", "+ 12"),
    ],
)
def test_any_edit_that_the_method_can_reach_renames_its_jobs(edit):
    assert job(defined(*edit)).name != job(defined()).name


@pytest.mark.parametrize("edit", [("# a comment", "# another\n\n"), ("a global that", "one that")])
def test_other_edits_do_not(edit):
    assert job(defined(*edit)).name == job(defined()).name


def test_nor_does_another_process():
    script = CELL + "print(cl.Job(Mine, 'rotated-fashion').name)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == cl.Job(defined(), "rotated-fashion").name


def test_an_argument_that_is_no_setting_renames_them_too():
    class Plain(cl.Method):
        def __init__(self, strength):
            self.strength = strength

    assert job(Plain(1.0)).name == job(Plain(1.0)).name != job(Plain(2.0)).name


def test_a_sweep_runs_edited_code_again_and_keeps_both_results(sweep):
    method, edited = defined(), defined("0.25", "25")
    first, again, second, back = (sweep(job(each)) for each in (method, method, edited, defined()))
    assert [report.skipped for report in (first, again, second, back)] == [0, 1, 0, 1]
    assert measured(second.results[0]) == measured(run(edited)) != measured(back.results[0])


def test_a_checkpoint_of_edited_code_says_so(tmp_path):
    run(defined(), checkpoint=tmp_path / "run.ckpt")
    with pytest.warns(UserWarning, match="code of Mine has changed"):
        run(defined("0.25", "25"), checkpoint=tmp_path / "run.ckpt")


class MyEWC(EWC):
    pass


SHORT = {"tasks": 2, "epochs": 1}
AS_RELEASED = {"strength": EWC.strength, "importance_samples": 1000}  # no preset reached a subclass then
RELEASED_NAME = "rotated-fashion_quick_MyEWC_8501ecf4_seed{}"


def released(seed, tasks):
    trainer = cl.prepare(MyEWC, "rotated-fashion", seed=seed, device="cpu", **SHORT, **AS_RELEASED)
    for key in ("code", "preset", "processor"):
        del trainer.result.provenance[key]
    trainer.result.provenance["cltoolkit"] = "0.1.0"
    for _ in range(tasks):
        trainer.learn_task()
    return trainer


def test_a_released_sweep_goes_on_under_its_own_settings_and_later_edits_are_noticed(sweep, tmp_path, monkeypatch):
    done, begun = released(0, 2), released(1, 1)
    done.result.save(tmp_path / f"{RELEASED_NAME.format(0)}.json")
    (tmp_path / f"{RELEASED_NAME.format(1)}.ckpt").write_bytes(begun.checkpoint())
    jobs = cl.grid(MyEWC, "rotated-fashion", seeds=(0, 1), **SHORT)
    with pytest.warns(UserWarning) as said:
        report = sweep(*jobs)
    assert all(
        words in str([str(each.message) for each in said]) for words in ("which code", "importance_samples=1000")
    )
    assert report.skipped == 1 and report.results[1].tasks[0] == begun.result.tasks[0]
    assert [measured(each) for each in report.results] == [measured(done.result), measured(begun.learn_task())]

    monkeypatch.setattr(MyEWC, "stored_scalars", lambda self: 0, raising=False)
    assert sweep(jobs[0]).skipped == 0


def test_so_does_a_released_checkpoint_however_often_it_is_opened(tmp_path):
    (path := tmp_path / "run.ckpt").write_bytes((begun := released(0, 1)).checkpoint())
    expected = measured(begun.learn_task())
    for _ in range(2):
        with pytest.warns(UserWarning, match="earlier preset"):
            assert measured(cl.run(MyEWC, "rotated-fashion", device="cpu", checkpoint=path, **SHORT)) == expected


def test_own_data_with_the_name_of_a_benchmark_takes_neither_its_presets_nor_its_command():
    images, labels = cl.data.load("split-fashion").tasks[0].train.take(slice(40))
    own = cl.data.from_arrays(images, labels, tasks=1, name="split-cifar100")
    assert cl.Job("gpm", own).all_settings == cl.Job("gpm", replace(own, name="mine")).all_settings
    result = cl.run("gpm", own, epochs=1, device="cpu")
    assert cl.experiments.departures(result) == {"epochs": 1}
    with pytest.raises(ValueError, match="your own"):
        cl.command_for(result)
