"""Every kind of layer is either projected correctly or frozen."""

import pytest
import torch
import torch.nn.functional as F
from protect_helpers import adamw, changed, distance, outputs, small_mlp, snapshot, task, train
from torch import nn
from torch.nn.utils import parametrizations, prune

import cltoolkit as cl


def guarded_run(model, shape, **options):
    """Remember one input, push the outputs on others about, and return the report and the names that moved."""
    guard = cl.protect(model, optimizer := adamw(model), epsilon=1, **options)
    guard.remember([inputs := torch.randn(shape)])
    before, weights = outputs(model, inputs), snapshot(model)
    model.train()
    for _ in range(3):
        optimizer.zero_grad()
        (model(torch.randn(shape)) - 1).square().mean().backward()
        optimizer.step()
    assert distance(outputs(model, inputs), before) < 1e-4
    return guard.report(), changed(model, weights)


class Wired(nn.Module):
    def __init__(self, wiring, **parts):
        super().__init__()
        self.wiring, self.last = wiring, nn.Linear(12, 3)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.last(self.wiring(self, x))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(12, 5), (12,)),
        (lambda: nn.Linear(12, 5), (2, 1, 3, 12)),
        (lambda: nn.Conv1d(8, 4, 3, stride=2, padding=2, dilation=2), (1, 8, 9)),
        (lambda: nn.Conv1d(8, 4, 4, padding="same", padding_mode="circular"), (8, 6)),
        (lambda: nn.Conv2d(8, 4, (3, 2), stride=(2, 1), padding=(1, 2), padding_mode="reflect"), (1, 8, 5, 4)),
        (lambda: nn.Conv2d(8, 4, 3, padding=2, dilation=(2, 1), padding_mode="replicate"), (1, 8, 4, 4)),
        (lambda: nn.Conv2d(8, 4, 2, padding="same"), (8, 3, 3)),
        (lambda: nn.Conv2d(8, 6, 3, padding=1, groups=2), (2, 8, 3, 3)),
        (lambda: nn.Conv2d(4, 8, 3, groups=4), (1, 4, 4, 4)),
        (lambda: nn.Conv1d(40, 80, 64, groups=40), (1, 40, 64)),
    ],
)
def test_linear_and_convolution_layers_are_projected(make, shape):
    report, moved = guarded_run(make(), shape)
    assert moved == {"weight"}
    assert 0 < report["weight"].rank < report["weight"].dim


def test_channels_last():
    assert guarded_run(nn.Conv2d(8, 4, 3, groups=2).to(memory_format=torch.channels_last), (1, 8, 4, 4))[1] == {
        "weight"
    }


def test_a_sparse_embedding_with_an_optimiser_of_its_own():
    model = nn.Sequential(nn.Embedding(9, 12, sparse=True), nn.Linear(12, 9))
    guard = cl.protect(model, dense := adamw(model[1]), epsilon=1)
    guard.attach(sparse := torch.optim.SparseAdam(model[0].parameters()))
    guard.remember([torch.tensor([1, 2])])
    before = snapshot(model)
    for optimizer in (sparse, dense):
        train(model, optimizer, (torch.arange(9), torch.arange(9)))
    assert changed(model, before) == {"1.weight"}


def test_each_group_has_its_own_memory_up_to_a_limit():
    few, _ = guarded_run(nn.Conv1d(4, 4, 64, groups=4), (1, 4, 64))
    many, _ = guarded_run(nn.Conv1d(40, 40, 64, groups=40), (1, 40, 64))
    assert (few["weight"].rank, few["weight"].dim) == (4, 4 * 64)
    assert (many["weight"].rank, many["weight"].dim, many["weight"].note) == (40, 64, "40 groups in one memory")


@pytest.mark.parametrize(
    ("wiring", "rank"),
    [
        (lambda m, x: m.a(m.a(x).tanh()), 4),
        (lambda m, x: m.a(m.tied(x).tanh()), 4),
        (lambda m, x: m.a(input=x), 2),
        (lambda m, x: m.a(x.to(m.a.weight).type_as(m.a.weight) + m.a.weight.new_zeros(m.a.weight.shape[1])), 2),
    ],
    ids=["called twice", "tied", "by keyword", "asked for its type"],
)
def test_all_uses_of_a_weight_feed_one_memory(wiring, rank):
    model = Wired(wiring, a=nn.Linear(12, 12), tied=nn.Linear(12, 12))
    model.tied.weight = model.a.weight
    report, moved = guarded_run(model, (2, 12))
    assert report["a.weight"].rank == rank
    assert "a.weight" in moved


class Shifted(nn.Linear):
    def forward(self, x):
        return super().forward(x + 1)


def pruned():
    layer = nn.Linear(12, 12)
    prune.random_unstructured(layer, "weight", 0.5)
    return layer


@pytest.mark.parametrize(
    ("make", "wiring"),
    [
        (lambda: nn.Linear(12, 12), lambda m, x: F.linear(x, m.a.weight)),
        (lambda: nn.Linear(12, 12), lambda m, x: m.a(x).tanh() @ m.a.weight),
        (lambda: nn.Linear(12, 12), lambda m, x: m.a(x) + torch.cat([m.a.weight]).sum(0)),
        (lambda: nn.Linear(12, 12), lambda m, x: m.a.forward(m.a(x))),
        (lambda: nn.Linear(12, 12), lambda m, x: m.a(x) if m.training else x),
        (lambda: Shifted(12, 12), lambda m, x: m.a(x)),
        (lambda: parametrizations.weight_norm(nn.Linear(12, 12)), lambda m, x: m.a(x)),
        (lambda: parametrizations.spectral_norm(nn.Linear(12, 12)), lambda m, x: m.a(x)),
        (pruned, lambda m, x: m.a(x)),
        (lambda: nn.GRU(12, 12), lambda m, x: m.a(x)[0]),
        (lambda: nn.ConvTranspose1d(2, 2, 3, padding=1), lambda m, x: m.a(x)),
        (lambda: nn.InstanceNorm1d(2, affine=True, track_running_stats=True), lambda m, x: m.a(x)),
        (lambda: nn.PReLU(), lambda m, x: m.a(x)),
    ],
)
def test_what_a_projection_cannot_protect_is_frozen(make, wiring):
    report, moved = guarded_run(Wired(wiring, a=make()), (2, 12))
    assert moved == {"last.weight"}
    assert all(row.treatment == "frozen" and row.note for row in report if row.name.startswith("a."))


def test_weights_that_share_storage_are_frozen():
    model = Wired(lambda m, x: m.b(m.a(x)), a=nn.Linear(12, 12), b=nn.Linear(12, 12))
    model.b.weight = nn.Parameter(model.a.weight.T)
    assert guarded_run(model, (2, 12))[1] == {"last.weight"}


def test_a_head_tied_to_an_embedding_is_frozen_with_it():
    model = nn.Sequential(nn.Embedding(9, 12), nn.Linear(12, 12), nn.Linear(12, 9))
    model[2].weight = model[0].weight
    with pytest.raises(ValueError, match=r"same tensor as 0\.weight"):
        cl.protect(model, adamw(model), exclude=["2"])
    guard = cl.protect(model, optimizer := adamw(model), epsilon=1)
    guard.remember([torch.tensor([1, 2])])
    before = snapshot(model)
    train(model, optimizer, (torch.arange(9), torch.arange(9).flip(0)))
    assert changed(model, before) == {"1.weight"}


def test_a_layer_that_no_old_task_used_is_projected_once_one_does():
    model = Wired(lambda m, x: m.a(x), a=nn.Linear(12, 12), b=nn.Linear(12, 12))
    guard = cl.protect(model, adamw(model), epsilon=1)
    guard.remember([torch.randn(2, 12)])
    assert guard.report()["b.weight"].note == "saw no input"
    model.wiring = lambda m, x: m.b(x)
    guard.remember([torch.randn(3, 12)])
    assert (guard.report()["a.weight"].rank, guard.report()["b.weight"].rank) == (2, 3)


class Centring(nn.Module):
    """Replaces its buffer in every mode."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(12))
        self.register_buffer("mask", torch.full((3,), -torch.inf).expand(2, 3))
        self.register_buffer("graph", torch.eye(3).to_sparse(), persistent=False)

    def forward(self, x):
        centred, self.mean = x - self.mean, x.detach().mean(0)
        return centred


@pytest.mark.filterwarnings("error")
def test_a_modules_own_buffers_are_put_back():
    model = nn.Sequential(Centring(), nn.Linear(12, 4))
    guard = cl.protect(model, optimizer := adamw(model))
    before = snapshot(model)
    guard.remember([torch.randn(2, 12)])
    assert not changed(model, before)
    train(model, optimizer, task(12))
    assert changed(model, before) == {"1.weight"}
    assert guard.report()["0.mean"].leak == 0


def test_batch_norm_uses_its_old_statistics_even_without_a_step():
    model = small_mlp()
    guard = cl.protect(model, optimizer := adamw(model))
    train(model, optimizer, task(12))
    guard.remember([task(12)])
    before, inputs = snapshot(model), torch.randn(8, 12) + 3
    assert torch.equal(model.train()(inputs), outputs(model, inputs))
    assert not changed(model, before)


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({"exclude": "head"}, {"fc.weight", "head.weight", "head.bias"}),
        ({"exclude": ["h*.bias"], "freeze": ["fc"]}, {"head.weight", "head.bias"}),
        (
            {"exclude": ["norm"], "freeze": ["fc", "head"]},
            {f"norm.{name}" for name in nn.BatchNorm1d(1).state_dict()},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:No layer is projected")
def test_exclude_and_freeze(options, moved):
    model = small_mlp()
    guard = cl.protect(model, optimizer := adamw(model), **options)
    guard.remember([task(12)])
    before = snapshot(model)
    train(model, optimizer, task(12))
    assert changed(model, before) == moved


def test_a_model_with_nothing_to_project_is_warned_of():
    model = nn.GRU(3, 3)
    with pytest.warns(UserWarning, match="No layer is projected"):
        cl.protect(model, adamw(model)).remember([torch.randn(2, 3)])
