"""Notebook 11: your own network, your own images and your own method."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from cltoolkit import data, plots
from cltoolkit.course import Explorer, Mistake, exercise, expect, random_basis, slider
from cltoolkit.experiments import prepare
from cltoolkit.guard import Report
from cltoolkit.trainers import Method

# A folder's name, the Fashion-MNIST label behind it, and how many pictures it gets.
WARDROBE = {
    "Ankle boots": (9, 200),
    "Bags under $20": (8, 120),
    "Coats": (4, 260),
    "Dresses": (3, 180),
    "Sandals": (5, 220),
    "Sneakers": (7, 150),
}


class Trial(NamedTuple):
    report: Report  # with GRR, taken before the new task is trained
    old: float  # validation accuracy afterwards, in per cent
    new: float


class ThresholdExplorer(Explorer):
    """What one ε does to each layer, and what that did to the two tasks."""

    size = (9.0, 3.8)

    def __init__(self, trials: Mapping[float, Trial], old_before: float) -> None:
        self.trials, self.old_before, self.epsilons = dict(trials), old_before, sorted(trials)
        self.source = "live: two tasks of rotated-fashion, one run for each ε"
        super().__init__(epsilon=slider("ε", self.epsilons, start=self.epsilons[len(self.epsilons) // 2]))

    def frame(self, figure: plots.Picture) -> Any:
        layers, scores = figure.subplots(1, 2, width_ratios=(1.25, 1))
        count = len(self.trials[self.epsilons[0]].report.projected)
        layers.set(xlim=(0.5, count + 0.5), ylim=(-0.03, 1.2), yticks=np.linspace(0, 1, 5), title="The report")
        layers.set_xlabel("layer, from the input to the head")
        layers.fill_between([], [], color=plots.PROTECTED, alpha=0.45, linewidth=0, label="rank ÷ dimension")
        layers.plot([], [], "o", color=plots.FREE, markersize=4, label="GRR on task 2")
        layers.legend(loc="upper center", ncols=2)

        trials = [self.trials[epsilon] for epsilon in self.epsilons]
        scores.axhline(self.old_before, linestyle=":", color=plots.PROTECTED, label="task 1, before")
        scores.plot([trial.old for trial in trials], "s-", color=plots.PROTECTED, label="task 1")
        scores.plot([trial.new for trial in trials], "o-", color=plots.FREE, label="task 2")
        scores.set_xticks(range(len(trials)), [f"{epsilon:g}" for epsilon in self.epsilons])
        scores.set(xlim=(-0.4, len(trials) - 0.6), ylim=(0, 100), xlabel="ε", ylabel="validation accuracy (%)")
        scores.set_title("After training on task 2")
        scores.legend(loc="upper center", ncols=3, columnspacing=0.8, handlelength=1.4)
        return layers, scores

    def draw(self, axes: Any, epsilon: float) -> str:
        layers, scores = axes
        report, old, new = self.trials[epsilon]
        rows, place = report.projected, self.epsilons.index(epsilon)
        shares = np.array([(row.rank or 0) / (row.dim or 1) for row in rows])
        stuck = sum((row.grr or 0) < 0.01 for row in rows)
        edges = np.arange(len(rows) + 1) + 0.5
        layers.stairs(shares, edges, fill=True, color=plots.PROTECTED, alpha=0.45, linewidth=0)
        layers.plot(edges[1:] - 0.5, [row.grr for row in rows], "o", color=plots.FREE, markersize=4)
        scores.axvspan(place - 0.25, place + 0.25, ymax=0.86, color=plots.MUTED, alpha=0.18, linewidth=0)
        return (
            f"ε = {epsilon:g}: AGRR {report.agrr:.2f}, {stuck} of {len(rows)} layers stuck. "
            f"Task 1 moved by {old - self.old_before:+.1f} points, and task 2 reached {new:.1f} %."
        )


def write_wardrobe(parent: str | Path) -> Path:
    """A folder of Fashion-MNIST pictures, as untidy as a real one: mixed sizes and formats, clutter, a broken file."""
    root, pictures = Path(parent) / "wardrobe", data.fashion_sample().train
    for name, (label, count) in WARDROBE.items():
        folder = root / name
        folder.mkdir(parents=True)
        for index, pixels in enumerate(pictures.images[pictures.labels == label][:count, 0]):
            size, mode, suffix = (((28, 28), "L", "png"), ((56, 56), "RGB", "JPG"), ((40, 44), "RGBA", "png"))[
                index % 3
            ]
            Image.fromarray(pixels.numpy()).resize(size).convert(mode).save(folder / f"IMG_{index:04}.{suffix}")
        (folder / "Thumbs.db").touch()
    (root / ".ipynb_checkpoints").mkdir()
    (root / "Coats" / "half uploaded.png").write_bytes(b"\x89PNG")
    return root


@exercise
def check_guarded_step(answer: Callable[[nn.Parameter, torch.optim.Optimizer, Tensor], object]) -> str:
    for rank in (3, 0, 8):
        M = random_basis(8, rank)
        start, gradient = torch.randn(2, 5, 8, dtype=torch.float64, device="cpu")
        free = torch.eye(8, dtype=torch.float64, device="cpu") - M @ M.T
        plain = _stepped(start, gradient)
        gradient_only = _stepped(start, gradient @ free)
        got = _stepped(start, gradient, answer, M)
        if torch.allclose(got, start + (gradient_only - start) @ free):  # projecting both is as safe, and is fine
            continue
        mistakes = {
            "The step was not restricted. Does `before` share its memory with the weight? It needs .clone(). "
            "And the result must be written into the weight itself, with .copy_ or -=.": plain,
            "You projected only the gradient. AdamW then rescales each entry and adds weight decay, and both lead "
            "back into the protected space. Project the change in the weight.": gradient_only,
            "You projected the weight itself, which erases what the old tasks learned. Project its change.": plain
            @ free,
            "You kept the protected part of the step. That is the part to take away.": plain - (plain - start) @ free,
            "The weight did not move. Call optimizer.step(), and keep the free part of its change.": start,
        }
        expect(got, start + (plain - start) @ free, mistakes, f"a basis with {rank} columns")
    return "That is the heart of the guard. It never asks how the optimiser chose its step, so it works with any."


def _stepped(start: Tensor, gradient: Tensor, answer: Callable[..., object] | None = None, *basis: Tensor) -> Tensor:
    weight = nn.Parameter(start.clone())
    weight.grad = gradient.clone()
    optimizer = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    with torch.no_grad():
        answer(weight, optimizer, *basis) if answer else optimizer.step()
    return weight.detach()


@exercise
def check_anchor(answer: type[Method]) -> str:
    strength = 0.3
    trainer = prepare(answer, "rotated-fashion", device="cpu", strength=strength)
    method, network, first, second = trainer.method, trainer.network, trainer.task(0), trainer.task(1)
    weights = [layer.weight for layer in network.layers.values()]
    images, labels = first.sample(16)
    expect(method.loss(images, labels, first), F.cross_entropy(network(images, 0), labels), case="the first task")

    for _ in range(2):  # the anchor must move on after each task
        method.after_task(first)
        moves = [0.05 * torch.randn_like(weight) for weight in weights]
        for weight, move in zip(weights, moves, strict=True):
            weight.data.add_(move)
        plain, loss = F.cross_entropy(network(images, 1), labels), method.loss(images, labels, second)
        squares = sum(move.square().sum() for move in moves)
        mistakes = {
            "The penalty is zero. Did after_task store the weights themselves? It needs copies: .detach().clone().": (
                plain
            ),
            "The penalty lacks its factor, self.strength.": plain + squares,
            "That is the penalty alone. Add it to super().loss(images, labels, task).": strength * squares,
            "You took the mean of the squares. The formula sums them.": (
                plain + strength * sum(move.square().mean() for move in moves)
            ),
            "You summed the distances. Square them first.": plain + strength * sum(move.norm() for move in moves),
        }
        expect(loss, plain + strength * squares, mistakes, "a later task", tolerance=1e-4)
        (pull,) = torch.autograd.grad(loss - plain, weights[0])
        if not torch.allclose(pull, 2 * strength * moves[0], atol=1e-5):
            raise Mistake("The value is right, but its gradient is not. Detach the stored copies, and only those.")
    return "You have written a method. Try lesson.quick.run(Anchor, strength=0.1), and compare it with SGP."
