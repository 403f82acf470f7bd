"""Time a training step and a memory update of the papers' AlexNet on task 2 of Split CIFAR-100.

    python benchmarks/speed.py [--device cuda] [--bundled]

The contestants take turns, and each figure is a median, so read the ratios and not the milliseconds.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import torch
import torch.nn.functional as F
from plain_pytorch import DenseStep, update_with_two_svds

import cltoolkit as cl
from cltoolkit.data import Benchmark, Split
from cltoolkit.data.fashion import split_fashion
from cltoolkit.devices import choose_device, full_precision, hardware_name
from cltoolkit.trainers import Trainer
from cltoolkit.trainers.method import make_optimizer


def race(contestants: dict[str, Callable[[], object]], rounds: int, device: torch.device) -> dict[str, float]:
    """Median milliseconds. The first round is a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds + 1):
        for name, contestant in contestants.items():
            start = time.perf_counter()
            contestant()
            torch.zeros((), device=device).item()  # waits for a GPU, whose calls return before their work is done
            times[name].append(time.perf_counter() - start)
    return {name: 1000 * statistics.median(values[1:]) for name, values in times.items()}


def bundled_stand_in() -> Benchmark:
    """The bundled images in CIFAR-100's shape. A step costs the same, but the ranks are not CIFAR's."""

    def enlarged(split: Split) -> Split:
        return replace(split.subset(slice(400)), images=F.pad(split.images[:400], (2,) * 4).repeat(1, 3, 1, 1))

    tasks = [replace(task, train=enlarged(task.train), test=enlarged(task.test)) for task in split_fashion().tasks]
    return Benchmark("stand-in", tasks)


def after_first_task(method: str, device: torch.device, bundled: bool) -> Trainer:
    job = cl.Job(method, "split-cifar100", "paper", settings={"epochs": 1 if bundled else 5})
    if bundled:
        job = replace(job, benchmark=bundled_stand_in(), settings=job.all_settings)
    trainer = job.prepare(device)
    trainer.learn_task()
    trainer.method.before_task(trainer.task(1))
    return trainer


def toolkit_step(trainer: Trainer, stack: ExitStack) -> Callable[[], None]:
    """The body of the training loop."""
    method, task = trainer.method, trainer.task(1)
    images, labels = task.sample(64)
    trainer.network.train().requires_grad_(False)
    optimizer = make_optimizer([tensor.requires_grad_() for tensor in method.trainable(task)], trainer.settings)
    if hasattr(method, "projecting"):
        stack.enter_context(method.projecting(by_input=method._is_unmodified()))  # as `learn` does

    def step() -> None:
        optimizer.zero_grad()
        method.backward(images, labels, task)
        method.step(optimizer)

    return step


def time_steps(title: str, trainers: dict[str, Trainer], rounds: int) -> None:
    memories = trainers["dualgpm"].method.memories.values()
    device, batch = trainers["dualgpm"].device, trainers["dualgpm"].task(1).sample(64)
    dense = DenseStep([memory.basis for memory in memories], 5, device)
    with full_precision(device), ExitStack() as stack:
        steps = {name: toolkit_step(trainer, stack) for name, trainer in trainers.items()}
        ms = race({"plain PyTorch": lambda: dense(*batch), **steps}, rounds, device)
    print(f"\nTraining step, {title}; ranks {[memory.rank for memory in memories]}")
    print("  " + ", ".join(f"{name} {value:.1f} ms" for name, value in ms.items()))
    print(f"  dualgpm is {ms['plain PyTorch'] / ms['dualgpm']:.2f} times as fast as plain PyTorch")
    print(f"  projection adds {100 * (ms['dualgpm'] / ms['finetune'] - 1):.1f} % to the unprojected step")
    print(f"  api costs {ms['api'] / ms['dualgpm']:.2f} times dualgpm")


def time_update(trainer: Trainer, rounds: int) -> None:
    method, images = trainer.method, trainer.task(1).sample(125)[0]
    rows = trainer.network.layer_inputs(images, 1)
    inputs = [each[: len(each) // 125 * n] for each, n in zip(rows.values(), method.layer_samples, strict=True)]
    pairs, ranks = list(zip(method.memories.values(), inputs, strict=True)), {}

    def plain() -> None:
        ranks["plain"] = [update_with_two_svds(memory.basis, R.cpu(), 0.9715).shape[1] for memory, R in pairs]

    def toolkit() -> None:
        copies = [copy.copy(memory) for memory, _ in pairs]
        for memory, R in zip(copies, inputs, strict=True):
            memory.update(R, 0.9715)
        ranks["toolkit"] = [memory.rank for memory in copies]

    ms = race({"plain PyTorch": plain, "dualgpm": toolkit}, rounds, trainer.device)
    assert ranks["plain"] == ranks["toolkit"], ranks
    print(f"\nMemory update of all five layers, from {[len(R) for R in inputs]} inputs")
    print("  " + ", ".join(f"{name} {value:.0f} ms" for name, value in ms.items()))
    print(f"  dualgpm is {ms['plain PyTorch'] / ms['dualgpm']:.1f} times as fast as plain PyTorch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--device", default="cpu", help="cpu, cuda, cuda:N, mps or auto")
    parser.add_argument("--bundled", action="store_true", help="use the bundled images, and so need no CIFAR-100")
    options = parser.parse_args()
    rounds, device = options.rounds, choose_device(options.device)
    print(f"{hardware_name(device)}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    trainers = {name: after_first_task(name, device, options.bundled) for name in ("finetune", "dualgpm", "api")}
    time_update(trainers["dualgpm"], max(1, rounds // 8))
    time_steps("after task 1", trainers, rounds)
    for name in ("dualgpm", "api"):  # the most that DualGPM can ever hold
        memories = trainers[name].method.memories
        for layer, memory in memories.items():
            memories[layer] = cl.DualGPM(memory.dim)
            memories[layer].update(torch.randn(memory.dim // 2, memory.dim), epsilon=1.0)
    time_steps("worst case, every layer half protected", trainers, rounds)


if __name__ == "__main__":
    main()
