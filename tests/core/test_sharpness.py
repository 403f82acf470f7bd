"""The sharpness-aware step, against plain autograd."""

import copy

import pytest
import torch
import torch.nn.functional as F
from core_tools import PROJECTION_METHODS, eager, leak, measured, run, tiny_benchmark, trained
from torch.func import functional_call

import cltoolkit as cl


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("method", ["dualgpm", "api", "trgp", "gpm+sd"])
def test_a_step_is_the_projected_gradient_of_the_point_uphill(method, fast):
    benchmark = tiny_benchmark(19, dtype=torch.float64)
    trainer = trained(method, "alexnet", benchmark, learn=1, float64=True, sharpness=0.3, epsilon=0.8, **eager(method))
    ours, task = trainer.method, trainer.task(1)
    ours.before_task(task)
    optimizer = torch.optim.SGD(trainable := ours.trainable(task), 0.1)
    trainer.network.train().requires_grad_(False)
    for parameter in trainable:
        parameter.requires_grad_(True)
    images, labels = task.sample(8)
    plain = copy.deepcopy(trainer.network)
    start = {name: each.detach() for name, each in plain.named_parameters() if each.requires_grad}

    def loss_at(weights):
        torch.manual_seed(0)
        return F.cross_entropy(functional_call(plain, weights, (images, 1)), labels)

    def gradient_at(weights):
        weights = {name: each.clone().requires_grad_() for name, each in weights.items()}
        return dict(zip(weights, torch.autograd.grad(loss_at(weights), [*weights.values()]), strict=True))

    first = gradient_at(start)
    length = torch.cat([each.flatten() for each in first.values()]).norm()
    second = gradient_at({name: start[name] + 0.3 * first[name] / length for name in start})
    for layer, memory in ours.memories.items():
        raw = second[f"body.{layer}.weight"]
        second[f"body.{layer}.weight"] = memory.project(raw.flatten(1)).view(raw.shape)

    torch.manual_seed(0)
    with ours.projecting(by_input=fast):
        loss = ours.backward(images, labels, task)
        ours.step(optimizer)
    torch.testing.assert_close(loss, loss_at(start))
    for name, before in start.items():
        torch.testing.assert_close(trainer.network.get_parameter(name), before - 0.1 * second[name], atol=1e-10, rtol=0)
    assert (first["heads.1.weight"] - second["heads.1.weight"]).norm() > 1e-3


@pytest.mark.parametrize("network", ["mlp", "convnet"])
@pytest.mark.parametrize("optimiser", [{}, {"momentum": 0.9}, {"optimizer": "adam", "weight_decay": 0.1}])
def test_nothing_leaks_however_far_uphill(network, optimiser):
    assert leak(trained("dualgpm", network, learn=1, epsilon=0.8, sharpness=2.0, **optimiser)) < 1e-4


@pytest.mark.parametrize("method", [*PROJECTION_METHODS, "connector", "adns"])
def test_every_projection_method_takes_it(method):
    plain, sharp = (run(method, tasks=2, sharpness=distance) for distance in (0.0, 0.5))
    assert plain.tasks[1]["loss"] != sharp.tasks[1]["loss"] and sharp.settings["sharpness"] == 0.5


def test_a_run_with_it_draws_the_batches_and_masks_of_one_without():
    assert measured(run("api", "alexnet", sharpness=1e-30)) == measured(run("api", "alexnet"))


def test_an_interrupt_uphill_leaves_the_weights_where_they_were():
    trainer = trained("dualgpm", learn=1, sharpness=1.0)
    before, passes = copy.deepcopy(trainer.network.state_dict()), []

    def interrupt_the_second_pass(*_):
        passes.append(None)
        if len(passes) == 2:
            raise KeyboardInterrupt

    trainer.network.register_forward_hook(interrupt_the_second_pass)
    with trainer.method.projecting(), pytest.raises(KeyboardInterrupt):
        trainer.method.backward(*trainer.task(1).sample(8), trainer.task(1))
    torch.testing.assert_close(trainer.network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(("method", "distance", "words"), [("api", -0.1, "sharpness"), ("ewc", 0.05, "belongs to gpm")])
def test_a_wrong_use_is_named(method, distance, words):
    with pytest.raises(ValueError, match=words):
        cl.Job(method, "rotated-fashion", settings={"sharpness": distance})
