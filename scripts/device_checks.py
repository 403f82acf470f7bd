"""The parts of prove_device.py. Each prints its findings, a line each, and exits with 1 if one is out of bounds.

python scripts/device_checks.py agreement|drift DEVICE
python scripts/device_checks.py notebook DEVICE PATH FOLDER
"""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import cltoolkit as cl
from cltoolkit.data.fashion import fashion_sample
from cltoolkit.devices import full_precision
from cltoolkit.experiments.presets import BASELINES

Findings = Iterator[tuple[bool, str]]  # whether it is within bounds, and what was measured

ACC_GAP, RANK_GAP = 3.0, 0.15  # devices round differently, and draw API's new weights from other streams
LEAK = 1e-3  # SD lets 5e-5 of a step through by design, and what remains of the step can be a tenth of it
DRIFT = 2e-5  # float32 gives about 1e-6, and TF32 about 3e-4

# Run after a notebook's top cell. It counts the layers and products whose result lies on the device.
COUNTER = """
class _Counter(torch.overrides.TorchFunctionMode):
    products = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        if getattr(function, "__name__", "") in ("linear", "conv2d", "matmul", "__matmul__", "addmm"):
            _Counter.products += isinstance(result, torch.Tensor) and result.device.type == lesson.device.type
        return result

_Counter().__enter__();
"""


def notebook(device: str, path: str, folder: str) -> Findings:
    """Runs it in full, and saves it with its outputs, also if a cell fails."""
    import nbformat
    from run_notebooks import execute, tidy

    content = nbformat.read(path, as_version=4)
    cells, counted = list(content.cells), nbformat.v4.new_code_cell("print(_Counter.products)")
    top = next(index for index, cell in enumerate(cells) if cell.cell_type == "code")
    for cell in cells:
        if cell.cell_type == "code":
            cell.outputs = []
    content.cells = [*cells[: top + 1], nbformat.v4.new_code_cell(f"import torch{COUNTER}"), *cells[top + 1 :], counted]
    try:
        execute(content, CLTOOLKIT_DEVICE=device, CLTOOLKIT_SCALE="quick", CLTOOLKIT_SHORTENED="")
    finally:
        content.cells = cells
        tidy(content)
        nbformat.write(content, Path(folder, Path(path).name))
    products = int(counted.outputs[0].text)
    yield True, f"computed on {device}: {products:,} products" if products else f"ran, but computed nothing on {device}"
    print(json.dumps({"computed_on_device": products > 0, "products_on_device": products}))


def agreement(device: str) -> Findings:
    """Three tasks of split-fashion with each projection method, on the device and on the CPU."""
    for method in cl.METHODS:
        if method not in ("finetune", *BASELINES):
            (there, leak), (here, _) = (_short_run(method, place) for place in (device, "cpu"))
            gap = float((np.abs(there.ranks - here.ranks) / here.series("dims")).max())
            yield (
                abs(there.acc - here.acc) <= ACC_GAP and gap <= RANK_GAP and leak <= LEAK,
                f"{method}: ACC {there.acc:.1f}, and {here.acc:.1f} on the CPU; ranks differ by up to {gap:.1%} of a "
                f"layer; {leak:.0e} of the last task's weight change is in the protected space",
            )


def _short_run(method: str, device: str) -> tuple[cl.Result, float]:
    trainer = cl.prepare(method, "split-fashion", device=device, tasks=3)
    for _ in range(2):
        trainer.learn_task()
    layers = trainer.network.layers
    before = {name: cl.subspace.widen(layer.weight).flatten(1) for name, layer in layers.items()}
    bases = {name: _closed(memory) for name, memory in trainer.method.memories.items()}
    result = trainer.learn_task()
    changes = {n: cl.subspace.widen(layers[n].weight).flatten(1)[:, : old.shape[1]] - old for n, old in before.items()}
    inside = torch.cat([(change @ bases[name]).flatten() for name, change in changes.items()])
    return result, float(inside.norm() / torch.cat([change.flatten() for change in changes.values()]).norm())


def _closed(memory: cl.memories.Memory) -> torch.Tensor:
    """SGP only damps its other directions."""
    return memory.basis[:, memory.importance > 1 - 1e-9] if isinstance(memory, cl.memories.SGP) else memory.basis


def drift(device: str) -> Findings:
    """With ε = 1, an old task's outputs on its remembered images should not move while another task is learned."""
    ours, usual = _drift(device, full_precision(torch.device(device))), _drift(device, nullcontext())
    yield ours <= DRIFT, f"with the switches that cl.run sets, old outputs moved by {ours:.1e} of their size"
    yield True, f"with PyTorch's own switches, as in a loop of yours with cl.protect, by {usual:.1e} (not judged)"


def _drift(device: str, switches: AbstractContextManager[None]) -> float:
    torch.manual_seed(0)
    images, labels = fashion_sample().train.to(torch.device(device)).take(slice(72))
    layers = (nn.PixelUnshuffle(4), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10))
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    guard = cl.protect(model, optimizer, epsilon=1.0)
    with switches:
        guard.remember([images[:8]])
        before = model(images[:8]).detach()
        for _ in range(50):
            optimizer.zero_grad()
            F.cross_entropy(model(images[8:]), labels[8:]).backward()
            optimizer.step()
        return float((model(images[:8]).detach() - before).norm() / before.norm())


if __name__ == "__main__":
    sound = True
    for within, finding in {"notebook": notebook, "agreement": agreement, "drift": drift}[sys.argv[1]](*sys.argv[2:]):
        print(finding if within else f"OUT OF BOUNDS: {finding}", flush=True)
        sound &= within
    sys.exit(not sound)
