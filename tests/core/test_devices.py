"""Choosing a device, stray tensors and waits for the host. test_on_device.py has whole runs on a GPU."""

import warnings
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from core_tools import IMAGE_SIZES, TINY_NETWORKS, eager, measured, prepare, run, tiny_benchmark, trained
from simulated_gpu import simulated_gpu
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cltoolkit as cl
from cltoolkit import devices
from cltoolkit.cli import doctor
from cltoolkit.devices import choose_device
from cltoolkit.experiments import job
from cltoolkit.methods.measurements import ON_REQUEST
from cltoolkit.trainers import provenance

aten = torch.ops.aten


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


@pytest.fixture
def cards(monkeypatch):
    """Two simulated GPUs. Those whose index is added to the set have no kernels, as an old card has none."""
    without_kernels, ones = set(), torch.ones

    def failing(*arguments, device=None, **options):
        if str(device).startswith("cuda") and (device.index or 0) in without_kernels:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")
        return ones(*arguments, device=device, **options)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with simulated_gpu(count=2):
        monkeypatch.setattr(torch, "ones", failing)
        yield without_kernels


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "cpu"), (False, False, "cpu")]
)
def test_auto_takes_cuda_or_the_cpu_and_mps_is_taken_by_name(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "fault_of", lambda device: None)
    assert choose_device("auto") == torch.device(expected)
    assert choose_device("cpu") == torch.device("cpu")
    assert not mps or choose_device("mps") == torch.device("mps")


@pytest.mark.parametrize("name", ["cuda:2", "cuda:x", "cuda:", "mps", "cpu:1"])
def test_a_device_that_is_not_there_is_refused(cards, name):
    assert choose_device("cuda:1") == torch.device("cuda", 1)
    with pytest.raises(ValueError, match=r"no device.*device='auto'"):
        choose_device(name)


def test_a_gpu_without_kernels_is_passed_over_or_refused_with_the_reason(cards):
    cards.add(0)
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda", 1)
    cards.add(1)
    reason = "cannot compute on Simulated GPU .*no kernel image.*build of PyTorch"
    with pytest.warns(UserWarning, match=reason):
        assert choose_device("auto") == torch.device("cpu")
    for name in ("cuda", "cuda:1"):
        with pytest.raises(ValueError, match=reason):
            choose_device(name)
    chosen, note, _ = doctor._device("auto")
    assert "cpu" in chosen.text and "cannot be used" in chosen.text and "no kernel image" in note.text


@pytest.mark.parametrize("cause", ["out of memory", "device(s) is/are busy or unavailable"])
def test_a_full_or_busy_gpu_is_not_blamed_on_the_build(cards, monkeypatch, cause):
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError(f"CUDA error: {cause}")))
    with pytest.raises(ValueError, match="shut down the other kernels") as refusal:
        choose_device("cuda")
    assert cause in str(refusal.value) and "install" not in str(refusal.value)


@pytest.mark.parametrize("users", ["highest", "high", "medium"])
def test_the_older_precision_switches_can_be_read_in_a_run_on_cuda_and_come_back(request, users):
    request.addfinalizer(partial(torch.set_float32_matmul_precision, "highest"))
    torch.set_float32_matmul_precision(users)
    with devices.full_precision(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32
    assert torch.get_float32_matmul_precision() == users and torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="these switches came with PyTorch 2.9")
@pytest.mark.parametrize("users", ["tf32", "ieee"])
def test_a_run_on_cuda_has_full_precision_records_it_and_puts_the_users_switches_back(cards, request, users):
    cudnn, matmul, seen = torch.backends.cudnn, torch.backends.cuda.matmul, []

    def switches():
        return cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic, cudnn.benchmark

    class Watching(cl.Method):
        def after_task(self, task):
            seen.append(switches())
            if task.index:
                raise KeyboardInterrupt

    def set_switches(*values):
        cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic, cudnn.benchmark = values

    request.addfinalizer(partial(set_switches, *switches()))
    set_switches(users, users, False, True)
    with pytest.raises(KeyboardInterrupt):
        run(Watching, "convnet", device="cuda")
    assert seen == [("ieee", "ieee", True, False)] * 2
    assert switches() == (users, users, False, True)
    facts = cl.last_result().provenance
    assert (facts["tf32"], facts["deterministic_convolutions"]) == (False, True)


def test_a_run_on_the_cpu_records_the_precision_that_the_user_allows():
    assert prepare("finetune").result.provenance["matmul_precision"] == "highest"
    torch.set_float32_matmul_precision("medium")
    try:
        assert prepare("finetune").result.provenance["matmul_precision"] == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_copy_without_git_can_be_told_its_commit(monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_COMMIT", "0123456789ab")
    monkeypatch.setattr(provenance, "_commit", lambda: None)
    assert prepare("finetune").result.provenance["commit"] == "0123456789ab"
    monkeypatch.setattr(provenance, "_commit", lambda: "the checkout's")
    assert prepare("finetune").result.provenance["commit"] == "the checkout's"
