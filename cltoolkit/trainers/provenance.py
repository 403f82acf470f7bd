"""What it takes to make a run again, beside its settings."""

import os
import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cltoolkit.data import Benchmark
from cltoolkit.devices import hardware_name, precision_facts, processor_type
from cltoolkit.version import __version__

_MACHINE = ("device", "hardware", "processor", "threads", "matmul_precision")  # what decides how a run is rounded


def provenance(benchmark: Benchmark, device: torch.device) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "commit": commit(),
        "cltoolkit": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "device": device.type,
        "hardware": hardware_name(device),
        "processor": processor_type(),
        "threads": torch.get_num_threads(),
        **precision_facts(device),
        "data": benchmark.source,
        "benchmark_tasks": len(benchmark),
        "fingerprint": benchmark.fingerprint,
    }


def resumed(now: dict[str, Any], before: dict[str, Any], tasks: int) -> dict[str, Any]:
    """`now`, and under "earlier" whatever other code or machine learned the first `tasks` tasks."""
    earlier = list(before.get("earlier", []))
    if (release := before.get("begun_by", before.get("cltoolkit"))) != now["cltoolkit"]:
        now = now | {"begun_by": release}
    place = {name: before[name] for name in ("commit", *_MACHINE) if name in before}  # older files say less
    if tasks and not place.items() <= now.items():
        earlier.append(place | {"up_to_task": tasks})
    return now | {"earlier": earlier} if earlier else now


def commit() -> str | None:
    """Git's word, or for a copy without `.git` that of CLTOOLKIT_COMMIT."""
    return _commit() or os.environ.get("CLTOOLKIT_COMMIT") or None


@cache
def _commit() -> str | None:
    """The checkout's commit, marked if tracked files have changed since. None for an installed copy."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=+changes"]
    try:
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
