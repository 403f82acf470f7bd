"""Choosing a device, and keeping a run's random numbers and precision apart from the user's."""

import platform
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cltoolkit.checks import check_name

OTHER_BUILD = "To use it, install a build of PyTorch that supports it; pytorch.org lists them."
_random_stream = threading.RLock()  # torch has one stream a process, so runs on several threads take turns


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device of this name. "auto" takes the first that can compute: a CUDA GPU, Apple's MPS, or the CPU."""
    kind, colon, index = str(name).partition(":")
    check_name("device", kind, ["auto", "cuda", "mps", "cpu"])
    present = [gpu for gpu in gpus() if kind in ("auto", gpu.type)]
    if kind == "cpu" and index in ("", "0"):
        return torch.device("cpu")
    if colon:
        present = [gpu for gpu in present if index == str(gpu.index)]
    if not present and kind != "auto":
        raise ValueError(f"PyTorch finds no device {str(name)!r} here. Use device='auto' to take the best one present.")

    usual = torch.device(present[0].type) if present and not colon else None  # the user may have set the current GPU
    faults = []
    for device in [usual, *present] if usual else present:
        if not (fault := fault_of(device)):
            return device
        faults.append(fault)
    if kind != "auto":
        raise ValueError(f"{faults[0]} {OTHER_BUILD} Or pass device='cpu'.")
    if faults:
        warnings.warn(f"{faults[0]} The CPU takes its place. {OTHER_BUILD}", stacklevel=1)  # so Python shows it once
    return torch.device("cpu")


def why_no_gpu() -> str:
    """Why "auto" takes the CPU, as the end of a sentence."""
    if gpus():
        return "this PyTorch cannot compute on the GPU"
    if shutil.which("nvidia-smi"):
        return f"this PyTorch {'cannot use the NVIDIA driver' if torch.version.cuda else 'is built without CUDA'}"
    return "PyTorch finds no GPU"


def gpus() -> list[torch.device]:
    """Those that PyTorch sees, whether or not it can compute on them."""
    cuda = [torch.device("cuda", index) for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    return cuda + [torch.device("mps", 0)] * torch.backends.mps.is_available()


def fault_of(device: torch.device) -> str | None:
    """Why PyTorch cannot compute there. A driver and a card may be present, and the build have no kernels for it."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return f"This PyTorch cannot compute on {hardware_name(device)} ({str(error).strip().splitlines()[0]})."
    return None


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _cpu_facts().get("model name") or platform.processor() or platform.machine()


def processor_type() -> str:
    """What decides a CPU's rounding. Virtual machines give one name to several generations."""
    facts = _cpu_facts()
    words = [facts[key] for key in ("vendor_id", "cpu family", "model") if key in facts] or [platform.machine()]
    return " ".join([*words, torch.backends.cpu.get_cpu_capability()])


def _cpu_facts() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """On CUDA: float32 in place of TF32, and repeatable convolutions. The user's switches come back on leaving.

    TF32 keeps ten bits of each operand, so a step would lean into the protected space by about 10⁻⁴.
    """
    with ExitStack() as restoring:
        for owner, name, value in _cuda_switches() if device.type == "cuda" else ():
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def precision_facts(device: torch.device) -> dict[str, Any]:
    """How a run on this device computes, under `full_precision`."""
    if device.type == "cuda":
        return {"matmul_precision": "highest", "tf32": False, "deterministic_convolutions": True}
    newer = getattr(torch.backends.mkldnn, "matmul", None)  # reading the older switch raises once this one is set
    allowed = {"tf32": "high", "bf16": "medium"}
    precision = allowed.get(newer.fp32_precision, "highest") if newer else torch.get_float32_matmul_precision()
    return {"matmul_precision": precision}


def _cuda_switches() -> list[tuple[Any, str, object]]:
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    switches: list[tuple[Any, str, object]] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    if hasattr(cudnn, "conv"):  # from PyTorch 2.9
        return [*switches, (cudnn.conv, "fp32_precision", "ieee"), (matmul, "fp32_precision", "ieee")]
    return [*switches, (cudnn, "allow_tf32", False), (matmul, "allow_tf32", False)]


@contextmanager
def own_random_stream(device: torch.device, *seed: int) -> Iterator[None]:
    """Put torch's random state back on leaving. With `seed`, also start from a state that depends on it alone."""
    accelerator = {"cuda": torch.cuda, "mps": torch.mps}.get(device.type)
    with _random_stream:
        cpu_state = torch.get_rng_state()
        device_state = accelerator.get_rng_state(device) if accelerator else None
        try:
            if seed:
                number = int(np.random.SeedSequence([len(seed), *seed]).generate_state(1)[0])
                torch.default_generator.manual_seed(number)
                if accelerator:
                    accelerator.set_rng_state(torch.Generator(device).manual_seed(number).get_state(), device)
            yield
        finally:
            torch.set_rng_state(cpu_state)
            if accelerator:
                accelerator.set_rng_state(device_state, device)
