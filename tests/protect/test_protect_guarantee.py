"""With ε = 1 and nothing excluded, remembered outputs stay while a new task is learned. Without a guard they move."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torchvision
from protect_helpers import adamw, changed, distance, loss_on, outputs, small_cnn, snapshot, task, train
from torch import nn
from torch.optim import LBFGS, SGD, Adam, AdamW, RMSprop

import cltoolkit as cl

pytestmark = pytest.mark.filterwarnings("error:.*changed outside")

OPTIMIZERS = {
    "sgd": lambda p: SGD(p, 0.2),
    "momentum": lambda p: SGD(p, 0.05, momentum=0.9, nesterov=True),
    "weight decay": lambda p: SGD(p, 0.05, momentum=0.9, weight_decay=0.05),
    "adam": lambda p: Adam(p, 3e-3, weight_decay=0.01),
    "adamw": lambda p: AdamW(p, 3e-3, weight_decay=0.1),
    "foreach": lambda p: AdamW(p, 3e-3, foreach=True),
    "fused": lambda p: AdamW(p, 3e-3, fused=True),
    "rmsprop": lambda p: RMSprop(p, 1e-3, momentum=0.5),
}


def accumulating(model, optimizer, batch, steps=8):
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        for images, labels in zip(batch[0].chunk(2), batch[1].chunk(2), strict=True):
            (F.cross_entropy(model(images), labels) / 2).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()


def mixed_precision(model, optimizer, batch, steps=8):
    scaler = torch.amp.GradScaler("cpu")
    model.train()
    for step in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):  # the step is inside it too, as in many people's loops
            loss = F.cross_entropy(model(batch[0]), batch[1])
            scaler.scale(loss * (torch.inf if step == 1 else 1)).backward()  # the scaler skips this step
            scaler.step(optimizer)
        scaler.update()


def with_closure(model, optimizer, batch, steps=8):
    def closure():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch[0]), batch[1])
        loss.backward()
        return loss

    model.train()
    for step in range(steps):
        optimizer.step(closure) if step % 2 else optimizer.step(closure=closure)


def check_guarantee(model, make_optimizer, old, new, loop=train, renew=False, remembered=2):
    optimizer = make_optimizer(model.parameters())
    guard = cl.protect(model, optimizer, epsilon=1)
    loop(model, optimizer, old)  # which also leaves momentum that points anywhere
    inputs = old[0][:remembered]
    guard.remember([inputs])
    unguarded, weights = copy.deepcopy(model), snapshot(model)
    before, first_loss = outputs(model, inputs), loss_on(model, new)
    if renew:
        guard.attach(optimizer := make_optimizer(model.parameters()))

    loop(model, optimizer, new)
    loop(unguarded, make_optimizer(unguarded.parameters()), new)

    assert distance(outputs(model, inputs), before) < 1e-3
    assert distance(outputs(unguarded, inputs), before) > 1e-2
    assert loss_on(model, new) < 0.97 * first_loss
    projected = guard.report().projected
    assert changed(model, weights) <= {row.name for row in projected}
    assert max(distance(model.get_parameter(row.name).detach(), weights[row.name]) for row in projected[:-1]) > 1e-3
    assert max(row.leak for row in projected) < 1e-2
    return guard


@pytest.mark.parametrize("loop", [train, accumulating, mixed_precision])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_small_cnn(name, loop):
    check_guarantee(small_cnn(), OPTIMIZERS[name], task(3, 7, 7), task(3, 7, 7), loop)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_new_optimiser_for_each_task(name):
    check_guarantee(small_cnn(), OPTIMIZERS[name], task(3, 7, 7), task(3, 7, 7), renew=True)


@pytest.mark.parametrize(
    "make", [lambda p: LBFGS(p, max_iter=3, line_search_fn="strong_wolfe"), OPTIMIZERS["adam"], OPTIMIZERS["momentum"]]
)
def test_closures(make):
    check_guarantee(small_cnn(), make, task(3, 7, 7), task(3, 7, 7), with_closure)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "mobilenet_v3_small"])
def test_torchvision(name):
    model = torchvision.models.get_model(name, num_classes=4)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None  # so that two steps give usable running statistics

    def loop(*arguments):
        train(*arguments, steps=2)

    guard = check_guarantee(model, lambda p: AdamW(p, 1e-4, fused=True), task(3, 32, 32), task(3, 32, 32), loop)
    assert len(str(guard.report()).splitlines()) <= len(guard.report().projected) + 8


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32, padding_idx=0)
        self.positions = nn.Parameter(torch.randn(5, 32))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2)
        self.head = nn.Linear(32, 4)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens) + self.positions, src_key_padding_mask=tokens == 0)[:, 0])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("padded", [False, True])
def test_transformer_encoder(padded):
    old, new = ((torch.randint(1, 50, (8, 5)), torch.arange(8) % 4) for _ in range(2))
    if padded:  # in eval mode, torch would then pass nested tensors down a fused path
        old[0][::2, 3:] = 0
    report = check_guarantee(Encoder(), OPTIMIZERS["adamw"], old, new).report()
    assert report["encoder.layers.0.linear1.weight"].treatment == "projected"
    for name in ("self_attn.in_proj_weight", "self_attn.out_proj.weight", "norm1.weight", "linear1.bias"):
        assert report[f"encoder.layers.0.{name}"].treatment == "frozen"
    assert report["embedding.weight"].treatment == report["positions"].treatment == "frozen"


@pytest.mark.parametrize("memory", ["dualgpm", "gpm", cl.Decoupling(angle=0, approximate=False)])
def test_every_earlier_task_holds(memory):
    model = small_cnn()
    guard = cl.protect(model, optimizer := adamw(model), epsilon=1, memory=memory)
    kept = []
    for _ in range(4):
        train(model, optimizer, batch := task(3, 7, 7))
        guard.remember([batch[0][:2]])
        kept.append((batch[0][:2], outputs(model, batch[0][:2])))
    assert guard.report()["fc.weight"].rank == 8
    assert max(distance(outputs(model, inputs), before) for inputs, before in kept) < 1e-3


@pytest.mark.parametrize(("name", "kind"), [("dualgpm", cl.DualGPM), ("gpm", cl.GPM), ("sd", cl.SpaceDecoupling)])
def test_an_sgd_step_is_the_papers_step(name, kind):
    layer = nn.Linear(12, 4).double()
    inputs = torch.randn(40, 12).double() * torch.logspace(0, -2, 12)
    guard = cl.protect(layer, optimizer := SGD(layer.parameters(), 0.1), epsilon=0.95, memory=name)
    guard.remember(inputs.split(7))
    (memory := kind(12)).update(inputs, 0.95)
    before = layer.weight.detach().clone()
    train(layer, optimizer, (torch.randn(8, 12).double(), torch.arange(8) % 4), steps=1)
    assert 0 < memory.rank == guard.report()["weight"].rank < 12
    torch.testing.assert_close(layer.weight.detach(), before - 0.1 * memory.project(layer.weight.grad))


def test_half_precision_rounding_does_not_pile_up():
    layer = nn.Linear(32, 4).bfloat16()
    guard = cl.protect(layer, optimizer := SGD(layer.parameters(), 0.05), epsilon=1)
    guard.remember([inputs := torch.randn(4, 32).bfloat16()])
    before = layer.weight.detach().float() @ inputs.float().T
    for _ in range(200):
        train(layer, optimizer, (torch.randn(8, 32).bfloat16(), torch.arange(8) % 4), steps=1)
    assert distance(layer.weight.detach().float() @ inputs.float().T, before) < torch.finfo(torch.bfloat16).eps
