"""What API, TRGP and Adam-NSCL add to projection, and what projection achieves on real images."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import (
    IMAGE_SIZES,
    assert_basis_of,
    assert_close,
    identical,
    prepare,
    randn,
    run,
    tiny_benchmark,
    trained,
)

import cltoolkit as cl
from cltoolkit.memories import TRGPMemory
from cltoolkit.methods.trust_region import TrustRegion
from cltoolkit.models import NETWORKS

DOUBLE = tiny_benchmark(dtype=torch.float64)


def test_dualgpm_remembers_rotated_fashion_and_finetuning_does_not():
    finetune, dualgpm = (cl.run(method, "rotated-fashion", device="cpu") for method in ("finetune", "dualgpm"))
    assert finetune.accuracy.shape == (20, 20)
    assert finetune.bwt < -20
    assert dualgpm.bwt > -2
    assert dualgpm.acc >= finetune.acc + 20
    assert (dualgpm.stored < dualgpm.ranks).any()


@pytest.mark.parametrize("method", ["gpm", "dualgpm", "api", "api-equal", "trgp"])
@pytest.mark.parametrize("network", ["mlp", "convnet"])
def test_protecting_all_of_the_energy_leaves_old_outputs_exactly_alone(method, network):
    trainer = prepare(method, network, tiny_benchmark(train=6, dtype=torch.float64), epsilon=1.0, epochs=3)
    trainer.network.double()
    images, outputs, weights = [trainer.task(index).train.take()[0] for index in range(3)], [], []
    for index in range(3):
        trainer.learn_task()
        outputs.append(trainer.network(images[index], index).detach())
        weights.append(trainer.network.body.fc1.weight.detach().clone())
    assert not torch.equal(weights[1], weights[0])
    for index in range(2):
        assert_close(trainer.network(images[index], index), outputs[index], 1e-6)


def test_each_layer_remembers_its_own_share_of_the_sampled_images():
    trainer = trained("gpm", "convnet", layer_samples=(2, 5, 11), samples=9, learn=0)
    counts = [summary.count for summary in trainer.method.collect_inputs(trainer.task(0)).values()]
    assert counts == [2 * 6 * 6, 5 * 3 * 3, 9]


@pytest.mark.parametrize(
    ("grr", "settings", "expected"),
    [
        (0.24, {}, 3),
        (0.37, {}, 1),
        (0.25, {}, 3),
        (0.46, {}, 0),
        (0.9, {}, 0),
        (0.0, {}, 5),
        (0.37, {"rounding": "up"}, 2),
        (0.5, {"rounding": "up"}, 0),
        (0.25, {"rho": 1.0, "K": 20}, 15),
        (0.0, {"K": 0}, 0),
    ],
)
def test_added_channels_are_api_eq_11(grr, settings, expected):
    assert cl.added_channels(grr, **settings) == expected


@pytest.mark.parametrize("network", NETWORKS)
def test_expanding_changes_no_output_and_a_task_reads_only_the_columns_it_had(network):
    benchmark = tiny_benchmark(IMAGE_SIZES.get(network, 6), train=8)
    trainer = trained("api-equal", network, benchmark, C=2, learn=2)
    model, images = trainer.network, benchmark.tasks[0].test.take()[0]
    outputs = [model(images, task) for task in range(3)]
    widths = [layer.weight.shape[1] for layer in model.layers.values()]

    trainer.method.before_task(trainer.task(2))
    assert [layer.weight.shape[1] for layer in model.layers.values()] == [width + 2 for width in widths]
    for task in range(3):
        assert_close(model(images, task), outputs[task], 1e-5)

    for layer, width in zip(model.layers.values(), widths, strict=True):
        layer.weight.data[:, width:] = torch.nan
        layer.input_map.mixes[2].data.fill_(torch.nan)
    for task in range(2):
        assert_close(model(images, task), outputs[task], 1e-5)
    assert model(images, 2).isnan().all()


def test_api_grows_by_eq_11_and_counts_as_the_paper_does():
    result = run("api", "convnet", rho=0.9, K=10)
    added, before = result.series("added_channels"), result.series("grr_before")
    assert not added[0].any()
    assert added[1:].all()
    assert np.array_equal(added[1:], np.floor(10 * (0.9 - before[1:]) + 0.5))
    assert (result.grr[1:] > before[1:]).all()

    channels, outputs, kernel = np.array([2, 3, 16]), np.array([3, 4, 10]), np.array([9, 9, 1])
    dims, parameters = (channels + added.cumsum(0)) * kernel, added.cumsum(0) @ (outputs * kernel + channels)
    assert np.array_equal(result.series("dims"), dims)
    assert np.array_equal(result.memory, (dims * np.minimum(result.ranks, dims - result.ranks)).sum(1) + parameters)
    size = (outputs * channels * kernel).sum() + 2 * (3 + 4) + 3 * 30
    assert_close(result.capacity, 100 * (size + parameters) / size)


def test_api_can_grow_its_convolutions_only():
    assert run("api-equal", "convnet", growing="convolutions").series("added_channels")[1].tolist() == [1, 1, 0]


@pytest.mark.parametrize("network", ["mlp", "alexnet"])
def test_api_with_rho_at_zero_is_dualgpm(network):
    api, dualgpm = trained("api", network, rho=0.0), trained("dualgpm", network)
    weights = api.network.state_dict()
    assert all(identical(weights[name], value) for name, value in dualgpm.network.state_dict().items())
    assert np.array_equal(api.result.ranks, dualgpm.result.ranks)
    assert not api.result.series("added_parameters").any()


@pytest.mark.parametrize(("dual", "plain", "settings"), [("api", "api-gpm", {"rho": 0.8}), ("dualgpm", "gpm", {})])
def test_the_dual_form_protects_the_same_space_over_a_whole_run(dual, plain, settings):
    first, second = (trained(name, "convnet", DOUBLE, float64=True, **settings) for name in (dual, plain))
    assert (first.result.stored < second.result.stored).any()
    for name, memory in first.method.memories.items():
        assert_basis_of(memory.basis, second.method.memories[name].basis, 1e-6)


@pytest.mark.parametrize(("C", "millions"), [(1, 0.20), (2, 0.40), (3, 0.60)])
def test_equal_growth_on_alexnet_adds_the_parameters_of_api_table_4(C, millions):
    trainer = cl.prepare("api-equal", tiny_benchmark(32, 20, 2, channels=3), "quick", network="alexnet", C=C)
    method = trainer.method
    for index in range(20):
        method.adaptation.adapt(method, trainer.task(index), dict.fromkeys(method.memories, 0.0))
    added = sum(parameter.numel() for parameter in trainer.network.parameters()) - trainer.result.parameters
    assert added == 19 * C * 10_563
    assert round(added / 1e6, 2) == millions


def test_a_full_layer_has_grr_zero_and_grows_by_the_most():
    trainer = trained("api", epsilon=1.0, rho=0.5, K=10, learn=1)
    trainer.method.memories["fc2"].update(torch.eye(12), 1.0)
    task = trainer.learn_task().tasks[1]
    assert (task["grr_before"][1], task["added_channels"][1]) == (0, 5)
    assert task["grr"][1] > 0


def test_a_layer_with_no_gradient_has_grr_one_and_does_not_grow():
    trainer = trained("api", rho=1.0, learn=1)
    trainer.network.body.fc2.weight.data.zero_()  # its ReLU is dead, so no gradient reaches either layer
    task = trainer.learn_task().tasks[1]
    assert (task["grr"], task["added_channels"]) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [({}, [2, 0]), ({"trust_threshold": 0.65}, [2]), ({"trusted_tasks": 1}, [2]), ({"trust_threshold": 0.9}, [])],
)
def test_the_trust_region_is_the_top_tasks_above_the_threshold(settings, chosen):
    memory, axes = TRGPMemory(5), torch.eye(5, dtype=torch.float64)
    for own in ([0], [1], [1, 2]):
        memory.update(axes[own], 1.0)
    gradient = 7 * torch.tensor([[0.6, 0.55, 0, 0.2, 0], [0, 0, 0.5, 0, 0.0475**0.5]], dtype=torch.float64)
    assert TrustRegion(**settings).choose(gradient, memory) == chosen  # the shares are 0.6, 0.55 and 0.74


def test_trgp_remembers_the_inputs_that_the_task_really_produces():
    trainer = trained("trgp", "mlp", DOUBLE, float64=True, trust_threshold=0.0, learn=2)
    layer, memory, task = trainer.network.body.fc1, trainer.method.memories["fc1"], trainer.task(1)
    S, Q = memory.basis[:, memory.task_columns[0]], layer.input_map.scales[1][0].detach()
    inputs = task.train.take()[0].flatten(1)
    mapped = inputs + inputs @ S @ (Q - torch.eye(len(Q))).T @ S.T
    assert not torch.allclose(mapped, inputs)
    assert_close(trainer.method.collect_inputs(task)["fc1"].gram(), mapped.T @ mapped)


def test_adam_nscls_penalty_pulls_as_the_sum_of_every_tasks_ewc_term():
    benchmark = tiny_benchmark(train=8, dtype=torch.float64)
    trainer = trained("adam-nscl", "convnet", benchmark, float64=True, norm="running", norm_penalty=100, learn=0)
    network, parameters, terms = trainer.network, trainer.network.norm_parameters(), []
    for index in range(2):
        trainer.learn_task()
        logits = network(trainer.task(index).train.take()[0], index)
        gradient = torch.cat(torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), parameters))
        terms.append((8 * gradient.square(), torch.cat(parameters).detach()))
    for seed, parameter in enumerate(parameters):
        parameter.data += randn(seed, len(parameter))

    task = trainer.task(2)
    images, labels = task.train.take()
    penalty = sum((fisher * (torch.cat(parameters) - anchor).square()).sum() for fisher, anchor in terms)
    expected = torch.autograd.grad(F.cross_entropy(network(images, 2), labels) + 100 * penalty, parameters)
    assert penalty > 1e-3
    assert_close(
        torch.cat(torch.autograd.grad(trainer.method.loss(images, labels, task), parameters)), torch.cat(expected)
    )


def test_adam_nscl_gives_each_kind_of_parameter_its_own_rate():
    rates = {"first_lr": 0.01, "norm_lr": 0.02, "head_lr": 0.03}
    trainer = trained("adam-nscl", "convnet", tiny_benchmark(train=8), learn=0, **rates)
    before = copy.deepcopy(trainer.network)
    trainer.learn_task()
    names = ("body.conv1.weight", "body.norm1.bias", "heads.0.weight")
    steps = [(trainer.network.get_parameter(name) - before.get_parameter(name)).abs().max().item() for name in names]
    assert steps == pytest.approx(list(rates.values()), rel=1e-3)  # Adam's first step is as long as its rate
