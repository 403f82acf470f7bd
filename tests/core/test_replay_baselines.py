"""The buffer, ER, GEM, A-GEM, FS-DGPM and joint training."""

import copy
from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import assert_close, prepare, randn, run, tiny_benchmark, trained
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import lsq_linear
from torch import nn
from torch.nn.utils import parameters_to_vector

from cltoolkit.methods.baselines.gem import nearest_harmless, without_conflict
from cltoolkit.methods.baselines.replay import Buffer
from cltoolkit.models import Network

DOUBLE = tiny_benchmark(dtype=torch.float64)
PIXELS = 2 * 6 * 6


def test_every_offered_image_has_the_same_chance_to_stay():
    torch.manual_seed(0)
    trials, size, count = 1500, 5, 20
    stayed = np.zeros(count)
    for _ in range(trials):
        buffer = Buffer(size, torch.device("cpu"))
        for task, items in enumerate(torch.arange(count).split([3, 7, 10])):
            buffer.offer(items[:, None].float(), items, task)
        images, labels, tasks = buffer.columns
        assert images[:, 0].tolist() == labels.tolist() and len(set(labels.tolist())) == size
        assert tasks.tolist() == [(item >= 3) + (item >= 10) for item in labels.tolist()]
        stayed[labels] += 1
    chance = size / count
    assert np.abs(stayed / trials - chance).max() < 4 * (chance * (1 - chance) / trials) ** 0.5


def test_er_offers_each_image_once_however_many_epochs():
    trainer = trained("er", epochs=3, buffer_size=30, validation=0.0)
    assert trainer.method.buffer.offered == 3 * 24
    assert trainer.result.stored_images.tolist() == [24, 30, 30]
    assert trainer.result.memory.tolist() == [count * (PIXELS + 2) for count in (24, 30, 30)]


def test_each_image_goes_through_its_own_head_even_if_heads_differ_in_size():
    network = Network(nn.Flatten(), 4, [2, 5, 3]).double()
    images, origins, labels = randn(0, 6, 1, 2, 2), torch.tensor([2, 0, 1, 1, 0, 2]), torch.tensor([2, 1, 4, 0, 0, 1])
    alone = [F.cross_entropy(network(images[[n]], int(origins[n])), labels[[n]]) for n in range(6)]
    assert_close(F.cross_entropy(network(images, 2, origins), labels), torch.stack(alone).mean())


def test_ers_loss_is_the_mean_over_new_and_stored_images():
    trainer = trained("er", learn=2, buffer_size=8)
    (images, labels), network = trainer.task(2).train.take(slice(8)), trainer.network
    stored = zip(*trainer.method.buffer.columns, strict=True)
    old = sum(F.cross_entropy(network(image[None], int(task)), label[None]) for image, label, task in stored) / 8
    new = F.cross_entropy(network(images, 2), labels)
    assert_close(trainer.method.loss(images, labels, trainer.task(2)), (old + new) / 2, 1e-6)


def brute_force(gradient, rows):
    """Project onto the null space of each subset of the rows, and keep the nearest point that harms none."""
    points = [gradient]
    for subset in (chosen for size in range(len(rows)) for chosen in combinations(range(len(rows)), size + 1)):
        basis = torch.from_numpy(null_space(rows[list(subset)].numpy()))
        points.append(basis @ (basis.T @ gradient))
    return min((point for point in points if (rows @ point).min() > -1e-9), key=lambda point: (point - gradient).norm())


@given(st.integers(0, 10_000))
def test_gem_and_a_gem_find_the_nearest_harmless_gradient(seed):
    gradient, *rows = randn(seed, 4, 12)
    assert_close(nearest_harmless(gradient, torch.stack(rows)), brute_force(gradient, torch.stack(rows)), 1e-6)
    assert_close(without_conflict(gradient, rows[0]), brute_force(gradient, rows[0][None]))


@given(st.integers(0, 10_000))
def test_gems_margin_bounds_the_dual_variables(seed):
    rows = randn(seed, 3, 12)
    gradient = randn(seed + 1, 12) / 10 - 2 * rows[0]
    v = lsq_linear(rows.T.numpy(), -gradient.numpy(), bounds=(0.5, np.inf), method="bvls").x
    assert_close(nearest_harmless(gradient, rows, margin=0.5), gradient + torch.from_numpy(v) @ rows, 1e-6)


@pytest.mark.parametrize(("name", "settings"), [("gem", {"margin": 0.0, "ridge": 0.0, "clip": 0.0}), ("a-gem", {})])
def test_a_whole_step_against_the_stored_tasks_is_corrected_as_the_oracle_says(name, settings):
    trainer = trained(name, benchmark=DOUBLE, learn=2, float64=True, buffer_size=12, reference_batch=8, **settings)
    method, network, task = trainer.method, trainer.network, trainer.task(2)
    parameters, (images, labels, origins) = method.trainable(task), method.buffer.columns
    assert origins.tolist() == [0] * 4 + [1] * 4

    def gradient_of(loss):
        return parameters_to_vector(torch.autograd.grad(loss, parameters, materialize_grads=True))

    def old_loss(old):
        return F.cross_entropy(network(images[origins == old], old), labels[origins == old])

    def harmful_loss():
        return method.loss(*task.train.take(), task) - 3 * old_loss(0)

    rows, gradient = torch.stack([gradient_of(old_loss(old)) for old in (0, 1)]), gradient_of(harmful_loss())
    expected = brute_force(gradient, rows if name == "gem" else rows.mean(0, keepdim=True))
    before = parameters_to_vector(parameters).detach()
    harmful_loss().backward()
    method.step(torch.optim.SGD(parameters, 1.0))
    assert (expected - gradient).norm() > 0.1
    assert_close(before - parameters_to_vector(parameters), expected, 1e-6)


def test_a_buffer_too_small_for_the_tasks_is_refused_before_training():
    with pytest.raises(ValueError, match="Raise buffer_size to 6"):
        prepare("gem", buffer_size=5)


def fs_dgpm_at_task_2(**settings):
    trainer = trained("fs-dgpm", benchmark=DOUBLE, learn=1, float64=True, buffer_size=8, epsilon=0.8, **settings)
    task = trainer.task(1)
    trainer.method.before_task(task)
    return trainer, lambda: trainer.method.loss(*task.train.take(slice(8)), task)


def test_fs_dgpms_gradients_match_finite_differences():
    trainer, loss = fs_dgpm_at_task_2(second_order=True, uphill_lr=0.3)
    tensors = [*trainer.network.shared_weights(), *trainer.method._importance.values()]
    for seed, (tensor, gradient) in enumerate(zip(tensors, torch.autograd.grad(loss(), tensors), strict=True)):
        direction, centre, sides = randn(seed, *tensor.shape), tensor.data, []
        for sign in (1, -1):
            tensor.data = centre + sign * 1e-6 * direction
            sides.append(loss().item())
        tensor.data = centre
        assert gradient.abs().max() > 1e-5
        assert (sides[0] - sides[1]) / 2e-6 == pytest.approx(float((gradient * direction).sum()), abs=1e-7)


def test_fs_dgpm_looks_uphill_but_steps_from_its_own_weights_and_outside_its_bases():
    trainer, loss = fs_dgpm_at_task_2(uphill_lr=0.1)
    before = copy.deepcopy(trainer.network)
    uphill = loss()
    assert torch.equal(trainer.network.body.fc1.weight, before.body.fc1.weight)
    assert uphill > fs_dgpm_at_task_2(uphill_lr=0.0)[1]()
    uphill.backward()
    trainer.method.step(torch.optim.SGD(trainer.method.trainable(trainer.task(1)), 0.1))
    change = trainer.network.body.fc1.weight - before.body.fc1.weight
    assert 0 < (change @ trainer.method.bases["body.fc1.weight"]).norm() < 1e-3 * change.norm()


def test_joint_training_sees_every_image_of_every_task_once_an_epoch_and_mixes_the_tasks():
    trainer = prepare("joint", benchmark=tiny_benchmark(train=25), validation=0.0)
    seen, loss = [], trainer.method.loss
    trainer.method.loss = lambda images, labels, task: seen.append((task.index, images)) or loss(images, labels, task)
    while not trainer.finished:
        trainer.learn_task()
    order = [index for index, _ in seen]
    assert order != sorted(order)
    for index in range(3):
        ours = torch.cat([images for task, images in seen if task == index])
        assert sorted(ours.flatten(1).tolist()) == sorted(trainer.task(index).train.take()[0].flatten(1).tolist())
    assert trainer.result.stored_images.tolist() == [75] * 3 and trainer.result.bwt == 0


def test_joint_training_watches_every_tasks_validation_loss():
    trainer = trained("joint", validation=0.25, restore_best=True)
    batches = [trainer.task(index).validation.take() for index in range(3)]
    losses = [F.cross_entropy(trainer.network(x, index), y).item() for index, (x, y) in enumerate(batches)]
    assert trainer.method.watched_loss(trainer.task(0)) == pytest.approx(np.mean(losses))


def test_a_method_that_keeps_no_images_says_so():
    assert not run("ewc").stored_images.any()
