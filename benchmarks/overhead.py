"""What a whole `quick` run costs, as a multiple of the same steps in bare PyTorch. Run it on an idle machine.

python benchmarks/overhead.py [--rounds 5]

The library's time includes GRR, the memory's updates and all the tests. The bare loop has its inputs ready as floats.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

import cltoolkit as cl
from cltoolkit.settings import Settings

BENCHMARK = "rotated-fashion"


def bare_steps(tasks: list[tuple[torch.Tensor, torch.Tensor]], settings: Settings) -> None:
    first, second = settings.widths
    layers = (nn.Linear(196, first, bias=False), nn.ReLU(), nn.Linear(first, second, bias=False), nn.ReLU())
    body = nn.Sequential(nn.Flatten(), *layers)
    for images, labels in tasks:
        head = nn.Linear(second, 10, bias=False)
        optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], settings.lr)
        for _ in range(settings.epochs):
            for batch in torch.randperm(len(labels)).split(settings.batch_size):
                optimizer.zero_grad()
                F.cross_entropy(head(body(images[batch])), labels[batch]).backward()
                optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Time whole quick runs against bare PyTorch, on one thread.")
    parser.add_argument("--rounds", type=int, default=5, help="the contestants take turns; default: 5")
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    trainer = cl.prepare("finetune", BENCHMARK, device="cpu")
    tasks = [trainer.task(index).train.take() for index in range(trainer.length)]
    contestants: dict[str, Callable[[], object]] = {"bare PyTorch": partial(bare_steps, tasks, trainer.settings)}
    for method in ("finetune", "dualgpm", "api"):
        contestants[method] = partial(cl.run, method, BENCHMARK, device="cpu", progress=False)

    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            start = time.process_time()
            contestant()
            seconds[name].append(time.process_time() - start)
    for name, times in seconds.items():
        ratio = statistics.median(ours / bare for ours, bare in zip(times, seconds["bare PyTorch"], strict=True))
        print(f"{name:14}{statistics.median(times):6.2f} s{ratio:6.2f} times")


if __name__ == "__main__":
    main()
