"""Stray tensors and waits for the host, found without a GPU; and the same runs on one, where there is one."""

import warnings

import numpy as np
import pytest
import torch
from core_tools import IMAGE_SIZES, TINY_NETWORKS, measured, prepare, run, tiny_benchmark, trained
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cltoolkit as cl
from cltoolkit.devices import choose_device
from cltoolkit.experiments import job
from cltoolkit.methods.measurements import ON_REQUEST
from cltoolkit.settings import settings_of

aten = torch.ops.aten
EAGER = {"rho": 1.0, "trust_threshold": 0.0}  # so that layers do grow, and old tasks are trusted


def eager(method):
    return {name: value for name, value in EAGER.items() if name in settings_of(cl.METHODS[method])}


@pytest.mark.parametrize("method", cl.METHODS)
def test_a_run_on_the_cpu_ignores_the_default_device(method, tmp_path):
    settings = {"benchmark": tiny_benchmark(), "augment": True, **eager(method)}
    with torch.device("meta"):
        result = run(method, "convnet", checkpoint=tmp_path / "run.ckpt", **settings)
        reopened = run(method, "convnet", checkpoint=tmp_path / "run.ckpt", **settings)
    assert measured(result) == measured(reopened) == measured(run(method, "convnet", **settings))


@pytest.mark.parametrize("network", TINY_NETWORKS)
def test_every_network_and_measurement_ignores_the_default_device(network):
    settings = {"benchmark": tiny_benchmark(IMAGE_SIZES.get(network, 6), train=8), "tasks": 2, "measure": ON_REQUEST}
    with torch.device("meta"):
        result = run("api+sd", network, **settings)
    assert measured(result) == measured(run("api+sd", network, **settings))


class PretendGPU(TorchDispatchMode):
    """Makes `meta` behave as a GPU: mixing it with the CPU is an error, and every transfer is noted.

    Values that are read back are made up, since `meta` holds none.
    """

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or tensor.is_meta}  # a CPU scalar may mix
        if function is aten._local_scalar_dense.default and devices == {"meta"}:
            self.events.append("read")
            return torch.ones((), dtype=tensors[0].dtype).item() * (0.25 if tensors[0].is_floating_point() else True)
        if function is aten._to_copy.default and keywords.get("device") not in (None, tensors[0].device):
            self.events.append("read" if tensors[0].is_meta else "upload")
            if tensors[0].is_meta:
                return torch.ones(tensors[0].shape, dtype=keywords.get("dtype") or tensors[0].dtype)
        elif function is aten.copy_.default and len(devices) > 1:
            self.events.append("upload" if tensors[0].is_meta else "read")
        elif len(devices) > 1:
            raise RuntimeError(f"{function} mixes devices")
        return function(*arguments, **keywords)


def test_the_pretend_gpu_notices_what_a_real_one_would():
    on_device, on_host = torch.ones(2, 2, device="meta"), torch.ones(2, 2)
    with PretendGPU() as gpu:
        with pytest.raises(RuntimeError, match="mixes devices"):
            on_device @ on_host
        on_device.sum().item(), on_device.cpu(), on_device.tolist(), bool(on_device.any()), on_host.to("meta")
    assert gpu.events == ["read"] * 4 + ["upload"]


def steps_on_the_pretend_gpu(monkeypatch, method, network, **settings):
    """Learn two tasks on the CPU, and train on the third on `meta`. Returns what happened in its first three steps."""
    settings |= eager(method)
    learned = 0 if method == "joint" else 2  # which trains in the first task's turn
    checkpoint = trained(method, network, learn=learned, **settings).checkpoint()
    monkeypatch.setattr(job, "choose_device", torch.device)
    trainer = prepare(method, network, device="meta", **settings)
    with warnings.catch_warnings(action="ignore"):  # that copying weights to `meta` does nothing
        trainer.resume(checkpoint)
    task, loss, step = trainer.task(learned), trainer.method.loss, trainer.method.step
    with PretendGPU() as gpu:
        trainer.method.before_task(task)
        trainer.method.loss = lambda *arguments: gpu.events.append("loss") or loss(*arguments)
        trainer.method.step = lambda *arguments: (step(*arguments), gpu.events.append("stepped"))
        trainer.method.learn(task)
    ends = [place for place, event in enumerate(gpu.events) if event == "stepped"]
    return gpu.events[gpu.events.index("loss") : ends[2] + 1]


def assert_no_waiting(events):
    assert "read" not in events
    assert events[events.index("stepped") + 1 :] == ["loss", "stepped"] * 2  # bases go up once, in the first step


@pytest.mark.parametrize("method", cl.METHODS)
def test_a_step_on_a_device_mixes_no_devices_and_never_waits_for_the_host(monkeypatch, method):
    events = steps_on_the_pretend_gpu(monkeypatch, method, "convnet")
    if method in ("joint", "er", "gem", "a-gem", "fs-dgpm"):  # they draw images on the CPU, as one seed must everywhere
        events = [event for event in events if event != "upload"]
    if method == "gem":  # its small quadratic programme is solved on the host
        events = [event for event in events if event != "read"]
    assert_no_waiting(events)


@pytest.mark.parametrize(
    ("method", "network", "settings"),
    [("api", "alexnet", {"augment": True}), ("dualgpm", "lenet", {"optimizer": "adam"})],
)
def test_nor_do_dropout_augmentation_or_adam(monkeypatch, method, network, settings):
    assert_no_waiting(steps_on_the_pretend_gpu(monkeypatch, method, network, **settings))


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_cuda_then_mps_then_the_cpu(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device("auto") == torch.device(expected)
    assert choose_device("cpu") == torch.device("cpu")


@pytest.mark.parametrize("name", ["cuda:2", "cuda:x", "cuda:", "mps"])
def test_a_device_that_is_not_there_is_refused(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert choose_device("cuda:1") == torch.device("cuda", 1)
    with pytest.raises(ValueError, match=r"no device.*device='auto'"):
        choose_device(name)


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@needs_cuda
@pytest.mark.parametrize("method", cl.METHODS)
def test_a_run_on_cuda_resumes_on_the_cpu(method):
    on_gpu = trained(method, "alexnet", device="cuda", learn=2, **eager(method))
    assert all(parameter.is_cuda for parameter in on_gpu.network.parameters())
    on_cpu = prepare(method, "alexnet", **eager(method))
    on_cpu.resume(on_gpu.checkpoint())
    assert np.isfinite(on_cpu.learn_task().accuracy[-1]).all()


@needs_cuda
def test_dualgpm_on_cuda_agrees_with_the_cpu():
    on_gpu, on_cpu = (trained("dualgpm", device=device) for device in ("cuda", "cpu"))
    assert np.array_equal(on_gpu.result.ranks, on_cpu.result.ranks)
    torch.testing.assert_close(on_gpu.network.body.fc1.weight.cpu(), on_cpu.network.body.fc1.weight, atol=1e-4, rtol=0)
