"""API's new channels as its authors start them, against the recipe written out in NumPy."""

import numpy as np
import torch
import torch.nn.functional as F
from core_tools import assert_close, measured, prepare, tiny_benchmark, trained

from cltoolkit.methods.authors_start import leading_mixes

EAGER = {"rho": 1.0, "start": "authors"}


def test_the_mixes_are_the_singular_vectors_of_the_inputs_magnitudes():
    network = trained("api", "convnet", learn=2, **EAGER).network  # so that the layers have added channels already
    images, seen = tiny_benchmark().tasks[2].train.take()[0], {}
    mixes = leading_mixes(network, images, 2, (5, 24, 24))
    for name, layer in network.layers.items():
        layer.register_forward_pre_hook(lambda layer, inputs, name=name: seen.update({name: inputs[0].detach()}))
    network.train()(images, 2)

    for name, inputs in (seen | {"conv1": seen["conv1"][:5]}).items():
        if inputs.ndim == 2:
            magnitudes = inputs.abs().T.numpy()
        else:
            blocks = F.unfold(inputs, 3, padding=1).unflatten(1, (-1, 3, 3)).permute(1, 0, 4, 2, 3).flatten(1, 2)
            magnitudes = np.linalg.norm(blocks.numpy(), ord=2, axis=(2, 3))  # (channels, patches)
        expected = torch.from_numpy(np.linalg.svd(magnitudes.astype(float)).U[:, :2])
        assert_close((mixes[name][:, :2] * expected).sum(0).abs(), torch.ones(2, dtype=torch.float64), 1e-5)


def test_new_channels_have_random_weights_are_capped_and_leave_old_tasks_alone():
    trainer = trained("api", "convnet", learn=1, K=50, **EAGER)
    network, images = trainer.network, tiny_benchmark().tasks[0].test.take()[0]
    before = network(images, 0)
    trainer.method.before_task(trainer.task(1))
    layer = network.layers["conv1"]
    mix = layer.input_map.mix(1).detach()
    assert mix.shape == (2, 2) and layer.weight.shape[1] == 4  # two channels have no third mix
    assert_close(mix.T @ mix, torch.eye(2), 1e-6)
    assert layer.weight[:, 2:].abs().min() > 0 and layer.weight[:, 2:].abs().max() <= (4 * 9) ** -0.5
    assert_close(network(images, 0), before, 1e-6)


def test_it_resumes_exactly():
    unbroken, resumed = trained("api", "alexnet", learn=2, **EAGER), prepare("api", "alexnet", **EAGER)
    resumed.resume(unbroken.checkpoint())
    assert measured(resumed.learn_task()) == measured(unbroken.learn_task())
