"""Choosing a device, and keeping a run's random numbers and precision apart from the user's."""

import ctypes
import platform
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cltoolkit.checks import check_name

OTHER_BUILD = "To use it, install a build of PyTorch that supports it; pytorch.org lists them."
_FREE_THE_CARD = "If it is full or busy, shut down the other kernels and programs that use it."
_ACCELERATORS = {"cuda": torch.cuda, "mps": torch.mps}
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for two settings of `mallopt`
_random_stream = threading.RLock()  # torch has one stream a process, so runs on several threads take turns


def candidates(name: str | torch.device) -> list[torch.device]:
    """The GPUs that this name may mean, without using any. "auto" leaves Apple's out, since none has been proved."""
    kind, colon, index = str(name).partition(":")
    check_name("device", kind, ["auto", "cuda", "mps", "cpu"])
    present = [
        gpu for gpu in gpus() if gpu.type == kind.replace("auto", "cuda") and (not colon or index == str(gpu.index))
    ]
    if not present and str(name) not in ("auto", "cpu", "cpu:0"):
        raise ValueError(f"PyTorch finds no device {str(name)!r} here. Use device='auto' to take the best one present.")
    return present


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device of this name. "auto" takes the first CUDA GPU that can compute, or else the CPU."""
    present, faults = candidates(name), []
    if present and ":" not in str(name):  # the user may have set the current GPU
        present.insert(0, torch.device(present[0].type))
    for device in present:
        if not (fault := fault_of(device)):
            return device
        faults.append(fault)
    if faults and name != "auto":
        raise ValueError(f"{faults[0]} Or pass device='cpu'.")
    if faults:
        warnings.warn(f"{faults[0]} For now the CPU takes its place.", stacklevel=1)  # so Python shows it once
    return torch.device("cpu")


def why_no_gpu() -> str:
    """Why "auto" takes the CPU, as the end of a sentence."""
    if candidates("auto"):
        return "the GPU cannot be used"
    if gpus():
        return "Apple's GPUs are untested, and are taken only with device='mps'"
    if shutil.which("nvidia-smi"):
        return f"this PyTorch {'cannot use the NVIDIA driver' if torch.version.cuda else 'is built without CUDA'}"
    return "PyTorch finds no GPU"


def gpus() -> list[torch.device]:
    """Those that PyTorch sees, whether or not it can compute on them."""
    cuda = [torch.device("cuda", index) for index in range(torch.cuda.device_count() * torch.cuda.is_available())]
    return cuda + ([torch.device("mps", 0)] if torch.backends.mps.is_available() else [])


def fault_of(device: torch.device) -> str | None:
    """Why PyTorch cannot compute there, and what would help."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        cure = OTHER_BUILD if "no kernel image" in cause else _FREE_THE_CARD
        return f"This PyTorch cannot compute on {hardware_name(device)} ({cause}). {cure}"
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


def keep_freed_memory() -> None:
    """For the processes that we start. On Linux a step would return its tensors' pages, and the next fetch them again.

    Up to 512 MB now stay with the process. A block of over 32 MB is still returned at once.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**29)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 2**25)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """On CUDA: float32 in place of TF32, and repeatable convolutions. The user's switches come back on leaving.

    TF32 keeps ten bits of each operand, so a step would lean into the protected space by about 10⁻⁴.
    """
    switches, users = _cuda_switches() if device.type == "cuda" else [], []
    for owner, name, _ in switches:
        try:
            users.append((owner, name, getattr(owner, name)))
        except RuntimeError:  # the user has set a newer switch, and left this older one at its default
            users.append((owner, name, True if name == "allow_tf32" else "highest"))
    try:
        for switch in switches:
            setattr(*switch)
        yield
    finally:
        for switch in users:
            setattr(*switch)


def precision_facts(device: torch.device) -> dict[str, Any]:
    """How a run on this device computes, under `full_precision`."""
    if device.type == "cuda":
        return {"matmul_precision": "highest", "tf32": False, "deterministic_convolutions": True}
    newer = getattr(torch.backends.mkldnn, "matmul", None)  # reading the older switch raises once this one is set
    allowed = {"tf32": "high", "bf16": "medium"}
    precision = allowed.get(newer.fp32_precision, "highest") if newer else torch.get_float32_matmul_precision()
    return {"matmul_precision": precision}


class _Matmul:
    """The older switch for products. Unlike `matmul.allow_tf32`, it tells "medium" from "high"."""

    precision = property(
        lambda _: torch.get_float32_matmul_precision(), lambda _, value: torch.set_float32_matmul_precision(value)
    )


def _cuda_switches() -> list[tuple[Any, str, object]]:
    """From 2.9, PyTorch has two sets, and raises if they disagree. An older one also sets the newer, so it is first."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    older = [(cudnn, "deterministic", True), (cudnn, "benchmark", False), (cudnn, "allow_tf32", False)]
    parts = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul) if hasattr(cudnn, "conv") else ()
    return [*older, (_Matmul(), "precision", "highest"), *((part, "fp32_precision", "ieee") for part in parts)]


def random_state(device: torch.device) -> list[torch.Tensor]:
    """That of the CPU's stream, and of the device's if it has its own."""
    accelerator = _ACCELERATORS.get(device.type)
    return [torch.get_rng_state(), *([accelerator.get_rng_state(device)] if accelerator else [])]


@contextmanager
def own_random_stream(device: torch.device, *seed: int) -> Iterator[None]:
    """Put torch's random state back on leaving. With `seed`, also start from a state that depends on it alone."""
    accelerator = _ACCELERATORS.get(device.type)
    with _random_stream:
        states = random_state(device)
        try:
            if seed:
                number = int(np.random.SeedSequence([len(seed), *seed]).generate_state(1)[0])
                torch.default_generator.manual_seed(number)
                if accelerator:
                    accelerator.set_rng_state(torch.Generator(device).manual_seed(number).get_state(), device)
            yield
        finally:
            torch.set_rng_state(states[0])
            if accelerator:
                accelerator.set_rng_state(states[1], device)
