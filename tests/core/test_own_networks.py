"""`cl.run(..., network=make_body)`: a plain module of the user's, under every method."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import assert_close, eager, identical, measured, tiny_benchmark
from torch import nn

import cltoolkit as cl
from cltoolkit.methods.baselines.penalty import mean_gradient_size

FITTING = [name for name, method in cl.METHODS.items() if not method.reshapes_network]
SHORT = {"epochs": 1, "batch_size": 8, "lr": 0.02, "device": "cpu"}


class Body(nn.Module):
    """As people write them: biases, work in place, `view`, tokens, parts out of order, and one that is never used."""

    def __init__(self):
        super().__init__()
        self.last, self.unused = nn.Linear(16, 48), nn.Linear(3, 3)
        self.conv = nn.Conv2d(2, 4, 3, padding="same", dilation=2, padding_mode="reflect")
        self.signal = nn.Conv1d(4, 4, 3, stride=2, padding=1)
        self.norm, self.token_norm = nn.BatchNorm2d(4, eps=0.1), nn.LayerNorm(4)
        self.places = nn.Parameter(torch.randn(1, 4, 4))
        self.mix, self.fixed = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)

    def forward(self, x):
        x = F.avg_pool2d(F.relu(self.norm(self.conv(x)), inplace=True), (3, 2), (3, 1))
        tokens = self.signal(x.view(len(x), 4, -1)[..., :8]).mT + self.places
        tokens = tokens + F.relu(self.mix(self.token_norm(tokens)), inplace=True)
        return F.relu(self.last(self.fixed(tokens).flatten(1)), inplace=True)


def wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 80), nn.LayerNorm(80), nn.Tanh(), nn.Linear(80, 12))


def prepare(method, network=Body, **settings):
    return cl.prepare(method, tiny_benchmark(), "quick", network=network, **SHORT | settings)


def test_the_adopted_network_computes_what_the_users_does_and_leaves_it_alone():
    body, images = Body(), tiny_benchmark().tasks[0].train.take()[0]
    before = copy.deepcopy(body.state_dict())
    trainer = prepare("finetune", lambda: body, norm="running")
    assert list(trainer.network.layers) == ["conv", "signal.conv", "mix", "last"]
    for training in (False, True):
        assert_close(
            trainer.network.train(training).features(images, 0), copy.deepcopy(body).train(training)(images), 1e-5
        )
    trainer.learn_task()
    assert all(torch.equal(value, body.state_dict()[name]) for name, value in before.items())


@pytest.mark.parametrize("method", FITTING)
def test_each_method_trains_it_resumes_it_and_gives_it_back(method, tmp_path):
    settings = eager(method) | {"tasks": 2}
    trainer = prepare(method, **settings)
    frozen = trainer.network.body.fixed.weight.clone()
    trainer.learn_task()
    (path := tmp_path / "run.ckpt").write_bytes(trainer.checkpoint())
    unbroken = trainer.learn_task()
    resumed = cl.run(
        method, tiny_benchmark(), "quick", network=Body, checkpoint=path, progress=False, **SHORT | settings
    )
    assert measured(resumed) == measured(unbroken)

    model = cl.load_model(path, network=Body, device="cpu")
    assert torch.equal(model.network.body.fixed.weight, frozen)
    for index, task in enumerate(tiny_benchmark().tasks[:2]):
        with torch.no_grad():
            assert_close(model(task.test.images, index), trainer.network(task.test.take()[0], index), 1e-5)


@pytest.mark.parametrize("method", sorted(set(cl.METHODS) - set(FITTING)))
def test_a_method_that_reshapes_the_network_refuses_by_name(method):
    with pytest.raises(ValueError, match=f"'{method}' reshapes"):
        prepare(method)


@pytest.mark.parametrize("optimizer", [{}, {"optimizer": "adam", "weight_decay": 0.01}])
@pytest.mark.parametrize("network", [Body, wide])
@pytest.mark.parametrize("method", ["dualgpm", "api", "trgp"])
def test_with_everything_protected_old_logits_stay(method, network, optimizer):
    trainer = prepare(method, network, epsilon=1.0, validation=0.0, **eager(method), **optimizer)
    images = tiny_benchmark().tasks[0].train.take()[0]
    trainer.learn_task()
    before = trainer.network(images, 0).detach()
    weights = [weight.detach().clone() for weight in trainer.network.shared_weights()]
    trainer.learn_task()
    assert_close(trainer.network(images, 0).detach(), before, 2e-4)
    if network is wide or method == "api":  # where there is room left to learn in
        assert not any(map(torch.equal, weights, trainer.network.shared_weights()))


def test_api_grows_every_plain_layer():
    result = cl.run("api", tiny_benchmark(), network=Body, rho=1.0, tasks=2, progress=False, **SHORT)
    assert (result.series("added_channels")[1] > 0).all()
    assert result.settings["network"] == "own Body"


def test_importances_are_those_of_autograd_image_by_image():
    network = prepare("ewc", norm="running").network.eval()
    images, labels = tiny_benchmark().tasks[0].train.take(slice(5))
    scores = lambda logits, labels: [F.cross_entropy(logits, labels, reduction="none")]  # noqa: E731
    found = mean_gradient_size(network, images, labels, 0, scores, torch.square)
    losses = F.cross_entropy(network(images, 0), labels, reduction="none")
    for weight, importance in zip(network.shared_weights(), found, strict=True):
        squares = [torch.autograd.grad(loss, weight, retain_graph=True)[0].square() for loss in losses]
        torch.testing.assert_close(importance, torch.stack(squares).mean(0), atol=1e-6, rtol=1e-3)


def test_the_body_is_built_under_the_runs_seed():
    first, again, other = (prepare("finetune", seed=seed).network.body.last.weight for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_frozen_backbone_keeps_its_statistics_and_costs_no_memory():
    backbone = nn.Sequential(nn.Conv2d(2, 4, 3, groups=2), nn.BatchNorm2d(4), nn.Flatten()).requires_grad_(False)
    trainer = prepare("connector", nn.Sequential(backbone, nn.Linear(64, 8)))
    for _ in range(2):
        trainer.learn_task()
    assert list(trainer.method.memories) == ["1"]
    assert all(torch.equal(v, trainer.network.body[0].state_dict()[k]) for k, v in backbone.state_dict().items())


class Odd(nn.Module):
    def __init__(self, part, call):
        super().__init__()
        self.first, self.odd, self.call = nn.Linear(72, 8), part, call

    def forward(self, x):
        return self.call(self.odd, self.first(x.flatten(1)))


class OwnNorm(nn.BatchNorm1d):
    pass


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Odd(nn.Identity(), lambda odd, x: F.dropout(x)), "random in eval mode"),
        (Odd(nn.Identity(), lambda odd, x: x + np.random.rand()), "random in eval mode"),
        (Odd(nn.LSTM(8, 8), lambda odd, x: odd(x[:, None])[0][:, 0]), "depends on the rest of the batch"),
        (Odd(nn.Embedding(3, 2), lambda odd, x: odd(9 * x).flatten(1)), "normalise=False"),
        (Odd(OwnNorm(8), lambda odd, x: odd(x)), "'odd.running_mean' changes"),
        (nn.Conv2d(2, 2, 1), r"shape \(11, 2, 6, 6\).*Flatten"),
        (nn.Linear(5, 5), r"fails on a batch.*\(11, 2, 6, 6\)"),
        (Odd(nn.BatchNorm1d(8, track_running_stats=False).requires_grad_(False), lambda odd, x: odd(x)), "batch's"),
        (nn.Flatten(), "no Linear"),
        (lambda: None, "must return an nn.Module"),
        ("own Body", "Pass the function"),
    ],
)
def test_what_cannot_be_handled_is_named_before_training(network, message):
    with pytest.raises(ValueError, match=message):
        prepare("dualgpm", network)


HELD = {
    "recurrent": Odd(nn.LSTM(8, 8), lambda odd, x: odd(x[None])[0][0]),
    "attention": Odd(
        nn.MultiheadAttention(4, 2, batch_first=True), lambda odd, x: odd(*[x.view(-1, 2, 4)] * 3)[0].flatten(1)
    ),
    "time first": Odd(
        nn.TransformerEncoderLayer(4, 2, 8), lambda odd, x: odd(x.view(-1, 2, 4).transpose(0, 1)).mean(0)
    ),
    "grouped": Odd(nn.Conv1d(8, 8, 1, groups=4), lambda odd, x: odd(x[..., None])[..., 0]),
    "embedding": Odd(nn.Embedding(2, 8), lambda odd, x: x + odd(x[:, 0] > 9)),
    "used twice": Odd(nn.Linear(8, 8), lambda odd, x: odd(odd(x))),
    "read outside": Odd(nn.Linear(8, 8), lambda odd, x: odd(x) @ odd.weight),
}


@pytest.mark.parametrize("method", ["dualgpm", "api", "trgp"])
@pytest.mark.parametrize("kind", HELD)
def test_what_cannot_be_protected_learns_task_1_and_is_then_held_and_counted(kind, method, tmp_path):
    trainer = prepare(method, HELD[kind], epsilon=1.0, validation=0.0, **eager(method))
    odd, images = trainer.network.body.odd, tiny_benchmark().tasks[0].train.take()[0]
    first = copy.deepcopy(odd.state_dict())
    trainer.learn_task()
    learned, before = copy.deepcopy(odd.state_dict()), trainer.network(images, 0).detach()
    result = trainer.learn_task()
    assert not identical(first, learned) and identical(odd.state_dict(), learned)
    assert_close(trainer.network(images, 0).detach(), before, 2e-4)
    total = sum(each.numel() for each in HELD[kind].parameters())
    assert f"{1 - 72 * 8 / total:.0%} of the network" in repr(result)
    (tmp_path / "run.ckpt").write_bytes(trainer.checkpoint())
    assert len(cl.load_model(tmp_path / "run.ckpt", network=HELD[kind], device="cpu").predict(images[:3] * 0 + 9)) == 3


def test_a_network_that_squeezes_predicts_one_input(tmp_path):
    body, images = Odd(nn.Identity(), lambda odd, x: x[..., None].squeeze()), tiny_benchmark().tasks[0].test.images
    cl.run("gpm", tiny_benchmark(), "quick", network=body, checkpoint=tmp_path / "a", **SHORT)
    model = cl.load_model(tmp_path / "a", network=body, device="cpu")
    assert [model.predict(image)[0] for image in images] == list(model.predict(images))


def test_token_numbers_aliases_and_a_plain_position_table_are_taken(tmp_path):
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.positions = nn.Embedding(9, 4), nn.Parameter(torch.zeros(5, 4))
            self.whole = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2))
            self.trunk = nn.Sequential(*self.whole[:-1])

        def forward(self, numbers):
            return self.trunk(self.words(numbers) + self.positions).mean(1)

    numbers = torch.randint(9, (40, 5), generator=torch.Generator().manual_seed(0))
    benchmark = cl.data.from_tasks([((numbers, numbers[:, 0] % 2), None)], normalise=False)
    result = cl.run("api", benchmark, network=Words, checkpoint=tmp_path / "a", progress=False, **SHORT)
    model = cl.load_model(tmp_path / "a", network=Words, device="cpu")
    assert result.layers == ["whole.0"] and model(numbers.double().numpy(), 0).shape == (40, 2)


def test_an_edited_list_or_attribute_makes_another_job():
    def name(network):
        return cl.Job("api", tiny_benchmark(), settings={"network": network}).name

    widths, log = [4], []

    def make():
        log.append("made")
        layers = [nn.Flatten()]
        for width in widths:
            layers.append(nn.Linear(72, width))
        return nn.Sequential(*layers)

    first, body = name(make), make()
    assert name(make) == first
    widths[0] = 5
    assert name(make) != first
    before, body.activation = name(body), torch.tanh
    assert name(body) != before


def test_a_sweep_takes_a_lambda_tells_networks_apart_and_keeps_the_models(tmp_path):
    def make(width):
        return nn.Sequential(nn.Flatten(), nn.Linear(72, width))

    short = {name: value for name, value in SHORT.items() if name != "device"}
    networks = [partial(make, 4), partial(make, 5), lambda: make(6)]
    jobs = cl.grid("api", tiny_benchmark(), seeds=[0, 1], vary={"network": networks}, validation=0.2, **short)
    report = cl.sweep(jobs, tmp_path, device="cpu", progress=False, keep_models=True)
    assert not report.failures and list(cl.table(report).seeds) == [2, 2, 2]
    assert cl.load_model(report.checkpoints[1], network=networks[1]).result == report.results[1]
    assert cl.sweep(jobs, tmp_path, device="cpu", progress=False, keep_models=True).skipped == 6
