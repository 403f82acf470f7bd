"""Choosing a device, and keeping a run's random numbers apart from the user's."""

import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from cltoolkit.checks import check_name

_random_stream = threading.RLock()  # torch has one stream a process, so runs on several threads take turns


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The device of this name. "auto" takes CUDA, then Apple's MPS, then the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    kind, colon, index = str(name).partition(":")
    check_name("device", kind, ["auto", *present])
    if kind == "auto":
        return torch.device(next(kind for kind in present if present[kind]))
    count = torch.cuda.device_count() if kind == "cuda" else 1
    if not present[kind] or (colon and not (index.isdigit() and int(index) < count)):
        raise ValueError(f"PyTorch finds no device {str(name)!r} here. Use device='auto' to take the best one present.")
    return torch.device(name)


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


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
