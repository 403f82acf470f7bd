"""OWM, RGO and Connector, each against the direct formula."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from core_tools import assert_close, prepare, randn, tiny_benchmark, trained
from hypothesis import given
from hypothesis import strategies as st

from cltoolkit.methods.baselines.preconditioner import absorb
from cltoolkit.methods.baselines.rgo import Shuffle

DOUBLE = tiny_benchmark(dtype=torch.float64)


@given(st.lists(st.tuples(st.integers(1, 150), st.floats(1e-3, 10)), min_size=1, max_size=4), st.integers(0, 1000))
def test_the_running_inverse_is_the_direct_one(blocks, seed):
    inverse, direct = torch.eye(7, dtype=torch.float64), np.eye(7)
    for offset, (count, alpha) in enumerate(blocks):
        rows = randn(seed + offset, count, 7)
        absorb(inverse, rows, alpha)
        direct += (rows.T @ rows).numpy() / alpha
    assert_close(inverse, np.linalg.inv(direct), 1e-9)


def one_step(trainer, task):
    """Take one step at rate 1. Returns the first layer's raw gradient, and what was subtracted from its weight."""
    weight = trainer.network.body.fc1.weight
    before = weight.detach().clone()
    trainer.method.loss(*task.train.take(), task).backward()
    raw = weight.grad.clone()
    trainer.method.step(torch.optim.SGD(trainer.method.trainable(task), 1.0))
    return raw, before - weight


def test_owm_takes_in_every_batchs_mean_at_a_falling_alpha_and_keeps_it_across_tasks():
    settings = {"batch_size": 64, "epochs": 2, "alpha": 3.0, "alpha_decay": 0.01}  # one batch an epoch
    trainer = trained("owm", benchmark=DOUBLE, float64=True, learn=2, **settings)
    first, second, third = (trainer.task(index).train.take()[0].flatten(1).mean(0) for index in range(3))
    old = (first.outer(first) + second.outer(second)) * (1 / 3 + 1 / 0.3)
    trainer.method.before_task(trainer.task(2))
    raw, applied = one_step(trainer, trainer.task(2))
    assert_close(applied, raw @ torch.linalg.inv(torch.eye(72) + old + third.outer(third) / 3))


def test_rgo_steps_by_the_inverse_curvature_at_unit_mean_eigenvalue():
    trainer = prepare("rgo", benchmark=DOUBLE, alpha=1e-3, curvature_batch=64)
    network, curvature = trainer.network.double(), torch.eye(72, dtype=torch.float64)
    for index in range(2):
        trainer.learn_task()
        u = torch.zeros(72, dtype=torch.float64)
        for image, label in zip(*trainer.task(index).train.take(), strict=True):
            logits = network(image[None], index)[0]
            p = logits.softmax(0)[label].item()
            u += (p * (1 - p)) ** 0.5 * torch.autograd.grad(logits[label], network.body.fc1.weight)[0].mean(0)
        curvature += u.outer(u) / 1e-3
    trainer.method.before_task(trainer.task(2))
    raw, applied = one_step(trainer, trainer.task(2))
    inverse = torch.linalg.inv(curvature)
    assert (applied - raw).norm() > 0.01 * raw.norm()
    assert_close(applied, raw @ inverse * 72 / inverse.trace())


def test_rgo_shuffles_channels_for_every_task_but_the_first():
    shuffle, features, weight = Shuffle(6, 3, seed=1), randn(0, 2, 6, 3, 3), randn(1, 4, 6, 3, 3)
    assert shuffle.orders[0].tolist() == list(range(6)) and len({tuple(row) for row in shuffle.orders.tolist()}) == 3
    for task, order in enumerate(shuffle.orders):
        expected = F.conv2d(features[:, order], weight)
        assert_close(F.conv2d(features, shuffle.fold(weight, task)), expected)
        assert_close(shuffle(features.flatten(1), task) @ weight.flatten(1).T, expected.flatten(1))
    network, images = prepare("rgo").network, tiny_benchmark().tasks[0].test.take()[0]
    assert not torch.allclose(network.features(images, 0), network.features(images, 1))


def test_connector_lets_through_a_t_th_of_the_free_runs_effect_on_old_inputs():
    settings = {"cutoff": 1.0, "plastic_lr": 0.01, "validation": 0.0}
    trainer = trained("connector", benchmark=DOUBLE, float64=True, learn=2, **settings)
    old_inputs = torch.cat([trainer.task(index).train.take()[0].flatten(1) for index in range(2)])  # 48 × 72
    weight, merge, free = trainer.network.body.fc1.weight, trainer.method.merge, []
    start, start_state = weight.detach().clone(), copy.deepcopy(trainer.network.state_dict())
    trainer.method.merge = lambda *arguments: (free.append(weight.detach().clone()), merge(*arguments))
    trainer.learn_task()
    assert ((free[0] - start) @ old_inputs.T).abs().max() > 0.01
    assert_close((weight - start) @ old_inputs.T, (free[0] - start) @ old_inputs.T / 3)
    assert torch.equal(trainer.network.heads[0].weight, start_state["heads.0.weight"])


def test_connectors_free_run_starts_where_its_stable_run_did():
    trainer = trained("connector", learn=1, plastic_lr=0.0)
    start, weight, free = trainer.network.body.fc1.weight.clone(), trainer.network.body.fc1.weight, []
    trainer.method.merge = lambda stable, tasks: free.extend([weight.clone(), stable.body.fc1.weight])
    trainer.learn_task()
    assert torch.equal(free[0], start) and not torch.equal(free[1], start)


def test_connectors_distillation_is_blind_to_dropout_but_not_to_drift():
    trainer = trained("connector", "alexnet", learn=1, norm_penalty=0.0)
    method, network, task = trainer.method, trainer.network.train(), trainer.task(1)
    method._teacher, (images, labels) = copy.deepcopy(network), task.train.take()

    def distillation():
        torch.manual_seed(0)
        plain = F.cross_entropy(network(images, 1), labels)
        torch.manual_seed(0)
        return (method.loss(images, labels, task) - plain).item()

    assert distillation() == 0
    network.body.fc2.weight.data *= -1
    assert distillation() > 0.1
