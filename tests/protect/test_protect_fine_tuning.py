"""Padding, frozen weights, parts for a new task, wrapped optimisers and soft memories, in plain PyTorch."""

import copy
import gc
from pathlib import Path

import pytest
import torch
from protect_helpers import adamw, changed, distance, outputs, small_mlp, snapshot, task, train
from torch import nn
from torch.optim import LBFGS, SGD, Adam, AdamW, RMSprop

import cltoolkit as cl
from cltoolkit.memories import Projector

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SAMPLES = Path(__file__).parents[1] / "samples"
REAL = torch.arange(5) < torch.tensor([[3], [1], [1], [2]])  # seven tokens


def ranks(model, batches, **options):
    guard = cl.protect(model, adamw(model), epsilon=1)
    guard.remember(batches, **options)
    return {row.name.removesuffix(".weight"): row.rank for row in guard.report().projected}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.flat, self.pooled = (nn.Linear(24, 24) for _ in range(3))

    def forward(self, x, attention_mask=None):
        return self.pooled(self.flat(self.token(x).tanh().flatten(0, 1)).view(x.shape)[:, 0])


@pytest.mark.parametrize(
    ("batch", "options", "tokens"),
    [
        (lambda x: x, {"mask": lambda batch: REAL}, 7),
        (lambda x: x, {"mask": lambda batch: [(batch, REAL.float())]}, 7),
        (lambda x: {"x": x, "attention_mask": REAL.long()}, {}, 7),
        (lambda x: ({"x": x, "attention_mask": REAL}, None), {}, 7),
        (lambda x: {"x": x, "attention_mask": REAL}, {"mask": lambda batch: None}, 20),
        (lambda x: {"x": x, "attention_mask": REAL.float().log()}, {}, 20),  # added to scores, so 0 means real
    ],
)
def test_only_real_tokens_are_remembered(batch, options, tokens):
    found = ranks(Tagger(), [batch(torch.randn(4, 5, 24))], **options)
    either_order = int((REAL.flatten() | REAL.T.flatten()).sum())  # which is all that flat rows can tell
    assert found == {"token": tokens, "flat": max(tokens, either_order), "pooled": 4}


@pytest.mark.parametrize("length", [4, 5])
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("time_first", [False, True])
def test_real_tokens_are_protected_in_any_order_of_the_rows(time_first, flat, length):
    def forward(tokens):
        rows = tokens.transpose(0, 1) if time_first else tokens
        return layer(rows.flatten(0, 1) if flat else rows)

    layer, tokens, real = nn.Linear(24, 24), torch.randn(4, length, 24), REAL[:, :length]
    guard = cl.protect(layer, optimizer := SGD(layer.parameters(), 1.0), epsilon=1)
    guard.remember([tokens], forward=forward, mask=lambda batch: real)
    before = layer(tokens[real]).detach()
    layer(tokens).square().mean().backward()
    optimizer.step()
    torch.testing.assert_close(layer(tokens[real]), before, atol=1e-5, rtol=0)
    assert guard.report()["weight"].rank < 4 * length


def test_a_model_that_is_random_in_eval_mode_is_refused_and_one_that_only_draws_is_not():
    model, inputs = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 2)), torch.randn(3, 6)
    guard = cl.protect(model, adamw(model))
    with pytest.raises(ValueError, match="random in eval mode"):
        guard.remember([inputs], forward=lambda batch: model[1](nn.functional.dropout(model[0](batch))))
    guard.remember([inputs], forward=lambda batch: (torch.rand(()), model(batch)))
    assert guard.tasks == 1


def test_data_parallel_training_is_refused(monkeypatch):
    model = nn.Linear(6, 2)
    guard = cl.protect(model, adamw(model))
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    for call in (lambda: guard.remember([torch.randn(3, 6)]), lambda: cl.protect(new := nn.Linear(6, 2), adamw(new))):
        with pytest.raises(ValueError, match="data parallelism"):
            call()


def test_layers_that_accelerate_has_placed_are_projected_and_offloaded_ones_refused():
    accelerate = pytest.importorskip("accelerate")
    model = nn.Sequential(nn.Linear(24, 24), nn.Linear(24, 2))
    placed = accelerate.dispatch_model(copy.deepcopy(model), {"0": "cpu", "1": "cpu"}, "cpu", force_hooks=True)
    assert ranks(placed, [torch.randn(4, 24)]) == {"0": 4, "1": 4}
    with pytest.raises(ValueError, match="Accelerate has offloaded"):
        ranks(accelerate.cpu_offload(model, "cpu"), [torch.randn(4, 24)])


def test_a_mask_that_the_model_does_not_take_is_not_heeded():
    batch = {"input": torch.randn(4, 5, 24), "attention_mask": REAL}
    assert ranks(nn.Sequential(nn.Linear(24, 2)), [batch]) == {"0": 20}


@pytest.mark.parametrize("write", [lambda to, x: to.__setitem__(..., x), lambda to, x: to[:, :5].copy_(x)])
def test_each_layer_takes_the_mask_of_the_tokens_that_it_reads(write):
    def forward(batch):
        source, target = batch[0], torch.zeros(4, 5, 24)
        write(target, batch[1])
        values = model["value"](model["encoder"](source).tanh())
        model["output"](model["decoder"](target) + values[:, :1])

    model = nn.ModuleDict({name: nn.Linear(24, 24) for name in ("encoder", "value", "decoder", "output")})
    batches, shorter = [tuple(torch.randn(2, 4, 5, 24))], torch.arange(5) < torch.tensor([[1], [2], [1], [1]])
    found = ranks(model, batches, forward=forward, mask=lambda batch: [(batch[0], REAL), (batch[1], shorter)])
    assert found == {"encoder": 7, "value": 7, "decoder": 5, "output": 5}


@pytest.mark.parametrize("mask", [lambda batch: REAL[:, :3], lambda batch: [(batch.clone(), REAL)]])
def test_a_mask_that_fits_no_layer_is_warned_of(mask):
    with pytest.warns(UserWarning, match="padding was remembered"):
        assert ranks(Tagger(), [torch.randn(4, 5, 24)], mask=mask)["token"] == 20


@pytest.mark.parametrize("mask", [REAL.tolist(), REAL.numpy(), [REAL, REAL], REAL.float().log(), torch.zeros(4, 5)])
def test_a_bad_mask_is_refused(mask):
    with pytest.raises(ValueError, match=r"mask\(batch\) must return|all padding"):
        ranks(nn.Linear(24, 2), [torch.randn(4, 5, 24)], mask=lambda batch: mask)


def with_frozen_body():
    model = small_mlp()
    model.fc.requires_grad_(False)
    guard = cl.protect(model, optimizer := adamw(model.head), epsilon=1)
    guard.remember([inputs := torch.randn(3, 12)])
    return model, optimizer, guard, inputs


def test_a_frozen_weight_costs_neither_a_memory_nor_a_copy():
    wide = cl.memories.MAX_DIM + 1
    model = nn.Sequential(nn.Linear(wide, 7).requires_grad_(False), nn.Linear(7, 4))
    guard = cl.protect(model, optimizer := adamw(model[1]))
    guard.remember([torch.randn(2, wide)])
    train(model, optimizer, task(wide))
    assert [row.name for row in guard.report() if row.bytes] == ["1.weight"]
    assert sum(type(each) in (torch.Tensor, nn.Parameter) and each.shape == (7, wide) for each in gc.get_objects()) == 1


def test_a_weight_that_is_unfrozen_later_stays_held():
    model, _, guard, inputs = with_frozen_body()
    before, weights = outputs(model, inputs), snapshot(model)
    guard.attach(optimizer := adamw(model.requires_grad_(True)))
    for _ in range(2):
        guard.admit()
        with pytest.warns(UserWarning, match=r"fc\.weight is frozen, since it needed no gradient") as caught:
            train(model, optimizer, task(12))
        guard.remember([torch.randn(2, 12)])
    assert len(caught) == 1 and "no gradient" in guard.report()["fc.weight"].note
    assert changed(model, weights) == {"head.weight"} and distance(outputs(model, inputs), before) < 1e-4


def test_a_frozen_weight_is_still_watched():
    model, optimizer, guard, _ = with_frozen_body()
    model.load_state_dict(snapshot(model))
    train(model, optimizer, task(12))
    model.bfloat16()
    assert guard.report()["fc.weight"].leak == 0
    with torch.no_grad():
        model.fc.weight[3, 5] += 0.5
    with pytest.warns(UserWarning, match=r"fc\.weight changed outside"):
        assert guard.report()["fc.weight"].leak == 1


def test_a_memory_is_kept_for_a_weight_that_may_learn_again():
    model = small_mlp()
    model.fc.requires_grad_(False)
    guard = cl.protect(model, optimizer := adamw(model), epsilon=1)
    guard.remember([torch.randn(3, 12)])
    del optimizer.param_groups[0]["params"][0]  # the reason for its first memory is gone
    guard.remember([torch.randn(2, 12)])
    assert guard.report()["fc.weight"].rank == 5


class Branching(nn.Module):
    """A shared layer, and a branch of several kinds of tensor for each task."""

    def __init__(self, *names):
        super().__init__()
        self.body, self.branches, self.scales = nn.Linear(12, 12), nn.ModuleDict(), nn.ParameterDict()
        for name in names:
            self.add(name)
        self.active = names[0]

    def add(self, name):
        self.branches[name], self.scales[name] = small_mlp(), nn.Parameter(torch.ones(12))

    def forward(self, x):
        return self.branches[self.active](self.body(x) * self.scales[self.active])


OF_B = {"scales.b", *(f"branches.b.{name}" for name in small_mlp().state_dict())}


def before_the_second_task(*names):
    model = Branching(*names)
    guard = cl.protect(model, adamw(model), epsilon=1)
    guard.remember([inputs := torch.randn(3, 12)])
    before = outputs(model, inputs)
    if "b" not in names:
        model.add("b")
    model.active = "b"
    guard.attach(optimizer := adamw(model))
    return model, optimizer, guard, inputs, before


@pytest.mark.parametrize("names", ["a", "abc"], ids=["added later", "made in advance"])
def test_an_admitted_branch_is_free_for_one_task(names):
    model, optimizer, guard, inputs, before = before_the_second_task(*names)
    weights = snapshot(model)
    with pytest.raises((RuntimeError, UserWarning), match=r"guard\.admit\(\)"):
        train(model, optimizer, task(12))
    assert torch.equal(model.scales["b"], weights["scales.b"])
    guard.admit()
    guard.admit()
    train(model, optimizer, task(12))
    assert changed(model, weights) == {"body.weight", *OF_B}
    assert guard.report()["scales.b"].treatment == "free" and " free." in str(guard.report())

    guard.remember([second := torch.randn(3, 12)])
    guard.admit()
    later, weights = outputs(model, second), snapshot(model)
    train(model, optimizer, task(12))
    assert changed(model, weights) == {"body.weight", "branches.b.fc.weight", "branches.b.head.weight"}
    assert distance(outputs(model, second), later) < 1e-4
    model.active = "a"
    assert distance(outputs(model, inputs), before) < 1e-4


def test_admitting_by_name():
    _, _, guard, _, _ = before_the_second_task(*"abc")
    with pytest.raises(ValueError, match="nothing that is new or unused"):
        guard.admit("*.b", "branches.a")
    assert "free" not in {row.treatment for row in guard.report()}
    guard.admit("*.b")
    assert {row.name for row in guard.report() if row.treatment == "free"} == OF_B


def test_a_renamed_or_reshaped_tensor_is_not_admitted():
    model = small_mlp()
    guard = cl.protect(model, optimizer := adamw(model), epsilon=1)
    guard.remember([inputs := torch.randn(3, 12)])
    before, model.fc = outputs(model, inputs), nn.Sequential(model.fc)
    guard.admit()
    train(model, optimizer, task(12))
    assert distance(outputs(model, inputs), before) < 1e-4 and guard.report()["fc.0.weight"].rank == 3
    model.head = nn.Linear(16, 5)
    guard.admit()
    with pytest.raises(RuntimeError, match=r"call guard\.exclude\('head'\)"):
        train(model, optimizer, task(12))


def test_the_stored_sample_with_an_admitted_branch_opens():
    """It was saved after remembering the first three unit vectors with `Branching("a", "b")`, and `admit()`."""
    model = Branching("a", "b")
    guard = cl.protect(model, optimizer := adamw(model))
    saved = torch.load(SAMPLES / "guard-v2.pt", weights_only=True)
    for admitted in (None, ["body.weight"]):
        with pytest.raises(cl.FileFormatError, match="damaged"):
            guard.load_state_dict(saved | {"admitted": admitted})
    guard.load_state_dict(saved)
    model.active, before = "b", snapshot(model)
    train(model, optimizer, task(12))
    assert changed(model, before) == {"body.weight", *OF_B} and set(guard.state_dict()["admitted"]) == OF_B
    assert ((model.body.weight - before["body.weight"]).abs().amax(0) > 1e-6).tolist() == [False] * 3 + [True] * 9


def test_a_state_of_version_1_is_saved_again_as_version_2():
    guard = cl.protect(model := small_mlp(), adamw(model), exclude=["head"])
    guard.load_state_dict(old := torch.load(SAMPLES / "guard-v1.pt", weights_only=True))
    new = guard.state_dict()
    assert (old["version"], new["version"], new["admitted"]) == (1, 2, [])
    assert new["tensors"].keys() == old["tensors"].keys()


class Soft(cl.memories.Memory):
    """Lets through 0.4 of one direction, to which a constant and a ramp are both orthogonal."""

    def absorb(self, inputs, epsilon):
        self.basis = torch.tensor([[1.0], [-2.0], [1.0]], dtype=torch.float64) / 6**0.5

    def projector(self):
        return Projector(self.basis, strength=torch.full(self.basis.shape[1:], 0.6, dtype=torch.float64))


class Nested(SGD):
    def step(self, closure=None):
        return super().step(closure)  # torch calls the hooks for this step too


class Doubling(torch.optim.Optimizer):
    """A wrapper that writes to the weights itself, as Lookahead does."""

    def __init__(self, parameters):
        self.optimizer = SGD(list(parameters), 0.1)
        super().__init__(self.optimizer.param_groups[0]["params"], {})

    def step(self, closure):
        self.optimizer.step(closure)
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(0.1 * parameter.grad)


@pytest.mark.parametrize("closure", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda p: SGD(p, 0.1, momentum=0.9, weight_decay=0.1),
        lambda p: Nested(p, 0.1),
        lambda p: Adam(p, 0.1),
        lambda p: AdamW(p, 0.1, fused=True),
        lambda p: RMSprop(p, 0.1),
        lambda p: LBFGS(p, 0.1, max_iter=3),
        Doubling,
    ],
    ids=["sgd", "nested", "adam", "fused", "rmsprop", "lbfgs", "wrapper"],
)
def test_a_soft_memory_acts_once_a_step(make, closure):
    def step(layer, optimizer):
        def evaluate():
            layer.zero_grad()
            (loss := (layer(inputs) - 1).square().mean()).backward()
            return loss

        before = layer.weight.detach().clone()
        evaluate()
        optimizer.step(evaluate if closure or isinstance(optimizer, LBFGS) else None)
        return layer.weight.detach() - before

    layer, inputs = nn.Linear(3, 8, bias=False), torch.randn(5, 3)
    plain, direction = copy.deepcopy(layer), torch.tensor([1.0, -2, 1]) / 6**0.5
    optimizer, unguarded = make(layer.parameters()), make(plain.parameters())
    cl.protect(layer, optimizer, memory=Soft).remember([inputs])
    for _ in range(3):
        plain.load_state_dict(layer.state_dict())
        proposed = step(plain, unguarded)
        assert distance(step(layer, optimizer), proposed - 0.6 * torch.outer(proposed @ direction, direction)) < 1e-4
