"""GRR and interference, against loops over plain autograd and against closed forms."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import (
    IMAGE_SIZES,
    assert_close,
    identical,
    measured,
    projector,
    randn,
    rotation,
    tiny_benchmark,
    trained,
)

from cltoolkit import diagnostics
from cltoolkit.methods.measurements import ON_REQUEST


def plain_gradients(network, images, labels, task):
    loss = F.cross_entropy(network(images, task), labels)
    gradients = torch.autograd.grad(loss, [layer.weight for layer in network.layers.values()])
    return {name: gradient.flatten(1) for name, gradient in zip(network.layers, gradients, strict=True)}


def retained(gradient, memory):
    return float((gradient - gradient @ projector(memory.basis)).norm() / gradient.norm())


def on_the_second_task(method, network, **settings):
    benchmark = tiny_benchmark(IMAGE_SIZES.get(network, 6), train=8, dtype=torch.float64)
    trainer = trained(method, network, benchmark, float64=True, epsilon=0.8, learn=2, **settings)
    return trainer.network, trainer.method.memories, trainer.task(1).train.take()


@pytest.mark.parametrize(
    ("method", "network", "settings"),
    [
        ("dualgpm", "mlp", {}),
        ("dualgpm", "lenet", {}),
        ("api-equal", "alexnet", {}),
        ("api-equal", "resnet18", {}),
        ("trgp", "convnet", {"trust_threshold": 0.0}),
        ("dualgpm", "preact-resnet18", {"norm": "running"}),
    ],
)
def test_per_sample_grr_is_a_plain_autograd_loop(method, network, settings):
    # The batch is all of the task's images, so its statistics are the stored ones, with which the loop normalises.
    network, memories, (images, labels) = on_the_second_task(method, network, **settings)
    each = [plain_gradients(network, image[None], label[None], 1) for image, label in zip(images, labels, strict=True)]
    grr = diagnostics.gradient_retention(network, memories, [(images, labels)], 1, "sample")
    for name, memory in memories.items():
        expected = np.mean([retained(gradients[name], memory) for gradients in each if gradients[name].any()])
        assert grr[name] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("definition", "power"), [("batch", 1), ("squared", 2)])
def test_per_batch_grr_is_the_mean_ratio_in_training_mode(definition, power):
    network, memories, (images, labels) = on_the_second_task("dualgpm", "convnet")
    batches = [(images[:5], labels[:5]), (images[5:], labels[5:])]
    grr = diagnostics.gradient_retention(network, memories, batches, 1, definition)
    each = [plain_gradients(network.train(), *batch, 1) for batch in batches]
    for name, memory in memories.items():
        assert grr[name] == pytest.approx(np.mean([retained(gradients[name], memory) ** power for gradients in each]))


def test_grr_refuses_no_batches_and_an_unknown_definition():
    network, memories, batch = on_the_second_task("dualgpm", "mlp")
    with pytest.raises(ValueError, match="at least one batch"):
        diagnostics.gradient_retention(network, memories, [], 1)
    with pytest.raises(ValueError, match="Did you mean 'sample'"):
        diagnostics.gradient_retention(network, memories, [batch], 1, "samples")


@pytest.mark.parametrize("norm", ["stored", "batch", "running"])
@pytest.mark.parametrize("definition", ["batch", "sample", "squared"])
def test_measuring_changes_no_weight_statistic_mode_or_random_stream(definition, norm):
    trainer = trained("dualgpm", "alexnet", norm=norm, learn=1)
    network = trainer.network
    before, random_state = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    trainer.method.grr(trainer.task(1), definition)
    assert identical(network.state_dict(), before)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not any(part.training or part._forward_hooks for part in network.modules())
    assert all(parameter.grad is None for parameter in network.parameters())


@pytest.mark.parametrize(("method", "norm"), [("gpm+sd", "running"), ("api+sd", "stored"), ("trgp+sd", "batch")])
def test_a_run_is_the_same_whatever_it_measures(method, norm):
    plain, curious = (trained(method, "alexnet", norm=norm, measure=measure) for measure in ((), ON_REQUEST))
    assert identical(curious.network.state_dict(), plain.network.state_dict())
    for few, many in zip(measured(plain.result), measured(curious.result), strict=True):
        assert few == {name: many[name] for name in few}  # "store" too: the old tasks' spaces are not memory
    assert curious.result.series("grr_sample").shape == curious.result.series("omega_shared").shape == (3, 5)
    assert np.isnan(curious.result.series("omega_shared")[0]).all()
    assert sum(curious.result.tasks[0]["spectrum"][0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("limit", "batches"), [(2, 2), (None, 3)])
def test_grr_takes_a_limited_number_of_batches(limit, batches):
    trainer, calls = trained("dualgpm", grr_batches=limit, learn=0), []
    trainer.network.register_forward_hook(lambda *arguments: calls.append(1))
    assert set(trainer.method.grr(trainer.task(0)).values()) == {1.0}  # nothing is protected yet
    assert len(calls) == batches


def omega(gradient, task_spaces):
    """SD Eq. 10."""
    return sum(float((gradient @ projector(space)).square().sum()) for space in task_spaces)


TASK_SPACES = [rotation(seed, 7)[:, :size] for seed, size in ((1, 2), (2, 3), (3, 0))]
SHARED, RESIDUAL = rotation(4, 7)[:, :2], rotation(4, 7)[:, 2:5]


@pytest.mark.parametrize("samples", [2, 20])
def test_interference_is_sd_eq_10_to_13(samples):
    gradients = randn(0, samples, 3, 7)
    report = diagnostics.interference_report(gradients, SHARED, RESIDUAL, TASK_SPACES)
    inside = [sum(omega(g @ projector(space), TASK_SPACES) for g in gradients) for space in (SHARED, RESIDUAL)]
    both = sum(omega(g @ (projector(SHARED) + projector(RESIDUAL)), TASK_SPACES) for g in gradients)
    assert diagnostics.interference(gradients[0], TASK_SPACES) == pytest.approx(omega(gradients[0], TASK_SPACES))
    assert report["omega_shared"] == pytest.approx(inside[0] / 2)
    assert report["omega_residual"] == pytest.approx(inside[1] / 3)
    assert report["omega_history"] == pytest.approx(both)
    assert report["omega_cross"] == pytest.approx(both - sum(inside))


def test_the_noise_control_is_what_random_gradients_give():
    report = diagnostics.interference_report(randn(0, 20_000, 1, 7), SHARED, RESIDUAL, TASK_SPACES)
    for space in ("shared", "residual"):
        assert report[f"omega_{space}"] == pytest.approx(report[f"noise_{space}"], rel=0.03)


def test_an_empty_space_has_no_interference():
    report = diagnostics.interference_report(randn(0, 4, 3, 7), SHARED[:, :0], RESIDUAL, TASK_SPACES)
    assert (report["omega_shared"], report["noise_shared"]) == (0, 0)
    assert report["omega_residual"] > 0
    assert diagnostics.interference(randn(0, 3, 7), []) == 0


def test_interference_refuses_a_space_of_another_size():
    with pytest.raises(ValueError, match=r"shape \(5, k\)"):
        diagnostics.interference(randn(0, 3, 5), TASK_SPACES)


def test_a_run_records_the_interference_of_per_sample_gradients_with_each_tasks_own_space():
    benchmark = tiny_benchmark(train=8, dtype=torch.float64)
    settings = {"measure": "interference", "angle": 45, "epsilon": 0.9, "ramp": 0}
    trainer, spaces = trained("gpm+sd", "lenet", benchmark, float64=True, learn=0, **settings), {}
    network = trainer.network
    for index in range(2):
        trainer.learn_task()
        for name, rows in network.layer_inputs(trainer.task(index).train.take()[0], index).items():
            _, values, directions = np.linalg.svd(rows.numpy(), full_matrices=False)
            count = np.searchsorted(np.cumsum(values**2), 0.9 * np.sum(values**2)) + 1
            spaces.setdefault(name, []).append(directions[:count].T)

    images, labels = trainer.task(2).train.take()
    each = [plain_gradients(network, image[None], label[None], 2) for image, label in zip(images, labels, strict=True)]
    expected = {"omega_shared": [], "omega_residual": []}
    for name, memory in trainer.method.memories.items():
        for values, space in zip(expected.values(), (memory.shared, memory.residual), strict=True):
            values.append(sum(omega(g[name] @ projector(space), spaces[name]) for g in each) / max(space.shape[1], 1))
    result = trainer.learn_task()
    for key, values in expected.items():
        assert any(values)
        assert_close(result.series(key)[2], np.array(values), 1e-4 * max(values))
