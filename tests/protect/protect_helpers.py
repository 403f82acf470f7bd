"""Small models, and a user's plain training loop."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn


def small_cnn():
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(3, 12, 3),
            norm1=nn.BatchNorm2d(12),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(12, 16, 3, stride=2),
            norm2=nn.BatchNorm2d(16),
            relu2=nn.ReLU(),
            flatten=nn.Flatten(),
            fc=nn.Linear(64, 32),
            relu3=nn.ReLU(),
            head=nn.Linear(32, 4),
        )
    )


def small_mlp():
    return nn.Sequential(
        OrderedDict(fc=nn.Linear(12, 16), norm=nn.BatchNorm1d(16), relu=nn.ReLU(), head=nn.Linear(16, 4))
    )


def task(*shape, count=8):
    """Noisy copies of four patterns of its own, one for each class."""
    labels = torch.arange(count) % 4
    return 2 * torch.randn(4, *shape)[labels] + torch.randn(count, *shape), labels


def adamw(model):
    return torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=0.1)


def train(model, optimizer, batch, steps=8):
    model.train()
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(batch[0]), batch[1]).backward()
        optimizer.step()


@torch.no_grad()
def outputs(model, inputs):
    return model.eval()(inputs)


def loss_on(model, batch):
    return float(F.cross_entropy(outputs(model, batch[0]), batch[1]))


def distance(after, before):
    return float((after - before).norm() / before.norm())


def snapshot(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def changed(model, before):
    return {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
