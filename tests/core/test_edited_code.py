"""A stored run is the run that was asked for: after any edit of code or data, and as a release left it."""

import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from core_tools import job, measured, run, tiny_benchmark, trained
from torch import nn

import cltoolkit as cl
from cltoolkit.methods.baselines import EWC
from cltoolkit.trainers import provenance

SAMPLES = Path(__file__).parents[1] / "samples"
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


def test_a_checkpoint_of_edited_code_is_refused_and_left(tmp_path):
    run(defined(), checkpoint=(path := tmp_path / "run.ckpt"))
    before = path.read_bytes()
    with pytest.raises(cl.FileFormatError, match="code of the method or the network has changed"):
        run(defined("0.25", "25"), checkpoint=path)
    assert path.read_bytes() == before


def own_job(method="dualgpm", data=None, **settings):
    return cl.Job(method, data or tiny_benchmark(), "quick", settings={"epochs": 1, "tasks": 2} | settings)


def edited_library(folder, monkeypatch):
    (package := folder / "package").mkdir()
    monkeypatch.setattr(provenance, "_PACKAGE", package)

    def make(version):
        (package / "api.py").write_text(f"K = {version}")
        return own_job()

    return make


def list_in_a_dict(folder, monkeypatch):
    config = {"widths": [], "log": []}

    def body():
        config["log"].append("made")
        layers = [nn.Flatten()]
        for width in config["widths"]:
            layers.append(nn.Linear(72, width))
        return nn.Sequential(*layers)

    return lambda version: config.update(widths=[4 + version]) or own_job(network=body)


def imported_module(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_losses", module := types.ModuleType("my_losses"))

    class Importing(cl.Method):
        def loss(self, *step):
            from my_losses import scaled

            return scaled(super().loss(*step))

    return lambda version: exec(f"def scaled(x): return x / {version}", vars(module)) or own_job(Importing)


def weights(version):
    return nn.Linear(72, 4).state_dict() | {"weight": torch.full((4, 72), 1 + version / 100), "bias": torch.zeros(4)}


def file_of_weights(folder, monkeypatch):
    def body():
        (layer := nn.Linear(72, 4)).load_state_dict(torch.load(folder / "weights.pt"))
        return nn.Sequential(nn.Flatten(), layer)

    return lambda version: torch.save(weights(version), folder / "weights.pt") or own_job(network=body)


def file_of_a_method(folder, monkeypatch):
    class Taught(cl.Method):
        def setup(self):
            self._teacher = torch.load(folder / "weights.pt")

    return lambda version: torch.save(weights(version), folder / "weights.pt") or own_job(Taught)


ROWS, LABELS = np.random.default_rng(0).normal(size=(200, 12)), np.arange(200) % 4


def labels(folder, monkeypatch):
    return lambda version: own_job(data=cl.data.from_arrays(ROWS, LABELS + version, tasks=2))


def headings(folder, monkeypatch):
    return lambda version: own_job(data=cl.data.from_arrays(pd.DataFrame(ROWS).add_prefix(version), LABELS, tasks=2))


def shape(folder, monkeypatch):
    def make(version):
        images = ROWS.reshape(200, 2 + version, -1)
        return own_job(data=cl.data.from_arrays(images, LABELS, tasks=2), network="mlp")

    return make


@pytest.mark.parametrize(
    "edit",
    [edited_library, list_in_a_dict, imported_module, file_of_weights, file_of_a_method, labels, headings, shape],
)
def test_after_any_edit_a_sweep_runs_again_and_replaces_nothing_and_a_checkpoint_is_refused(
    edit, sweep, tmp_path, tmp_path_factory, monkeypatch
):
    make = edit(elsewhere := tmp_path_factory.mktemp("own"), monkeypatch)

    def run_with_checkpoint(each):
        cl.run(each.method, each.benchmark, "quick", device="cpu", checkpoint=elsewhere / "run.ckpt", **each.settings)

    assert [sweep(make(1)).skipped for _ in range(2)] == [0, 1]
    run_with_checkpoint(make(1))
    ((first, content),) = ((path, path.read_bytes()) for path in tmp_path.iterdir())
    reports = [sweep(make(version)) for version in (2, 2, 1)]
    assert [(len(report.results), report.skipped) for report in reports] == [(1, 0), (1, 1), (1, 1)]
    assert first.read_bytes() == content and len(list(tmp_path.iterdir())) == 2
    run_with_checkpoint(make(1))
    with pytest.raises(cl.FileFormatError, match=r"changed|other weights"):
        run_with_checkpoint(make(2))


def test_another_machines_rounding_of_the_first_weights_is_no_edit():
    here = provenance.identity(
        (trainer := own_job(network=lambda: nn.Sequential(nn.Flatten(), nn.Linear(72, 500))).prepare("cpu")).result
    )
    for size, differs in ((2e-7, False), (1e-3, True)):
        with torch.no_grad():
            (weight,) = trainer.network.shared_weights()
            weight *= 1 + size * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
        assert bool(provenance.differences(here | {"start": provenance.sketches(trainer.method)}, here)) == differs


def test_a_file_of_another_run_is_not_taken_for_this_one(sweep, tmp_path):
    sweep(job("gpm"))
    shutil.move(tmp_path / f"{job('gpm').name}.json", tmp_path / f"{job('api').name}.json")
    assert [result.method for result in sweep(job("api")).results] == ["api"]


def test_a_kept_model_that_is_behind_its_result_is_finished(sweep, tmp_path):
    sweep(job("gpm"))
    (tmp_path / f"{job('gpm').name}.ckpt").write_bytes(trained("gpm", learn=1).checkpoint())
    with ThreadPoolExecutor(1) as thread:
        report = cl.sweep([job("gpm")], tmp_path, executor=thread, device="cpu", keep_models=True)
    assert measured(cl.load_model(*report.checkpoints).result) == measured(*report.results)


def test_a_checkpoint_that_a_run_is_using_is_refused_to_another(tmp_path):
    def second_run(done, total):
        with pytest.raises(ValueError, match=r"Another run is using .*run\.ckpt"):
            run("gpm", checkpoint=tmp_path / "run.ckpt")

    run("gpm", checkpoint=tmp_path / "run.ckpt", progress=second_run)
    assert [path.name for path in tmp_path.iterdir()] == ["run.ckpt"]


@pytest.mark.parametrize("checkpoint", [None, False])
def test_above_quick_scale_the_result_is_kept_and_the_call_says_where(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CLTOOLKIT_CACHE", str(tmp_path))
    for _ in range(2):
        result = cl.run("gpm", tiny_benchmark(), "laptop", device="cpu", epochs=1, checkpoint=checkpoint)
        assert cl.load_result(capsys.readouterr().out.split("is kept in ")[1].strip()) == result
    assert len(list(tmp_path.rglob("*.*"))) == 1


def test_an_unfinished_run_on_a_table_that_is_now_read_differently_says_why_it_cannot_go_on(sweep, tmp_path):
    """The sample is release 0.2's, on these rows."""
    kinds = np.arange(120) % 6
    same = cl.Job("gpm", cl.data.from_arrays(np.eye(6)[kinds], kinds % 4, tasks=2), "quick", 0, {"widths": (4, 4)})
    (sample,) = (SAMPLES / "table-0.2").iterdir()
    path = shutil.copy(sample, tmp_path)
    assert len(cl.load_model(path).predict(np.eye(6))) == 6
    with pytest.raises(cl.FileFormatError, match="now read more exactly"):
        cl.run("gpm", same.benchmark, "quick", checkpoint=path, **same.settings)
    with pytest.warns(UserWarning, match="now read more exactly"):
        assert len(sweep(same).results) == 1


class MyEWC(EWC):
    pass


SHORT = {"tasks": 2, "epochs": 1}
AS_RELEASED = {"strength": EWC.strength, "importance_samples": 1000}  # no preset reached a subclass then
RELEASED_NAME = "rotated-fashion_quick_MyEWC_8501ecf4_seed{}"


def released(seed, tasks):
    trainer = cl.prepare(MyEWC, "rotated-fashion", seed=seed, device="cpu", **SHORT, **AS_RELEASED)
    for key in ("code", "preset", "processor", "library", "labels", "start"):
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
    with pytest.warns(UserWarning, match="importance_samples=1000"):
        report = sweep(*jobs)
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
