"""Layer inputs against autograd, and the networks against the papers' descriptions."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from core_tools import TINY_NETWORKS, assert_close, identical, randn, tiny_benchmark, trained
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cltoolkit.models import NETWORKS, build_network, input_rows, inputs
from cltoolkit.models.layers import Dropout
from cltoolkit.models.norm import ResponseNorm
from cltoolkit.settings import Settings
from cltoolkit.trainers import evaluate


@st.composite
def convolutions(draw):
    axes = draw(st.sampled_from([1, 2, 2]))
    kernel, stride, dilation = (draw(st.tuples(*[st.integers(1, 3)] * axes)) for _ in range(3))
    padding = draw(st.tuples(*[st.integers(0, 3)] * axes) | st.sampled_from(["same", "valid"]))
    mode = draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
    kind = nn.Conv1d if axes == 1 else nn.Conv2d
    layer = kind(2, 3, kernel, 1 if padding == "same" else stride, padding, dilation, bias=False, padding_mode=mode)
    return layer.double(), randn(0, 2, 2, *(draw(st.integers(7, 9)) for _ in range(axes)))


@given(convolutions())
def test_patches_explain_the_output_and_the_gradient(case):
    layer, images = case
    with warnings.catch_warnings(action="ignore"):  # torch remarks on padding="same" with an even kernel
        output = layer(images)
    delta = randn(1, *output.shape)
    output.backward(delta)
    patches = input_rows(layer, images)
    assert_close(patches @ layer.weight.flatten(1).T, output.movedim(1, -1).reshape(-1, 3))
    assert_close(delta.movedim(1, -1).reshape(-1, 3).T @ patches, layer.weight.grad.flatten(1))  # API Proposition 1


def test_linear_inputs_explain_the_gradient_over_any_leading_axes():
    layer, features, delta = nn.Linear(4, 3).double(), randn(0, 2, 5, 4), randn(1, 2, 5, 3)
    layer(features).backward(delta)
    assert_close(delta.flatten(0, 1).T @ input_rows(layer, features), layer.weight.grad)


def test_patches_come_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr(inputs, "_CHUNK_VALUES", 1000)
    layer, images = nn.Conv2d(2, 3, 3, padding=1), randn(0, 7, 2, 5, 5)
    chunks = list(inputs.input_chunks(layer, images))
    assert max(chunk.numel() for chunk in chunks) <= 1000
    assert torch.equal(torch.cat(chunks), F.unfold(images, 3, padding=1).transpose(1, 2).flatten(0, 1))


def test_other_layers_have_no_input_rows():
    with pytest.raises(ValueError, match="not for Embedding"):
        input_rows(nn.Embedding(2, 2), torch.zeros(1))


REDUCED = [27, *[180] * 4, 180, 360, 20, 360, 360, 360, 720, 40, 720, 720, 720, 1440, 80, 1440, 1440]
FULL = [27, *[576] * 4, 576, 1152, 64, 1152, 1152, 1152, 2304, 128, 2304, 2304, 2304, 4608, 256, 4608, 4608]


@pytest.mark.parametrize(
    ("name", "size", "heads", "dims", "counts"),
    [  # counted in the authors' code: shared weights, BatchNorm, all heads
        ("alexnet", 32, [5] * 20, [48, 576, 512, 1024, 2048], (6_499_328, 9_088, 204_800)),
        ("lenet", 32, [5] * 20, [75, 500, 3200, 800], (2_986_500, 0, 50_000)),
        ("resnet18", 32, [10] * 5, REDUCED, (1_090_140, 3_000, 32_000)),
        ("resnet18", 84, [5] * 20, REDUCED, (1_090_140, 3_000, 144_000)),
        ("preact-resnet18", 32, [5] * 20, FULL, (11_159_232, 7_808, 51_300)),
    ],
)
def test_the_papers_networks_have_the_papers_sizes(name, size, heads, dims, counts):
    network = build_network(Settings(network=name), (3, size, size), heads)
    weights = [layer.weight for layer in network.layers.values()]
    parts = (weights, network.norm_parameters(), network.heads.parameters())
    assert [weight[0].numel() for weight in weights] == dims
    assert tuple(sum(parameter.numel() for parameter in part) for part in parts) == counts
    assert sum(parameter.numel() for parameter in network.parameters()) == sum(counts)
    bound = (6 if name == "lenet" else 1) ** 0.5
    for weight in [*weights, network.heads[0].weight]:
        assert 0.9 * bound < weight.abs().max() * weight[0].numel() ** 0.5 <= bound * 1.0001


def test_the_mlp_has_the_size_of_gpms():
    network = build_network(Settings(widths=(100, 100)), (1, 28, 28), [10])
    assert [layer.in_features for layer in network.layers.values()] == [784, 100]
    assert sum(parameter.numel() for parameter in network.parameters()) == 89_400


def test_every_network_has_a_tiny_version_for_the_tests():
    assert TINY_NETWORKS.keys() == NETWORKS.keys()


def written_out(name, size):
    """A network in training mode with random BatchNorm parameters, images, and its layers as plain functions."""
    network = build_network(Settings(network=name, **TINY_NETWORKS[name]), (3, size, size), [3]).double()
    for number, parameter in enumerate(network.norm_parameters()):
        parameter.data = randn(number, len(parameter))
    weights, norms = iter(layer.weight for layer in network.layers.values()), iter(network.norms)

    def layer(features, stride=1, padding=0):
        weight = next(weights)
        return features @ weight.T if weight.ndim == 2 else F.conv2d(features, weight, None, stride, padding)

    def norm(features):
        own = next(norms)
        return F.batch_norm(features, None, None, own.weight, own.bias, training=True)

    return network, randn(0, 6, 3, size, size), layer, norm


def assert_same_function(network, images, features):
    """Outputs and gradients agree with those of the reference's `features`."""
    ours, theirs = network(images, 0), network.heads[0](features)
    assert_close(ours, theirs)
    gradients = [torch.autograd.grad(logits.square().sum(), list(network.parameters())) for logits in (ours, theirs)]
    for mine, expected in zip(*gradients, strict=True):
        assert_close(mine, expected)


def test_alexnet_computes_what_the_papers_layer_order_does(monkeypatch):
    def dropout(features):  # the same mask for the same shape, wherever it is applied
        return features * (randn(7, *features.shape) > -0.5)

    network, images, layer, norm = written_out("alexnet", 32)
    monkeypatch.setattr(Dropout, "forward", lambda self, features: dropout(features))
    features = images
    for _ in range(3):
        features = F.max_pool2d(dropout(F.relu(norm(layer(features)))), 2)
    features = features.flatten(1)
    for _ in range(2):
        features = dropout(F.relu(norm(layer(features))))
    assert_same_function(network, images, features)


def test_alexnet_has_the_papers_dropout_rates():
    network = build_network(Settings(network="alexnet", widths=(2,) * 5), (3, 32, 32), [3])
    rates = [part.dropped / 256 for part in network.modules() if isinstance(part, Dropout)]
    assert rates == pytest.approx([0.2, 0.2, 0.5, 0.5, 0.5], abs=1 / 512)


@pytest.mark.parametrize(("name", "alpha"), [("lenet", 0.001 / 9), ("plain-lenet", 0)])
def test_lenet_is_the_authors(name, alpha):
    network, images, layer, _ = written_out(name, 32)
    features = images
    for _ in range(2):
        normalised = F.local_response_norm(F.relu(layer(features, padding=2)), 4, alpha, 0.75, 1)
        features = F.max_pool2d(normalised, 3, 2, 1)
    assert_same_function(network, images, F.relu(layer(F.relu(layer(features.flatten(1))))))


BLOCK_STRIDES = (1, 1, 2, 1, 2, 1, 2, 1)


def test_the_reduced_resnet_is_the_authors():
    network, images, layer, norm = written_out("resnet18", 32)
    features = F.relu(norm(layer(images, 1, 1)))
    for stride in BLOCK_STRIDES:
        change = norm(layer(F.relu(norm(layer(features, stride, 1))), 1, 1))
        features = F.relu(change + (features if stride == 1 else norm(layer(features, stride))))
    assert_same_function(network, images, F.avg_pool2d(features, 2).flatten(1))


def test_adam_nscls_resnet_is_the_authors():
    network, images, layer, norm = written_out("preact-resnet18", 32)
    features = layer(images, 1, 1)
    for stride in BLOCK_STRIDES:
        first = norm(features)
        change = layer(F.relu(norm(layer(F.relu(first), stride, 1))), 1, 1)
        features = change + (first if stride == 1 else layer(F.relu(first), stride))
    assert_same_function(network, images, F.relu(norm(features)).mean((2, 3)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("rate", [0.2, 0.5, 0.9])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(rate, layout):
    torch.manual_seed(0)
    dropout, ones = Dropout(rate), torch.ones(4001, 3, 3, 3).contiguous(memory_format=layout)
    output = dropout(ones)
    assert_close((output == 0).float().mean(0), torch.full((3, 3, 3), rate), 0.035)
    assert float(output.mean()) == pytest.approx(1, abs=0.03)
    assert not torch.equal(dropout(ones), output)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 17), (3, 50, 9)])
def test_the_convnet_takes_any_image_size(shape):
    assert build_network(Settings(network="convnet"), shape, [2, 4])(torch.ones(2, *shape), 1).shape == (2, 4)


@pytest.mark.parametrize(("policy", "alone"), [("stored", True), ("running", True), ("batch", False)])
def test_only_batch_statistics_make_a_prediction_depend_on_its_batch(policy, alone):
    network = trained("finetune", "convnet", norm=policy, learn=2).network
    images = tiny_benchmark().tasks[0].test.take()[0]
    assert torch.allclose(network(images, 0)[:3], network(images[:3], 0), atol=1e-5) == alone


def test_stored_statistics_are_those_of_the_tasks_images_when_it_ended():
    trainer = trained("finetune", "convnet", norm="stored", learn=1)
    body = trainer.network.body
    features = F.conv2d(trainer.task(0).train.take()[0], body.conv1.weight, padding=1)
    trainer.learn_task()
    assert_close(body.norm1.mean[0], features.mean((0, 2, 3)), 1e-5)
    assert_close(body.norm1.variance[0], features.var((0, 2, 3)), 1e-5)


def test_running_statistics_are_ordinary_batchnorm():
    ours = build_network(Settings(network="convnet", norm="running"), (1, 4, 4), [2, 2]).norms[0].double()
    theirs = nn.BatchNorm2d(len(ours.weight)).double()
    for seed, training in enumerate((True, True, False)):
        features, ours.task = randn(seed, 5, len(ours.weight), 4, 4) + 2, seed % 2
        assert_close(ours.train(training)(features), theirs.train(training)(features))


@pytest.mark.parametrize("method", ["finetune", "dualgpm", "api", "trgp"])
def test_scale_and_shift_train_on_the_first_task_only_and_heads_on_their_own(method):
    trainer = trained(method, "convnet", learn=1)
    norms, heads = copy.deepcopy((trainer.network.norm_parameters(), trainer.network.heads))
    assert all((parameter != parameter.round()).any() for parameter in norms)
    trainer.learn_task()
    assert identical(trainer.network.norm_parameters(), norms)
    unchanged = [torch.equal(new.weight, old.weight) for new, old in zip(trainer.network.heads, heads, strict=True)]
    assert unchanged == [True, False, True]


def test_batch_statistics_are_taken_from_shuffled_test_batches():
    trainer = trained("finetune", "alexnet", dropout=(0,) * 5, norm="batch", epochs=8, lr=0.1, learn=1)
    images = tiny_benchmark(19).tasks[0].train
    by_class = images.subset(images.labels.argsort())  # each batch of 8 would hold one class
    torch.manual_seed(0)
    in_order = [trainer.network(batch, 0).argmax(1) == labels for batch, labels in by_class.batches(8, shuffle=False)]
    assert 100 * torch.cat(in_order).float().mean() < 70
    assert evaluate(trainer.network, by_class, 0, trainer.settings)[0] > 85


def test_a_last_batch_of_one_does_not_break_batchnorm():
    trainer = trained("dualgpm", "alexnet", tiny_benchmark(19, train=17), norm="batch", validation=0.0, learn=1)
    assert trainer.result.tasks[0]["loss"] > 0


def test_the_response_norm_has_torchs_values_and_derivatives():
    ours, theirs = ResponseNorm(6, 4, alpha=0.8).double(), nn.LocalResponseNorm(4, alpha=0.8)  # far from the identity
    features = torch.randn(2, 6, 3, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(ours(features), theirs(features))
    torch.testing.assert_close(torch.func.jacrev(ours)(features), torch.func.jacrev(theirs)(features))
    assert torch.autograd.gradcheck(ours, features.requires_grad_())
    assert torch.autograd.gradgradcheck(ours, features)
