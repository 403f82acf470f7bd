"""The training loop, and the `paper` presets against the protocols of the papers and of their authors' code."""

import copy
import gc
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import PROJECTION_METHODS, assert_close, identical, measured, prepare, run, tiny_benchmark, trained

import cltoolkit as cl
from cltoolkit.experiments.presets import OWN_DATA, PROTOCOLS
from cltoolkit.models import build_network
from cltoolkit.settings import Settings

SGD_METHODS = ["gpm", "dualgpm", "api", "trgp", "gpm+sd", "trgp+sd"]
CIFAR = {"lr": 0.01, "patience": 6, "lr_divisor": 2, "min_lr": 1e-5, "samples": 125}
ALEXNET = CIFAR | {"network": "alexnet", "epochs": 200, "layer_samples": (24, 100, 100, 125, 125)}
RESNET = {"network": "resnet18", "lr": 0.1, "samples": 100}
PAPERS = {  # the settings; then the number of tasks, the first ε and its step
    "split-cifar100": (ALEXNET, 20, 0.97, 0.0015),
    "split-cifar100-10": (ALEXNET, 10, 0.97, 0.003),
    "cifar100-sup": (CIFAR | {"network": "lenet", "epochs": 50, "layer_samples": (24, 100, 125, 125)}, 20, 0.98, 0.001),
    "split-miniimagenet": (RESNET | {"epochs": 10, "patience": 0}, 20, 0.985, 0.0003),
    "five-datasets": (RESNET | {"epochs": 100, "patience": 5, "lr_divisor": 3, "min_lr": 1e-3}, 5, 0.965, 0),
}
EVERYWHERE = {"optimizer": "sgd", "momentum": 0, "weight_decay": 0, "batch_size": 64, "validation": 0.05}
EVERYWHERE |= {"restore_best": True, "norm": "batch", "augment": False, "milestones": (), "widths": (), "dropout": ()}


def assert_has(settings, expected):
    assert {name: settings[name] for name in expected} == expected


@pytest.mark.parametrize("benchmark", PAPERS)
def test_the_paper_presets_follow_the_papers(benchmark):
    expected, tasks, first, step = PAPERS[benchmark]
    for method in SGD_METHODS:
        job = cl.Job(method, benchmark, "paper")
        assert_has(job.all_settings, EVERYWHERE | expected)
        thresholds = [job.configured()[0].protection.threshold(task, tasks) for task in range(tasks)]
        assert thresholds == pytest.approx(first + step * np.arange(tasks))


@pytest.mark.parametrize("benchmark", ["split-miniimagenet", "five-datasets"])
def test_the_resnets_sample_counts_go_to_the_right_layers(benchmark):
    counts = cl.Job("gpm", benchmark, "paper").all_settings["layer_samples"]
    layers = build_network(Settings(network="resnet18"), (3, 32, 32), [2]).layers.values()
    by_kernel = {1: [], 3: []}
    for layer, count in zip(layers, counts, strict=True):
        by_kernel[layer.kernel_size[0]].append(count)
    assert by_kernel == {3: [10] * 8 + [50] * 3 + [100] * 6, 1: [10, 50, 100]}


def test_the_methods_own_paper_presets_follow_the_papers():
    def paper(method, benchmark="split-cifar100"):
        return cl.Job(method, benchmark, "paper").all_settings

    assert_has(paper("api"), {"K": 10, "rho": 0.5, "grr_batches": None, "start": "authors", "rounding": "up"})
    assert_has(paper("api", "five-datasets"), {"start": "zero"})
    assert_has(paper("api+sgp"), {"lr": 0.05, "min_lr": 5e-5, "alpha": 10, "start": "authors"})
    assert_has(paper("sgp", "cifar100-sup"), {"lr": 0.01, "alpha": 3})
    assert_has(paper("adns"), {"first_lr": 1e-4, "lr": 5e-5, "head_lr": 1e-3, "norm_lr": 5e-4})
    for job in (cl.Job("afec", name, scale) for name in cl.data.BENCHMARKS for scale in PROTOCOLS[name]):
        assert job.all_settings["expansion_strength"] == pytest.approx(job.all_settings["strength"] / 10_000)
    assert_has(paper("trgp"), {"trusted_tasks": 2, "trust_threshold": 0.5, "trust_samples": 125})
    assert_has(paper("trgp", "five-datasets"), {"trust_samples": 500})
    sd = {"epsilon_shared": 0.99, "epsilon_residual": 0.94, "zeta_shared": 1e-6, "zeta_residual": 5e-5}
    assert_has(paper("gpm+sd"), sd)
    adam = {"network": "preact-resnet18", "widths": (), "norm": "running", "augment": True, "validation": 0}
    adam |= {"optimizer": "adam", "lr": 5e-5, "first_lr": 1e-4, "norm_lr": 5e-4, "head_lr": 1e-3, "weight_decay": 5e-5}
    adam |= {"epochs": 80, "milestones": (30, 60), "lr_divisor": 2, "patience": 0, "restore_best": False}
    adam |= {"norm_penalty": 100, "scale_step": True, "layer_samples": ()}
    for method in ("adam-nscl", "adam-nscl+sd"):
        assert_has(paper(method), adam | {"batch_size": 16, "cutoff": 30})
        assert_has(paper(method, "split-cifar100-10"), adam | {"batch_size": 32, "cutoff": 10})


@pytest.mark.parametrize("method", cl.METHODS)
def test_tasks_and_epochs_change_no_other_setting_of_any_preset(method):
    for benchmark, scales in PROTOCOLS.items():
        for scale in scales:
            names = (method, tiny_benchmark() if benchmark == OWN_DATA else benchmark, scale)
            short = cl.Job(*names, settings={"tasks": 2, "epochs": 1})
            assert short.all_settings == cl.Job(*names).all_settings | {"tasks": 2, "epochs": 1}


@pytest.mark.parametrize("benchmark", PAPERS)
def test_every_preset_fits_its_benchmarks_images(benchmark):
    shape, fitted = (3, 84, 84) if "imagenet" in benchmark else (3, 32, 32), set()
    for scale in PROTOCOLS[benchmark]:
        for method in PROJECTION_METHODS:
            configured, settings = cl.Job(method, benchmark, scale).configured()
            if (key := (settings.network, settings.widths, configured.layer_samples)) not in fitted:
                assert len(configured.layer_samples) in (0, len(build_network(settings, shape, [5]).layers))
                fitted.add(key)


@pytest.mark.parametrize("method", PROJECTION_METHODS)
def test_every_projection_method_learns_and_remembers_at_its_quick_preset(method):
    result = cl.run(method, "permuted-fashion", device="cpu", tasks=2)
    assert result.accuracy.diagonal().min() > 50  # chance is 10
    assert result.bwt > -5


def test_the_usual_scale_is_quick_for_bundled_data_and_laptop_for_the_rest():
    for benchmark in cl.data.BENCHMARKS:
        assert cl.Job("gpm", benchmark).scale == ("quick" if benchmark.endswith("-fashion") else "laptop")


def test_a_shortened_run_is_the_start_of_the_full_one(monkeypatch):
    full, update, epsilons = run("api", "alexnet", epsilon=0.7, ramp=1.0), cl.DualGPM.update, []
    monkeypatch.setattr(cl.DualGPM, "update", lambda *arguments: epsilons.append(arguments[2]) or update(*arguments))
    assert measured(run("api", "alexnet", epsilon=0.7, ramp=1.0, tasks=2)) == measured(full)[:2]
    assert epsilons == pytest.approx([0.7] * 5 + [0.8] * 5)  # the benchmark has three tasks


def test_finetuning_is_plain_sgd():
    trainer = prepare("finetune", benchmark=tiny_benchmark(train=8), epochs=3, validation=0.0)
    network, (images, labels) = copy.deepcopy(trainer.network), trainer.task(0).train.take()
    optimizer = torch.optim.SGD(network.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        F.cross_entropy(network(images, 0), labels).backward()
        optimizer.step()
    result = trainer.learn_task()
    for ours, theirs in zip(trainer.network.parameters(), network.parameters(), strict=True):
        assert_close(ours, theirs, 1e-6)
    images, labels = trainer.benchmark.tasks[0].test.take()
    assert result.acc == pytest.approx(100 * float((network(images, 0).argmax(1) == labels).float().mean()), abs=1e-3)


class Watched(cl.Method):
    """Notes the rate and the weights of each step."""

    def before_task(self, task):
        self.rates, self.weights = [], []

    def step(self, optimizer):
        optimizer.step()
        self.rates.append(optimizer.param_groups[0]["lr"])
        self.weights.append(self.network.body.fc1.weight.detach().clone())


def with_validation_losses(monkeypatch, losses, **settings):
    """A run of one step an epoch, whose validation loss follows a script."""
    script = iter(losses)
    monkeypatch.setattr("cltoolkit.trainers.method.evaluate", lambda *arguments: (0.0, next(script)))
    return trained(Watched, benchmark=tiny_benchmark(train=8), validation=0.25, learn=1, **settings)


def test_the_papers_schedule_stops_after_61_epochs_at_the_earliest_and_restarts_with_each_task(monkeypatch):
    schedule = {name: CIFAR[name] for name in ("lr", "patience", "lr_divisor", "min_lr")}
    trainer = with_validation_losses(monkeypatch, [1.0] * 122, epochs=200, **schedule)
    assert trainer.learn_task().series("epochs").tolist() == [61, 61]
    assert trainer.method.rates == pytest.approx([0.01, *np.repeat(0.01 / 2 ** np.arange(10), 6)])


@pytest.mark.parametrize(("restore_best", "kept"), [(True, 5), (False, 7)])
def test_a_new_best_resets_the_patience_and_the_best_weights_are_restored(monkeypatch, restore_best, kept):
    settings = {"epochs": 8, "lr": 0.09, "patience": 2, "lr_divisor": 3, "restore_best": restore_best}
    trainer = with_validation_losses(monkeypatch, [5, 6, 4, 6, 6, 3, 3, 4], **settings)
    assert trainer.method.rates == pytest.approx([0.09] * 5 + [0.03] * 3)
    final = trainer.network.body.fc1.weight
    assert [torch.equal(final, weights) for weights in trainer.method.weights] == [n == kept for n in range(8)]


def test_milestones_divide_the_rate_after_their_epochs(monkeypatch):
    trainer = with_validation_losses(monkeypatch, [], epochs=4, lr=0.08, milestones=(1, 3), lr_divisor=2)
    assert trainer.method.rates == pytest.approx([0.08, 0.04, 0.04, 0.02])


def test_validation_images_are_a_seeded_twentieth_of_the_training_images():
    def pictures(split):
        return {image.numpy().tobytes() for image in split.images}

    benchmark = tiny_benchmark(train=2500, tasks=1)
    task, again, other = (prepare("gpm", "mlp", benchmark, seed=seed, validation=0.05).task(0) for seed in (0, 0, 1))
    assert (len(task.train), len(task.validation)) == (2375, 125)
    assert pictures(task.train) | pictures(task.validation) == pictures(benchmark.tasks[0].train)
    assert pictures(task.validation) == pictures(again.validation) != pictures(other.validation)


def test_augmentation_crops_a_black_padded_image_and_flips_it():
    task = prepare("finetune", benchmark=tiny_benchmark(train=1), augment=True).task(0)
    padded = (F.pad(task.train.images[0], (4,) * 4) - task.train.mean) / task.train.std
    crops = torch.stack([padded[:, top : top + 6, left : left + 6] for top in range(9) for left in range(9)])
    candidates = torch.cat([crops, crops.flip(3)]).flatten(1)
    torch.manual_seed(0)
    drawn = torch.cat([task.sample(1)[0] for _ in range(1500)]).flatten(1)
    distances, which = torch.cdist(drawn, candidates, p=1).min(1)
    assert distances.max() < 1e-4
    assert len(which.unique()) == 2 * 81


def test_a_seed_fixes_the_run_and_the_users_random_stream_is_left_alone():
    torch.manual_seed(1)
    state, first = torch.get_rng_state(), trained("api", "alexnet", seed=3)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(2)
    with torch.no_grad():
        again = trained("api", "alexnet", seed=3)
    assert identical(again.network.state_dict(), first.network.state_dict())
    assert measured(run("api", "alexnet", seed=4)) != measured(first.result)


def test_a_diverging_loss_is_named_and_leaves_the_memories_and_finished_tasks_alone():
    trainer = trained("dualgpm", learn=1)
    memories = copy.deepcopy(trainer.method.state_dict()["memories"])
    trainer.network.heads[1].weight.data *= 1e12
    with pytest.raises(cl.DivergenceError, match=r"task 2.*Lower lr \(now 0.05\)"):
        trainer.learn_task()
    assert identical(trainer.method.state_dict()["memories"], memories)
    assert trainer.result.accuracy.shape == (1, 1)
    with pytest.raises(ValueError, match="stopped inside a task"):
        trainer.learn_task()


@pytest.mark.parametrize("lr", [1e6, 1e30])
def test_too_high_a_rate_diverges_clearly(lr):
    with pytest.raises(cl.DivergenceError, match="task 1"):
        run("dualgpm", lr=lr)


def test_a_failed_memory_update_names_the_layer_and_the_task():
    trainer = trained("dualgpm", learn=1)
    trainer.network.body.fc1.weight.data.fill_(torch.nan)
    with pytest.raises(ValueError, match=r"layer fc2 after task 2.*NaN"):
        trainer.method.after_task(trainer.task(1))


@dataclass
class Shrinking(cl.Method):
    factor: float = 0.5

    def after_task(self, task):
        self.network.body.fc1.weight.data *= self.factor
        self.record(size=self.network.body.fc1.weight.norm())


def test_the_fields_of_a_users_method_are_settings():
    usual, changed = run(Shrinking, tasks=1), run(Shrinking(), factor=0.25, tasks=1)
    assert (changed.method, changed.settings["factor"]) == ("Shrinking", 0.25)
    assert usual.series("size") == pytest.approx(2 * changed.series("size"), rel=1e-4)


@pytest.mark.parametrize("method", cl.METHODS)
def test_no_tensor_is_kept_from_every_step(method, request):
    """Even a scalar a step splits the heap: a task at `paper` scale then grows by gigabytes."""
    trainer, counts = prepare(method, epochs=6, batch_size=4, tasks=2), []
    gc.freeze()  # so that only the objects made from here on are listed
    request.addfinalizer(gc.unfreeze)

    def count_tensors(progress):
        gc.collect()
        counts.append((progress.split(",")[0], sum(type(each) is torch.Tensor for each in gc.get_objects())))

    trainer.show_progress = count_tensors
    while not trainer.finished:
        trainer.learn_task()
    after = dict(counts)  # of the last task and phase that trained
    assert after["epoch 6"] <= after["epoch 3"]


def test_no_tensor_is_kept_from_the_steps_of_one_epoch(request):
    counts = []

    class Counting(cl.Method):
        def step(self, optimizer):
            counts.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
            super().step(optimizer)

    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    prepare(Counting, batch_size=3).learn_task()
    assert len(counts) > 5 and counts[-2] <= counts[1]
