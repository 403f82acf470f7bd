"""Which BatchNorm statistics a run is tested with, and the other settings that follow the user's."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import identical, measured, prepare, tiny_benchmark, trained
from torch import nn

import cltoolkit as cl
from cltoolkit import plots
from cltoolkit.methods import Projection
from cltoolkit.trainers import evaluate

CIFAR = "split-cifar100"


def make_body():
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 64), nn.BatchNorm1d(64), nn.ReLU())


@pytest.fixture(scope="module")
def domains():
    """The same clothes as they are, in negative, and faded."""
    sample = cl.data.fashion_sample().train.subset(slice(None, None, 4))
    images, labels = F.avg_pool2d(sample.images.float(), 2).numpy() / 64 - 1, sample.labels.numpy()
    shifted = (images, -images, 0.3 * images + 4)
    return cl.data.from_tasks([((each[n::3], labels[n::3]), None) for n, each in enumerate(shifted)])


@pytest.mark.parametrize("method", ["finetune", "lwf", "er"])
def test_on_own_data_the_default_scores_as_the_true_statistics_would(method, domains):
    trainer = cl.prepare(method, domains, network=make_body, device="cpu", epochs=5)
    while not trainer.finished:
        trainer.learn_task()
    informed, scores = copy.deepcopy(trainer.network), []
    for index, task in enumerate(domains.tasks):  # with the old tasks' own images, which a run may not keep
        informed.store_statistics(task.train.take()[0], index)
        scores.append(evaluate(informed, task.test, index, trainer.settings)[0])
    stale = cl.run(method, domains, network=make_body, device="cpu", epochs=5, norm="stored", progress=False)
    assert trainer.result.acc == pytest.approx(np.mean(scores), abs=2)
    assert stale.acc < trainer.result.acc - 2


def test_replay_that_holds_all_the_old_inputs_has_their_exact_statistics():
    trainer = cl.prepare("er", tiny_benchmark(), network="convnet", device="cpu", epochs=1)
    for _ in range(3):
        trainer.learn_task()
    informed = copy.deepcopy(trainer.network)
    informed.store_statistics(trainer.task(0).train.take()[0], 0)
    for ours, true in zip(trainer.network.norms, informed.norms, strict=True):
        assert torch.allclose(ours.mean[0], true.mean[0], atol=1e-4)
        assert torch.allclose(ours.variance[0], true.variance[0], rtol=1e-2)


@pytest.mark.parametrize("scale", ["quick", "laptop", "paper"])
def test_no_default_for_own_data_or_an_own_network_depends_on_the_batch(scale):
    for method in cl.METHODS:
        jobs = [cl.Job(method, tiny_benchmark(), scale)]
        jobs.append(cl.Job(method, "split-fashion" if scale == "quick" else CIFAR, scale, 0, {"network": make_body}))
        assert {job.all_settings["norm"] for job in jobs} <= {"stored", "refreshed"}


def test_refreshed_statistics_change_no_weight_and_stay_put_where_the_weights_do():
    class Frozen(cl.Method):
        def trainable(self, task):
            return list(self.network.heads[task.index].parameters())

    for method, alike in (("finetune", False), (Frozen, True)):
        stored, refreshed = (trained(method, "convnet", norm=norm).network for norm in ("stored", "refreshed"))
        assert identical(list(stored.parameters()), list(refreshed.parameters()))
        assert torch.allclose(stored.norms[1].mean, refreshed.norms[1].mean, atol=1e-6) == alike


@pytest.mark.parametrize("method", ["er", "den"])
def test_a_run_with_refreshed_statistics_resumes_exactly(method):
    unbroken, resumed = trained(method, "convnet", learn=2), prepare(method, "convnet")
    resumed.resume(unbroken.checkpoint())
    assert resumed.settings.norm == "refreshed" and measured(resumed.learn_task()) == measured(unbroken.learn_task())
    assert identical(resumed.network.state_dict(), unbroken.network.state_dict())


@pytest.mark.parametrize(
    ("method", "settings", "norm"),
    [
        *((method, {}, "batch") for method in ("finetune", "ewc", "mas", "afec", "lwf", "er", "den")),
        ("dualgpm", {}, "stored"),
        ("dualgpm", {"epsilon": 0.99}, "stored"),
        ("dualgpm", {"epsilon": 0.9}, "batch"),
        (Projection(cl.methods.WithMemory(0.9, make=cl.GPM)), {}, "batch"),
        ("gpm", {"zeta": 0.1}, "batch"),
        ("gpm+sd", {"zeta_shared": 0.1}, "batch"),
        ("finetune", {"norm": "stored"}, "stored"),
    ],
)
def test_on_the_papers_benchmarks_moving_activations_get_the_papers_statistics(method, settings, norm):
    assert cl.Job(method, CIFAR, settings=settings).all_settings["norm"] == norm


def test_tables_and_plots_say_when_runs_were_tested_differently():
    finetune, er, api = (cl.recorded(method, CIFAR) for method in ("finetune", "er", "api"))
    assert "norm" not in cl.table(finetune + er) and "statistics" not in plots.source_label(finetune + er)
    assert cl.table(finetune + api).norm.tolist() == ["batch", "stored"]
    assert "batch statistics for finetune" in plots.source_label(finetune + api)


@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("dualgpm", {"samples": 2000}, {"layer_samples": (192, 800, 2000, 2000, 2000)}),
        (Projection(samples=500), {}, {"layer_samples": (48, 200, 500, 500, 500)}),
        ("dualgpm", {"samples": 2000, "layer_samples": (9,) * 5}, {"layer_samples": (9,) * 5}),
        ("dualgpm", {"epochs": 50}, {"milestones": (40,)}),
        ("dualgpm", {"epochs": 50, "milestones": (4,)}, {"milestones": (4,)}),
    ],
)
def test_the_preset_follows_what_the_user_sets(method, settings, expected):
    assert expected.items() <= cl.Job(method, CIFAR, settings=settings).all_settings.items()


@pytest.mark.parametrize(
    "chosen", [{"epochs": 50}, {"epochs": 50, "milestones": (4,)}, {"epsilon": 0.9, "norm": "stored"}]
)
def test_departures_name_what_was_chosen_and_not_what_followed(chosen):
    run = cl.recorded("dualgpm", CIFAR)[0]
    settings = cl.Job("dualgpm", CIFAR, settings=chosen | {"tasks": 20}).all_settings
    assert cl.experiments.departures(replace(run, settings=settings)) == chosen
