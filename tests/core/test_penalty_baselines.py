"""EWC, MAS, AFEC, LwF and AGS-CL, each against a closed form or the naive computation."""

import copy

import pytest
import torch
import torch.nn.functional as F
from core_tools import assert_close, prepare, randn, tiny_benchmark, trained
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch import nn
from torch.nn.utils import parameters_to_vector

from cltoolkit.methods.baselines import LwF, penalty
from cltoolkit.methods.baselines.ags_cl import shrink
from cltoolkit.methods.baselines.nodes import Nodes
from cltoolkit.models import Network
from cltoolkit.models.layers import SharedLinear

DOUBLE = tiny_benchmark(dtype=torch.float64)


def importance_after(method, network, **settings):
    """Hand the method this network, and return its importances after task 1, with that task's images and labels."""
    trainer = prepare(method, benchmark=DOUBLE, validation=0.0, **settings)
    trainer.method.network = network
    trainer.method.setup()
    trainer.method.after_task(trainer.task(0))
    return trainer.method.importance, *trainer.task(0).train.take()


def linear_model():
    """z = Wx."""
    network = Network(nn.Sequential(nn.Flatten(), SharedLinear(72, 3)), 3, [3]).double()
    network.body[1].weight.data, network.heads[0].weight.data = randn(0, 3, 72) / 8, torch.eye(3).double()
    return network


@pytest.mark.parametrize("batch", [5, 64])
def test_ewcs_fisher_has_its_closed_form_whatever_the_batch(monkeypatch, batch):
    monkeypatch.setattr(penalty, "_IMAGES_PER_PASS", batch)
    network = linear_model()
    (fisher,), images, _ = importance_after("ewc", network)
    p = network(images, 0).softmax(1)
    assert_close(fisher, (p * (1 - p)).T @ images.flatten(1).square() / len(images))


def test_mas_importance_has_its_closed_form():
    network = linear_model()
    (importance,), images, _ = importance_after("mas", network)
    assert_close(importance, 2 * network(images, 0).abs().T @ images.flatten(1).abs() / len(images))


def test_the_fisher_through_convolutions_and_batchnorm_is_that_of_one_backward_pass_an_image():
    network = prepare("ewc", "convnet").network.double()
    fisher, images, labels = importance_after("ewc", network, fisher="empirical")
    network.store_statistics(images, 0)
    losses = (
        F.cross_entropy(network(image[None], 0), label[None]) for image, label in zip(images, labels, strict=True)
    )
    gradients = [torch.autograd.grad(loss, network.shared_weights()) for loss in losses]
    for ours, each in zip(fisher, zip(*gradients, strict=True), strict=True):
        assert_close(ours, torch.stack(each).square().mean(0))


@pytest.mark.parametrize(("method", "weight"), [("ewc", 1 / 3), ("mas", 1.0)])
def test_ewc_averages_the_tasks_importances_and_mas_adds_them(method, weight):
    trainer = prepare(method, benchmark=DOUBLE)
    trainer.network.double()
    alone = []
    for index in range(3):
        trainer.method.setup()
        trainer.method.after_task(trainer.task(index))
        alone.append(trainer.method.importance[0] * (index + 1 if method == "ewc" else 1))
    trainer.method.setup()
    for index in range(3):
        trainer.method.after_task(trainer.task(index))
    assert_close(trainer.method.importance[0], weight * sum(alone))


def penalty_gradient(trainer, task):
    """The gradient of the method's loss, less that of plain cross-entropy."""
    images, labels = task.train.take()
    extra = trainer.method.loss(images, labels, task) - F.cross_entropy(trainer.network(images, task.index), labels)
    return torch.autograd.grad(extra, trainer.network.shared_weights())


@pytest.mark.parametrize(("method", "factor"), [("ewc", 1), ("mas", 2)])
def test_the_spring_pulls_towards_the_last_tasks_weights(method, factor):
    trainer = trained(method, learn=1, strength=3.0)
    trainer.network.body.fc1.weight.data += 0.5  # an anchor that aliased the weights would move with them
    pull, unmoved = penalty_gradient(trainer, trainer.task(1))
    assert pull.abs().max() > 1e-3
    assert_close(pull, factor * 3.0 * trainer.method.importance[0] * 0.5, 1e-5)
    assert_close(unmoved, torch.zeros_like(unmoved), 1e-6)


def test_afecs_two_springs_balance_at_the_weighted_mean_of_their_anchors():
    trainer = trained("afec", learn=1, strength=3.0, expansion_strength=2.0)
    method, task = trainer.method, trainer.task(1)
    method.before_task(task)
    next(method.epoch_batches(task, 1, torch.optim.SGD(method.trainable(task), 0.05)))
    assert penalty_gradient(trainer, task)[0].abs().max() > 1e-5
    parts = method.importance, method.anchor, method.fisher_of(method.expanded, task), method.expanded.shared_weights()
    for weight, fisher, anchor, its_fisher, target in zip(trainer.network.shared_weights(), *parts, strict=True):
        weight.data = ((3 * fisher * anchor + 2 * its_fisher * target) / (3 * fisher + 2 * its_fisher)).nan_to_num()
    assert max(gradient.abs().max() for gradient in penalty_gradient(trainer, task)) < 1e-6


def test_afecs_second_network_is_plain_fine_tuning_from_the_same_start():
    settings = {"batch_size": 64, "epochs": 3}  # one batch an epoch, so that the shuffle does not matter
    free, held = trained("finetune", **settings), trained("afec", strength=1e3, **settings)
    assert_close(held.method.expanded.body.fc1.weight, free.network.body.fc1.weight, 1e-6)
    assert (held.network.body.fc1.weight - free.network.body.fc1.weight).abs().max() > 1e-4


def test_lwfs_gradient_is_the_difference_of_the_softened_predictions():
    student, teacher = randn(0, 7, 4).requires_grad_(), randn(1, 7, 4)
    LwF(strength=3.0, temperature=2.5).distillation(student, teacher).backward()
    assert_close(student.grad, 3.0 * ((student / 2.5).softmax(1) - (teacher / 2.5).softmax(1)) / (2.5 * 7))


def test_lwf_distils_each_old_head_from_the_network_as_it_was():
    trainer = trained("lwf", learn=2, strength=1.0, temperature=1.0)
    network, task, before = trainer.network, trainer.task(2), copy.deepcopy(trainer.network)
    trainer.method.before_task(task)
    for parameter in network.parameters():
        parameter.data *= 1.5
    images, labels = task.train.take()
    expected = F.cross_entropy(network(images, 2), labels)
    for old in range(2):
        p, q = before(images, old).softmax(1), network(images, old).softmax(1)
        expected += (p * (p / q).log()).sum(1).mean()
    assert_close(trainer.method.loss(images, labels, task), expected, 1e-5)


@given(st.integers(0, 1000), st.floats(0, 3))
def test_shrinking_is_the_proximal_step_of_the_group_penalty(seed, amount):
    row = randn(seed, 1, 2)

    def cost(point):
        return float((torch.as_tensor(point) - row[0]).square().sum() / 2 + amount * torch.as_tensor(point).norm())

    best = minimize(cost, row[0].numpy(), method="Nelder-Mead").fun
    assert cost(shrink(row, torch.tensor([amount]))[0]) <= best + 1e-9


def test_a_row_of_zeros_stays_zero():
    assert shrink(torch.zeros(2, 3), torch.tensor([0.0, 1.0])).eq(0).all()


def with_dead_nodes(network, **settings):
    """AGS-CL after learning task 1, and before `after_task`, with the first node of every layer switched off."""
    trainer = prepare("ags-cl", network, revival=1.0, **settings)
    task = trainer.task(0)
    torch.manual_seed(0)
    trainer.method.before_task(task)
    trainer.method.learn(task)
    with torch.no_grad():
        for nodes in Nodes.of(trainer.network):
            nodes.write(nodes.read().index_fill(0, torch.tensor([0]), 0.0))
    trainer.network.store_statistics(task.train.take()[0], 0)
    return trainer, task


@pytest.mark.parametrize("network", ["mlp", "convnet", "alexnet", "lenet"])
def test_ags_cl_restarts_free_nodes_without_changing_the_tasks_logits(network):
    trainer, task = with_dead_nodes(network)
    images = task.train.take()[0]
    before = trainer.network(images, 0)
    trainer.method.after_task(task)
    assert all(weight[0].any() for weight in trainer.network.shared_weights())
    assert before.abs().max() > 0.01
    assert_close(trainer.network(images, 0), before, 1e-4 if network == "lenet" else 1e-6)  # its norm couples channels


@pytest.mark.parametrize("network", ["resnet18", "preact-resnet18"])
def test_ags_cl_leaves_alone_the_free_nodes_that_feed_a_residual_sum(network):
    trainer, task = with_dead_nodes(network, batch_size=24)
    images = task.train.take()[0]
    before = trainer.network(images, 0)
    trainer.method.after_task(task)
    assert trainer.network.body.block2.conv1.weight[0].any()
    assert_close(trainer.network(images, 0), before, 1e-3)


def test_ags_cls_importance_is_the_fading_sum_of_mean_activations():
    trainer, expected = prepare("ags-cl", fading=0.5, revival=0.0), 0
    for index in range(2):
        trainer.learn_task()
        active = trainer.network.body.fc1(trainer.task(index).train.take()[0].flatten(1)).relu()
        expected = 0.5 * expected + active.mean(0)
    assert_close(trainer.method.importance[0], expected, 1e-6)


def test_a_clipped_step_is_no_longer_than_the_limit():
    trainer = prepare("ewc", clip=0.01)
    task, before = trainer.task(0), parameters_to_vector(trainer.network.parameters())
    trainer.method.loss(*task.train.take(), task).backward()
    trainer.method.step(torch.optim.SGD(trainer.method.trainable(task), 1.0))
    assert (parameters_to_vector(trainer.network.parameters()) - before).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_lwf_trains_the_old_heads_too():
    trainer = trained("lwf", learn=1)
    head = trainer.network.heads[0].weight.clone()
    trainer.learn_task()
    assert not torch.equal(trainer.network.heads[0].weight, head)


def test_ags_cl_at_full_strength_learns_in_its_free_nodes_alone():
    trainer, first = with_dead_nodes("mlp", strength=1e9, sparsity=0.0)
    trainer.method.after_task(first)
    trainer.network.body.fc2.weight.data[0].abs_()  # so that the restarted node fires, and has a gradient
    images, second = first.train.take()[0], trainer.task(1)
    logits, weight = trainer.network(images, 0), trainer.network.body.fc2.weight.clone()
    trainer.method.before_task(second)
    trainer.method.loss(*second.train.take(), second).backward()
    trainer.method.step(torch.optim.SGD(trainer.method.trainable(second), 0.05))
    assert not trainer.network.body.fc2.weight[trainer.method.importance[1] > 0, 0].any()
    trainer.method.learn(second)
    assert not torch.equal(trainer.network.body.fc2.weight[0], weight[0])
    assert_close(trainer.network(images, 0), logits, 1e-6)


def test_ags_cls_sparsity_frees_nodes():
    def free(sparsity):
        return trained("ags-cl", learn=1, sparsity=sparsity).result.series("free_nodes").sum()

    assert free(11.5) > free(0.0)
