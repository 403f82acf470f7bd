"""What a run is made of, beside its settings, and the one test of whether a stored run is the one asked for."""

import hashlib
import os
import platform
import subprocess
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cltoolkit.data import Benchmark
from cltoolkit.devices import hardware_name, precision_facts, processor_type
from cltoolkit.results import Result
from cltoolkit.trainers.method import Method
from cltoolkit.version import __version__

VERSIONS = {"cltoolkit": __version__, "python": platform.python_version()}
_MACHINE = ("device", "hardware", "processor", "threads", "matmul_precision")  # what decides how a run is rounded
_PACKAGE = Path(__file__).parents[1]
_TRAIN_NOTHING = ("cli", "course", "figures", "guard", "plots")
_DIGESTS = {
    "fingerprint": "the data fingerprint differs",
    "labels": "the data's labels, headings, shape or scaling have changed",
    "library": "the code of cltoolkit has changed",
    "code": "the code of the method or the network has changed",
}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _source_on_disk() -> str:
    paths = sorted(
        path for path in _PACKAGE.rglob("[!.]*.py") if path.relative_to(_PACKAGE).parts[0] not in _TRAIN_NOTHING
    )
    return _digest("".join(sorted(path.read_text(encoding="utf-8") for path in paths)))


IMPORTED_SOURCE = _source_on_disk()


def library_digest() -> str:
    """Of the source that trains. After an edit, a process may hold the old code or the new, so both then count."""
    return "+".join(dict.fromkeys([IMPORTED_SOURCE, _source_on_disk()]))


def describe(benchmark: Benchmark, device: torch.device) -> dict[str, Any]:
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "commit": commit(),
        **VERSIONS,
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "device": device.type,
        "hardware": hardware_name(device),
        "processor": processor_type(),
        "threads": torch.get_num_threads(),
        **precision_facts(device),
        "data": benchmark.source,
        "benchmark_tasks": len(benchmark),
        **data_digests(benchmark),
    }


def data_digests(benchmark: Benchmark) -> dict[str, str]:
    """The fingerprint covers the inputs' bytes, and "labels" what they mean."""
    shape, _, _, reading, tasks = benchmark.outline
    scaling = [(labels, mean.tolist(), std.tolist()) for _, labels, mean, std in tasks]
    return {"fingerprint": benchmark.fingerprint, "labels": _digest(repr([shape, reading, scaling]))}


def sketches(method: Method) -> dict[str, list[float]]:
    """The tensors that a run starts from, wherever they came from, as a few numbers that rounding hardly moves."""
    own = [value for name, value in vars(method).items() if name != "network"]
    # A method may draw its tensors on its device, so they are compared only between runs on one kind of device.
    parts = {"network": method.network, f"method on {method.network.device.type}": own}
    return {name: _sketch(part) for name, part in parts.items()}


def _sketch(part: object) -> list[float]:
    """The length of all its numbers together, and their products with three fixed waves."""
    sums = np.zeros(4)
    for number, tensor in enumerate(_tensors_in(part)):
        values = tensor.detach().cpu().double().flatten().nan_to_num(0, 0, 0).numpy()
        phases = np.arange(len(values)) ** 1.5 + number
        sums += [values @ values, *(values @ np.cos(speed * phases) for speed in (1, 2, 3))]
    return [float(sums[0] ** 0.5), *sums[1:].tolist()]


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    value = value.state_dict() if isinstance(value, torch.nn.Module) else value
    if isinstance(value, torch.Tensor):
        yield from [] if value.is_meta else [value.to_dense()]
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)


def identity(result: Result) -> dict[str, Any]:
    """All that makes a run the run that it is. What an earlier release did not record is missing."""
    run = {"method": result.method, "benchmark": result.benchmark, "seed": result.seed}
    return run | {"settings": result.settings} | result.provenance


def differences(there: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    """In words, what sets two identities apart. A fact that only one of them has sets nothing apart."""
    theirs, ours = (
        {key: each[key] for key in ("method", "benchmark", "seed")} | each["settings"] for each in (there, here)
    )
    found = [f"{name} is {was!r}, not {ours[name]!r}" for name, was in theirs.items() if was != ours.get(name, was)]
    compared = set(_DIGESTS) & there.keys() & here.keys()
    if there.get("cltoolkit") != here["cltoolkit"]:  # a later release goes on with an earlier one's runs
        compared -= {"library"}
    if str(there.get("python")).split(".")[:2] != here["python"].split(".")[:2]:  # it compiles the code differently
        compared -= {"code"}
    found += [words for name, words in _DIGESTS.items() if name in compared and there[name] != here[name]]
    for part, then in there.get("start", {}).items():
        if not np.allclose(then, here.get("start", {}).get(part, then), rtol=0, atol=1e-5 * then[0]):
            found.append(f"the {part.split()[0]} starts from other weights")
    return found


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
    root = _PACKAGE.parent
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=+changes"]
    try:
        return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
