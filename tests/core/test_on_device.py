"""Every method, and `cl.protect`, on a GPU: a real one if there is one, or else the simulated one."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from core_tools import IMAGE_SIZES, TINY_NETWORKS, eager, measured, prepare, tiny_benchmark, trained
from torch import nn

import cltoolkit as cl
from cltoolkit.devices import full_precision
from cltoolkit.methods.measurements import ON_REQUEST


@pytest.mark.parametrize("method", cl.METHODS)
def test_a_run_stays_on_the_device_and_resumes_there_and_on_the_cpu(device, method):
    begun = trained(method, "alexnet", device=device, learn=2, augment=True, **eager(method))
    checkpoint = begun.checkpoint()
    for place in (device, torch.device("cpu")):
        resumed = prepare(method, "alexnet", device=place, augment=True, **eager(method))
        resumed.resume(checkpoint)
        result = resumed.learn_task()
        assert measured(result)[:2] == measured(begun.result) and np.isfinite(result.accuracy[-1]).all()
        assert {parameter.device.type for parameter in resumed.network.parameters()} == {place.type}


@pytest.mark.parametrize("network", TINY_NETWORKS)
def test_every_network_takes_every_measurement(device, network):
    benchmark = tiny_benchmark(IMAGE_SIZES.get(network, 6), train=8)
    result = trained("api+sd", network, benchmark, device=device, tasks=2, measure=ON_REQUEST, rho=1.0).result
    assert all(np.isfinite(result.series(name)[-1]).all() for name in ("grr_sample", "grr_squared", "omega_shared"))


@pytest.mark.parametrize("sharpness", [0.0, 0.05])
@pytest.mark.parametrize("network", ["mlp", "convnet"])
def test_dualgpm_ends_with_the_cpus_weights(device, network, sharpness):
    """The simulated GPU rounds convolutions to TF32 unless a run forbids it, as cuDNN does."""
    there, here = (trained("dualgpm", network, device=place, sharpness=sharpness) for place in (device, "cpu"))
    assert np.array_equal(there.result.ranks, here.result.ranks)
    for ours, theirs in zip(there.network.shared_weights(), here.network.shared_weights(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, atol=2e-5, rtol=0)


@pytest.mark.parametrize("memory", ["dualgpm", "gpm", cl.Decoupling(approximate=False, soften=False)])
@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW])
def test_protect_follows_a_model_to_the_device_and_holds_its_outputs(device, memory, optimiser):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))
    first, second, third = ((torch.randn(4, 8, 4, 4), torch.arange(4)) for _ in range(3))
    guard = cl.protect(model, optimiser(model.parameters(), 0.05), epsilon=1.0, memory=memory)
    guard.remember([first])
    guard.attach(optimizer := optimiser(model.to(device).parameters(), 0.05))

    def outputs(*batches):
        return model.eval()(torch.cat([images for images, _ in batches]).to(device)).detach().cpu()

    with full_precision(device):
        guard.remember([second])  # from batches that are still on the CPU
        guard.load_state_dict(guard.state_dict())
        old, new = outputs(first, second), outputs(third)
        for _ in range(10):
            optimizer.zero_grad()
            F.cross_entropy(model.train()(third[0].to(device)), third[1].to(device)).backward()
            optimizer.step()
        torch.testing.assert_close(outputs(first, second), old, atol=1e-4, rtol=0)
        assert (outputs(third) - new).abs().max() > 0.05
    assert guard.report([third])["4.weight"].rank == 8
