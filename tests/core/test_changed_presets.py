"""What release 0.1 stored under a preset that has changed since goes on under the settings that it began with."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from core_tools import job, measured, run, tiny_benchmark

import cltoolkit as cl
from cltoolkit import figures
from cltoolkit.figures.sources import CIFAR, SUPER, Need

THEN = {"epochs": 5, "milestones": (4,), "batch_size": 64, "lr": 0.02}
RELEASED_NAMES = {"api": "cifar100-sup_laptop_api_64a8cde0_seed0", "gpm": "cifar100-sup_laptop_gpm_29e141d4_seed0"}


@pytest.fixture(autouse=True)
def tiny_data(monkeypatch):
    tiny = replace(tiny_benchmark(8, tasks=2), name=SUPER)
    monkeypatch.setattr(cl.data, "load", lambda name: tiny)


def begun(method, **settings):
    trainer = cl.prepare(method, SUPER, device="cpu", **THEN | settings)
    trainer.result.provenance["cltoolkit"] = "0.1.0"
    trainer.learn_task()
    return trainer


@pytest.mark.parametrize(("method", "own"), [("gpm", {}), ("er", {"lr": 0.1})])
def test_a_checkpoint(method, own, tmp_path):
    (path := tmp_path / "run.ckpt").write_bytes((trainer := begun(method, **own)).checkpoint())
    with pytest.warns(UserWarning, match="earlier preset, and keeps .*epochs=5"):
        resumed = cl.run(method, SUPER, device="cpu", checkpoint=path)
    assert measured(resumed) == measured(trainer.learn_task())


def test_a_sweep_while_a_new_seed_takes_todays_preset(tmp_path):
    (tmp_path / f"{RELEASED_NAMES['gpm']}.ckpt").write_bytes((trainer := begun("gpm")).checkpoint())
    with pytest.warns(UserWarning, match="earlier preset"), ThreadPoolExecutor(1) as here:
        old, new = cl.sweep(cl.grid("gpm", SUPER, seeds=(0, 1)), tmp_path, device="cpu", executor=here).results
    assert measured(old) == measured(trainer.learn_task())
    assert new.settings["epochs"] == 10


def test_a_folder_of_runs_for_the_figures_with_the_methods_that_it_lacks(tmp_path):
    source = figures.Source(folder=tmp_path)
    assert {job.all_settings["epochs"] for job in source.jobs(Need("api", SUPER))} == {10}
    begun("api").learn_task().save(tmp_path / f"{RELEASED_NAMES['api']}.json")
    assert len(source.results(Need("api", SUPER))) == 1
    assert source.jobs(Need("gpm", SUPER))[0].name == RELEASED_NAMES["gpm"]
    assert {job.all_settings["epochs"] for job in source.jobs(Need("rkr", SUPER))} == {5}


def test_a_sweep_of_a_method_that_was_tuned_again(monkeypatch, tmp_path):
    monkeypatch.setattr(cl.data, "load", lambda name: replace(tiny_benchmark(8, tasks=2), name=CIFAR))
    small = {"network": "mlp", "widths": (8, 8), "epochs": 1}
    then = cl.Job("afec", CIFAR, settings=small | {"strength": 20.0, "expansion_strength": 1.0})
    trainer = then.prepare("cpu")
    trainer.result.provenance["cltoolkit"] = "0.1.0"
    trainer.learn_task()
    (tmp_path / f"{then.name}.ckpt").write_bytes(trainer.checkpoint())
    with pytest.warns(UserWarning, match="keeps strength=20.0"), ThreadPoolExecutor(1) as here:
        jobs = cl.grid("afec", CIFAR, seeds=(0, 1), **small)
        old, new = cl.sweep(jobs, tmp_path, device="cpu", executor=here).results
    assert measured(old) == measured(trainer.learn_task())
    assert new.settings["strength"] == 80.0


def test_only_a_folder_that_has_that_methods_earlier_runs_goes_on_with_them(tmp_path):
    source = figures.Source(folder=tmp_path)
    (tmp_path / f"{cl.Job('api', CIFAR).name}.json").touch()
    assert {job.all_settings["strength"] for job in source.jobs(Need("afec"))} == {80.0}
    (tmp_path / "split-cifar100_laptop_afec_2915ae9e_seed0.json").touch()
    assert {job.all_settings["strength"] for job in source.jobs(Need("afec"))} == {20.0}


def test_a_run_that_chose_an_earlier_value_today_is_not_taken_for_the_default(tmp_path):
    with ThreadPoolExecutor(1) as here:
        for chosen, history in (({"history": "sum"}, "sum"), ({}, "base")):
            report = cl.sweep([job("gpm+sd", **chosen)], tmp_path, device="cpu", executor=here)
            assert (report.skipped, report.results[0].settings["history"]) == (0, history)
    run("gpm+sd", history="sum", checkpoint=tmp_path / "run.ckpt")
    with pytest.raises(cl.FileFormatError, match="history is 'sum'"):
        run("gpm+sd", checkpoint=tmp_path / "run.ckpt")


def test_an_automatic_checkpoint_is_found_under_its_earlier_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_CACHE", str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints" / f"{RELEASED_NAMES['gpm']}.ckpt").write_bytes((trainer := begun("gpm")).checkpoint())
    with pytest.warns(UserWarning, match="earlier preset"):
        assert measured(cl.run("gpm", SUPER, device="cpu")) == measured(trainer.learn_task())
