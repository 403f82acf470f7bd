"""Notebook 11: your own network, your own images and your own method."""

import warnings
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from cltoolkit import data, plots
from cltoolkit.course import Explorer, Mistake, exercise, expect, random_basis, slider
from cltoolkit.data.layout import list_classes
from cltoolkit.experiments import prepare
from cltoolkit.guard import Report
from cltoolkit.results import Result
from cltoolkit.storage import cache_folder, command_line
from cltoolkit.trainers import Method, Trainer, TrainingTask

# A folder's name, the Fashion-MNIST label behind it, and how many pictures it gets.
WARDROBE = {
    "Ankle boots": (9, 200),
    "Bags under $20": (8, 120),
    "Coats": (4, 260),
    "Dresses": (3, 180),
    "Sandals": (5, 220),
    "Sneakers": (7, 150),
}
_FORMATS = (((28, 28), "L", "png"), ((56, 56), "RGB", "JPG"), ((40, 44), "RGBA", "png"))

GuardedStep = Callable[[nn.Parameter, torch.optim.Optimizer, Tensor], object]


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


def write_wardrobe() -> Path:
    """A folder of Fashion-MNIST pictures, as untidy as a real one: mixed sizes and formats, clutter, a broken file.

    It goes into the cache, where a terminal can find it later.
    """
    root, pictures = cache_folder() / "wardrobe", data.fashion_sample().train
    for name, (label, count) in WARDROBE.items():
        folder = root / name
        folder.mkdir(parents=True, exist_ok=True)
        for index, pixels in enumerate(pictures.images[pictures.labels == label][:count, 0]):
            size, mode, suffix = _FORMATS[index % len(_FORMATS)]
            Image.fromarray(pixels.numpy()).resize(size).convert(mode).save(folder / f"IMG_{index:04}.{suffix}")
        (folder / "Thumbs.db").touch()
    (root / ".ipynb_checkpoints").mkdir(exist_ok=True)
    (root / "Coats" / "half uploaded.png").write_bytes(b"\x89PNG")
    return root


def tasks_that_fit(folder: str | Path, at_most: int) -> int:
    """How many tasks of two or more classes a folder of images can make."""
    with warnings.catch_warnings(action="ignore"):  # `from_folder` gives the same ones
        classes = list_classes(Path(folder).expanduser())[0]
    return max(1, min(at_most, len(classes) // 2))  # and it explains that one class is too few


def terminal_command(run: Result, folder: str | Path, tasks: object, size: object) -> str:
    """What repeats a run on `from_folder(folder, tasks, size)`, from any working folder."""
    if not isinstance(tasks, int) or not isinstance(size, int):
        return "No terminal command makes this run: there, tasks and size are single numbers."
    options = {"tasks": tasks, "image-size": size, "epochs": run.settings["epochs"], "scale": run.scale}
    options |= {"device": run.provenance["device"]} | ({"seed": run.seed} if run.seed else {})
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    return command_line(["cltoolkit", "run", run.method, str(Path(folder).expanduser().absolute()), *words])


@exercise
def check_guarded_step(answer: GuardedStep) -> str:
    adamw = partial(torch.optim.AdamW, lr=0.1, weight_decay=0.5)
    gentle = partial(torch.optim.AdamW, lr=1e-6, weight_decay=0.1)
    momentum = partial(torch.optim.SGD, lr=0.3, momentum=0.9, weight_decay=0.2)
    cases: list[tuple[Callable[..., torch.optim.Optimizer], int, int, int]]
    cases = [(adamw, 5, 8, 3), (adamw, 5, 8, 0), (adamw, 5, 8, 8), (adamw, 6, 6, 2), (adamw, 1, 3, 1)]
    cases += [(gentle, 9, 4, 3), (momentum, 7, 30, 21)]
    for make, outputs, dim, rank in cases:
        M = random_basis(dim, rank)
        weight = nn.Parameter(torch.randn(outputs, dim, dtype=torch.float64, device="cpu"))
        optimizer = make([weight])
        for step in (1, 2, 3):  # the optimiser's state must carry over, and `before` must not
            weight.grad = torch.randn_like(weight)
            case = f"step {step} of {type(optimizer).__name__}, a {outputs} × {dim} weight and {rank} columns in M"
            _check_one_step(answer, weight, optimizer, M, case)
    return "That is the heart of the guard. It never asks how the optimiser chose its step, so it works with any."


@torch.no_grad()
def _check_one_step(answer: GuardedStep, weight: Any, optimizer: torch.optim.Optimizer, M: Tensor, case: str) -> None:
    start, gradient, given = weight.clone(), weight.grad.clone(), M.clone()
    free = torch.eye(len(M), dtype=M.dtype, device="cpu") - M @ M.T
    plain, steered = _proposal(optimizer, gradient), _proposal(optimizer, gradient @ free)
    twice = _proposal(optimizer, gradient, steps=2)
    answer(weight, optimizer, given)
    if not torch.equal(given, M):
        raise Mistake("You changed M, which the next step needs too. Write only into the weight.")
    unit = plain.abs().max()  # so that a small step is judged as strictly as a large one
    got = (weight - start) / unit
    if torch.allclose(got, steered @ free / unit, atol=1e-5):  # projecting both is as safe, and is fine
        return
    mistakes = {
        "The step was not restricted. Does `before` share its memory with the weight? It needs .clone(). "
        "And the result must be written into the weight itself, with .copy_ or -=.": plain,
        "You projected only the gradient. AdamW then rescales each entry and adds weight decay, and both lead "
        "back into the protected space. Project the change in the weight.": steered,
        "You projected the weight itself, which erases what the old tasks learned. Project its change.": (
            (start + plain) @ free - start
        ),
        "You kept the protected part of the step. That is the part to take away.": plain - plain @ free,
        "The protected part of the step has doubled. Check the sign.": 2 * plain - plain @ free,
        "The step goes backwards. D is the new weight minus the old.": -plain @ free,
        "The optimiser has moved the weight already, and you added to that. Start from `before`.": plain + plain @ free,
        "The weight has become the step alone. Add it to `before`.": plain @ free - start,
        "The optimiser stepped twice. Call optimizer.step() once.": twice @ free,
        "The weight did not move. Call optimizer.step(), and keep the free part of its change.": 0 * plain,
    }
    if got.any() and not optimizer.state[weight]:
        raise Mistake("Let the optimiser choose the step, and keep its state: call optimizer.step() on the gradient.")
    expect(got, plain @ free / unit, {text: change / unit for text, change in mistakes.items()}, case)


def _proposal(optimizer: torch.optim.Optimizer, gradient: Tensor, steps: int = 1) -> Tensor:
    """The change that a copy of the optimiser makes to a copy of its one weight."""
    optimizer = deepcopy(optimizer)
    (weight,) = optimizer.param_groups[0]["params"]
    start, weight.grad = weight.clone(), gradient.clone()
    for _ in range(steps):
        optimizer.step()
    return weight - start


@exercise
def check_anchor(answer: type[Method]) -> str:
    if "strength" not in getattr(answer, "__dataclass_fields__", ()):
        raise Mistake("Keep the class as it began: @dataclass above it, and the field `strength: float = 0.1`.")
    images = np.random.rand(48, 1, 8, 8)
    benchmark = data.from_arrays(images, np.arange(len(images)) % 6, tasks=3)
    for network, widths, strength, distance in (("mlp", (7, 5, 4), 0.3, 0.05), ("convnet", (2, 3, 4), 40.0, 0.01)):
        trainer = prepare(answer, benchmark, device="cpu", network=network, widths=widths, strength=strength)
        _check_three_tasks(trainer, strength, distance)
    return "You have written a method. Try lesson.quick.run(Anchor, strength=0.1), and compare it with SGP."


def _check_three_tasks(trainer: Trainer, strength: float, distance: float) -> None:
    """Random moves of all parameters stand in for training."""
    method, network = trainer.method, trainer.network.eval()
    history: list[list[Tensor]] = []  # the shared weights after each task
    for task in map(trainer.task, range(trainer.length)):
        method.before_task(task)
        if task.index == 1:  # where every real task begins
            _check_loss(method, task, history, strength, unmoved=True)
        for parameter in network.parameters():
            parameter.data.add_(distance * torch.randn_like(parameter))
        _check_loss(method, task, history, strength, unmoved=False)
        history.append([weight.detach().clone() for weight in network.shared_weights()])
        method.after_task(task)
        if not all(map(torch.equal, history[-1], network.shared_weights())):
            raise Mistake("after_task changed the network's weights. It should only take copies of them.")


def _check_loss(
    method: Method, task: TrainingTask, history: list[list[Tensor]], strength: float, unmoved: bool
) -> None:
    network, (images, labels) = method.network, task.sample(8)
    weights = network.shared_weights()

    def moves_from(anchors: list[Tensor]) -> list[Tensor]:
        return [weight - anchor for weight, anchor in zip(weights, anchors, strict=True)]

    def spring(moves: list[Tensor]) -> Any:
        return strength * sum(move.square().sum() for move in moves)

    loss, plain = method.loss(images, labels, task), F.cross_entropy(network(images, task.index), labels)
    if not history:
        expect(loss, plain, case="the first task, which has no anchor and so no penalty")
        return
    moves = moves_from(history[-1])
    penalty = spring(moves)
    penalties = {
        "The penalty is zero. Did after_task store the weights themselves? It needs copies: .detach().clone().": 0,
        "That is the penalty alone. Add it to super().loss(images, labels, task).": penalty - plain,
        "The penalty lacks its factor, self.strength.": penalty / strength,
        "The formula has no factor of a half.": penalty / 2,
        "The penalty is subtracted, so it pushes the weights away. Add it.": -penalty,
        "You took the mean of the squares. The formula sums them.": strength * sum(m.square().mean() for m in moves),
        "You took the mean over the layers. The formula sums them.": penalty / len(moves),
        "You summed the distances. Square them first.": strength * sum(move.norm() for move in moves),
        "You summed absolute values. The formula has squares.": strength * sum(move.abs().sum() for move in moves),
        "You squared each layer's sum. Square first, then sum.": strength * sum(move.sum() ** 2 for move in moves),
        "That pulls the weights towards zero. Subtract the anchor.": spring(weights),
        "Only the last layer counts. Add the layers up.": spring(moves[-1:]),
        "Only the first layer counts. Add the layers up.": spring(moves[:1]),
        "The anchor stayed where task 1 left it. Renew it after each task.": spring(moves_from(history[0])),
        "Every old task has a spring. Keep only the last anchor.": sum(spring(moves_from(old)) for old in history),
    }
    case = f"task {task.index + 1}, self.strength = {strength:g} and springs on `network.layers` only"
    case += ", with the weights still at their anchor" if unmoved else ""
    expect(loss, plain + penalty, {text: plain + value for text, value in penalties.items()}, case, tolerance=1e-4)

    if not getattr(loss, "requires_grad", False):
        raise Mistake("The value is right, but it has no gradient. Return the tensor, without .item() or no_grad.")
    got = torch.autograd.grad(loss, weights, materialize_grads=True)
    if not all(gradient.isfinite().all() for gradient in got):
        raise Mistake("At the anchor itself your gradient is NaN. Take no square root: the formula needs none.")
    wanted = torch.autograd.grad(plain + penalty, weights)
    if not all(torch.allclose(one, other, rtol=1e-3, atol=1e-4) for one, other in zip(got, wanted, strict=True)):
        raise Mistake("The value is right, but its gradient is not. Detach the stored copies, and only those.")
