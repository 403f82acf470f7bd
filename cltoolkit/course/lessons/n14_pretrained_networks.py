"""Notebook 14: InfLoRA on a pretrained vision transformer. The method itself is in the notebook's cells."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from torch import Tensor, nn

from cltoolkit import plots, subspace
from cltoolkit.course import Explorer, Mistake, attempt, exercise, expect, expect_same_space, random_basis, slider
from cltoolkit.course.comparison import TRAINED_KEY, mark_trained, span
from cltoolkit.course.controls import Row
from cltoolkit.course.explorer import Progress
from cltoolkit.data import Split, Task
from cltoolkit.devices import own_random_stream
from cltoolkit.memories import DualGPM
from cltoolkit.plots.shapes import draw_image

PATCHES = 4  # along a side of the image
CONFIG, WEIGHTS = "config.json", "model.safetensors"
EPSILONS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
RANKS = (1, 2, 3, 5, 10, 20, 40)

ChooseB = Callable[[Tensor, DualGPM, int], Tensor]


def load(model: str | os.PathLike[str], device: torch.device) -> Any:
    """A frozen vision transformer of timm's, from a folder or the Hugging Face hub. Or None, after saying why not."""
    with _quietly():
        try:
            import timm
        except ImportError:
            print("The package timm is missing. Run `%pip install timm` in a cell, and then restart the kernel.")
            return None
        try:
            vit: Any = timm.create_model(f"local-dir:{_folder(model)}", pretrained=True, num_classes=0)
            if not isinstance(vit, timm.models.VisionTransformer):
                raise TypeError(f"it is a {type(vit).__name__}, and this lesson needs a VisionTransformer")
            vit.set_input_size(img_size=tuple(PATCHES * side for side in vit.patch_embed.patch_size))
        except Exception as error:  # the hub, the network and the file readers each have kinds of their own
            cause = (str(error).strip() or "no reason given").splitlines()[0].rstrip(".")
            print(
                f"Could not load {model} ({type(error).__name__}: {cause}).\n"
                "Check the name and your connection, and run this cell again. Or set MODEL to a folder that holds "
                f"the {CONFIG} and {WEIGHTS} of one of timm's vision transformers, fetched on any machine."
            )
            return None
    size = sum(weight.numel() for weight in vit.parameters())
    print(f"{len(vit.blocks)} blocks of width {vit.embed_dim}, {size / 1e6:.1f} million weights.")
    return vit.requires_grad_(False).eval().to(device)


def ready(vit: Any) -> bool:
    """Whether there is a model. If not, it says so in a line."""
    if vit is None:
        print("Skipped: this cell needs the pretrained model. The cell that sets MODEL, in section 3, says what to do.")
    return vit is not None


def _folder(model: str | os.PathLike[str]) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        _check_config(folder / CONFIG)
        return folder
    if not isinstance(model, str) or model.count("/") != 1 or model[0] in "./~":
        raise FileNotFoundError("it is neither a folder nor a hub's name, which has the form owner/model")
    from huggingface_hub import hf_hub_download

    def fetch(**options: Any) -> Path:
        _check_config(Path(hf_hub_download(model, CONFIG, **options)))  # before the large file is fetched
        return Path(hf_hub_download(model, WEIGHTS, **options)).parent

    with suppress(FileNotFoundError):
        return fetch(local_files_only=True)
    if os.environ.get("CLTOOLKIT_OFFLINE", "0") not in ("", "0"):
        raise FileNotFoundError("there is no copy on this machine, and CLTOOLKIT_OFFLINE forbids downloads")
    return fetch()


def _check_config(path: Path) -> None:
    if "architecture" not in json.loads(path.read_bytes()):
        raise ValueError(f"its {CONFIG} names no architecture of timm's, so it was saved by another library")


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the hub's warnings, and its progress bars, which are widgets that a saved notebook cannot show."""
    level, bars = logging.root.manager.disable, None
    try:
        logging.disable(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            with suppress(ImportError):
                from huggingface_hub import utils

                bars = None if utils.are_progress_bars_disabled() else utils
                utils.disable_progress_bars()
            yield
    finally:
        logging.disable(level)
        if bars:
            with warnings.catch_warnings(action="ignore"):
                bars.enable_progress_bars()


def few_images(tasks: Sequence[Task], per_class: int, validation: bool = False) -> list[Task]:
    """The first images of each class. With `validation`, the next training images stand in for the test images."""

    def part(split: Split, start: int) -> Split:
        places = [(split.labels == label).nonzero()[start : start + per_class, 0] for label in split.labels.unique()]
        return split.subset(torch.cat(places))

    return [
        replace(task, train=part(task.train, 0), test=part(task.train, per_class) if validation else part(task.test, 0))
        for task in tasks
    ]


class Encoded(NamedTuple):
    """A task, after the part of the network that never changes."""

    train: Tensor  # (n, tokens, d), or features (n, d)
    labels: Tensor  # (n,), counted from 0 within the task
    test: Tensor
    test_labels: Tensor


class Body(nn.Module):
    """Transformer blocks, from tokens to features, each of which is standardised as on `tokens`, once and for all."""

    def __init__(self, blocks: nn.Module, class_token: bool, tokens: Tensor) -> None:
        super().__init__()
        self.blocks, self.class_token = blocks, class_token
        features = self._pooled(tokens)
        self.centre, self.spread = features.mean(0), features.std(0).clamp_min(1e-6)

    def forward(self, tokens: Tensor) -> Tensor:
        return (self._pooled(tokens) - self.centre) / self.spread

    def _pooled(self, tokens: Tensor) -> Tensor:
        tokens = self.blocks(tokens)
        return F.layer_norm(tokens[:, 0] if self.class_token else tokens.mean(1), tokens.shape[-1:])


def cut(vit: Any, tasks: Sequence[Task], frozen: int, adapted: int) -> tuple[Body, list[Encoded]]:
    """A copy of `adapted` blocks, and the tasks' tokens after the `frozen` blocks below them. The rest is dropped."""
    if frozen < 0 or adapted < 1 or frozen + adapted > len(vit.blocks):
        raise ValueError(
            f"This model has {len(vit.blocks)} blocks, so frozen={frozen} and adapted={adapted} cannot be. "
            "Adapt at least one, and use no more than there are."
        )
    lower = copy.deepcopy(vit)
    lower.blocks, upper, lower.norm = lower.blocks[:frozen], lower.blocks[frozen : frozen + adapted], nn.Identity()
    weight = vit.patch_embed.proj.weight  # (d, channels, patch, patch)
    mean, std = (
        weight.new_tensor(vit.pretrained_cfg[key][: weight.shape[1]])[:, None, None] for key in ("mean", "std")
    )

    def encode(split: Split) -> tuple[Tensor, Tensor]:
        images = F.interpolate(split.images.to(weight) / 255, vit.patch_embed.img_size, mode="bilinear")
        tokens = [lower.forward_features((batch - mean) / std) for batch in images.split(50)]  # grey becomes colour
        return torch.cat(tokens), split.labels.to(weight.device)

    stream = [Encoded(*encode(task.train), *encode(task.test)) for task in tasks]
    return Body(upper, vit.cls_token is not None, stream[0].train), stream


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """What a stream leaves behind. Each list has an entry for each task."""

    stream: Sequence[Encoded]
    heads: Sequence[nn.Module]
    means: Sequence[Tensor]  # (classes, d): of the training features, when the task had just been learned
    then: Sequence[Tensor]  # (n, d): the test features at that time
    now: Sequence[Tensor]  # and after the last task

    def accuracies(self, features: Sequence[Tensor]) -> np.ndarray:
        """In per cent, with the task given."""
        each = zip(self.heads, features, self.stream, strict=True)
        return np.array([100 * (head(x).argmax(1) == task.test_labels).float().mean().item() for head, x, task in each])

    @property
    def learned(self) -> float:
        return float(self.accuracies(self.then).mean())

    @property
    def drift(self) -> float:
        """How far an earlier task's features have moved since, over their spread about their mean at that time."""
        pairs = zip(self.then[:-1], self.now[:-1], strict=True)
        return float(np.mean([((now - then).norm() / (then - then.mean(0)).norm()).item() for then, now in pairs]))

    @property
    def acc(self) -> float:
        return float(self.accuracies(self.now).mean())

    @property
    def bwt(self) -> float:
        return float((self.accuracies(self.now) - self.accuracies(self.then))[:-1].mean())

    def __repr__(self) -> str:
        return f"just learned {self.learned:.1f}   ACC {self.acc:.1f}   BWT {self.bwt:+5.1f}   drift {self.drift:.2f}"


class Subspaces:
    """InfLoRA's B at each ε and task, for a layer whose inputs do not depend on what is learned."""

    def __init__(self, inputs: Sequence[Tensor], choose_B: ChooseB, epsilons: Sequence[float]) -> None:
        # The triangle of a QR has the energy of the inputs in every direction, and no more than d rows.
        triangles = [torch.linalg.qr(subspace.widen(X), mode="r").R for X in inputs]
        units = [R / R.norm() for R in triangles]
        self.epsilons, self.dim = epsilons, inputs[0].shape[1]
        self.rows: dict[tuple[float, int], Tensor] = {}  # by ε and task: B at the highest rank
        self.protected: dict[tuple[float, int], int] = {}
        self._shares: dict[tuple[float, int], np.ndarray] = {}  # (tasks so far, rows): each one's energy along each
        for epsilon in epsilons:
            memory = DualGPM(self.dim)
            for task in range(1, len(inputs)):
                memory.update(triangles[task - 1], epsilon + (1 - epsilon) * (task - 1) / len(inputs))
                self.rows[epsilon, task] = B = choose_B(triangles[task], memory, RANKS[-1])
                self.protected[epsilon, task] = memory.rank
                self._shares[epsilon, task] = np.array([(R @ B.T).square().sum(0).numpy() for R in units[: task + 1]])

    def seen(self, epsilon: float, task: int, rank: int) -> tuple[float, float]:
        """The per cent of their energy that B lets in: of the new task, and of an old one on average."""
        shares = 100 * self._shares[epsilon, task][:, :rank].sum(1)
        return shares[-1], shares[:-1].mean()

    def frame(self, axes: Axes, title: str) -> None:
        self.epsilon_axis(axes)
        axes.set(title=title, ylabel="share of the energy (%)", yscale="log", ylim=(1e-3, 100))
        axes.set_yticks(ticks := [0.001, 0.01, 0.1, 1, 10, 100], [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.plot([], [], "o-", color=plots.FREE, label="new task")
        axes.plot([], [], "s--", color=plots.PROTECTED, label="old tasks")
        axes.plot([], [], ":", color=plots.MUTED, label="random B")
        axes.legend(loc="lower left", borderaxespad=0, labelspacing=0.2)

    def epsilon_axis(self, axes: Axes) -> None:
        places = range(0, len(self.epsilons), 2)
        axes.set(xlabel="threshold ε", xlim=(-0.5, len(self.epsilons) - 0.5))
        axes.set_xticks(places, [f"{self.epsilons[place]:g}" for place in places])

    def mark(self, axes: Axes, epsilon: float) -> None:
        axes.axvline(self.epsilons.index(epsilon), color=plots.MUTED, alpha=0.2, linewidth=8)

    def draw(self, axes: Axes, epsilon: float, task: int, rank: int) -> str:
        new, old = np.array([self.seen(each, task, rank) for each in self.epsilons]).T
        place = self.epsilons.index(epsilon)
        self.mark(axes, epsilon)
        axes.axhline(100 * rank / self.dim, color=plots.MUTED, linestyle=":")
        axes.plot(new, "o-", color=plots.FREE)
        axes.plot(old, "s--", color=plots.PROTECTED)
        return (
            f"{self.protected[epsilon, task]} of {self.dim} directions are protected. B lets in {new[place]:.2g} % "
            f"of task {task + 1}'s energy, and {old[place]:.2g} % of an old task's."
        )


class WindowExplorer(Explorer):
    """What a branch sees of old and new garments, in a layer that reads their pixels."""

    size = (9.0, 3.2)
    frame_controls = ("task",)
    source = "live: split-fashion at 14 × 14 pixels; nothing is trained; the lower row shares one colour scale"

    def __init__(self, tasks: Sequence[Task], choose_B: ChooseB, epsilons: Sequence[float] = EPSILONS) -> None:
        def pixels(split: Split) -> Tensor:
            return F.avg_pool2d(split.images.double() / 255, 2)

        self.spaces = Subspaces([pixels(task.train).flatten(1) for task in tasks], choose_B, epsilons)
        self.garments = [pixels(task.test)[[0, -1, 1, -2]] for task in tasks]  # the two classes in turn
        super().__init__(
            presets={"Protect little": {"epsilon": epsilons[0]}, "Protect nearly all": {"epsilon": epsilons[-1]}},
            epsilon=slider("threshold ε", epsilons, start=0.95),
            rank=slider("rank r", RANKS, start=10),
            task=slider("new task", {str(task + 1): task for task in range(1, len(tasks))}),
        )

    def frame(self, figure: plots.Picture, task: int) -> Any:
        panels = figure.subplot_mosaic("onc;ONc", width_ratios=(1, 1, 1.25))
        for key, index, title in (("o", 0, "Task 1, old: x"), ("n", task, f"Task {task + 1}, new: x")):
            panels[key].imshow(plots.mosaic(self.garments[index], 4, 1), extent=(0, 4, 0, 1))
            panels[key].set_title(title)
            panels[key.upper()].set(title="what the branch sees: BᵀBx", xlim=(0, 4), ylim=(0, 1), aspect="equal")
        for key in "onON":
            panels[key].set_axis_off()
        self.spaces.frame(panels["c"], "What B lets in")
        return panels

    def draw(self, axes: Any, epsilon: float, rank: int, task: int) -> str:
        B = self.spaces.rows[epsilon, task][:rank]
        garments = torch.stack([self.garments[0], self.garments[task]])
        seen = (garments.flatten(2) @ B.T @ B).view_as(garments)
        for key, images in zip("ON", seen, strict=True):
            draw_image(axes[key], plots.mosaic(images, 4, 1, signed=True, limit=0.5), (0, 4, 0, 1))
        return self.spaces.draw(axes["c"], epsilon, task, rank)


class Trial(NamedTuple):
    """The settings and the scores of a run of InfLoRA."""

    epsilon: float
    rank: int
    seed: int
    ACC: float
    BWT: float
    learned: float
    drift: float


class InfLoRAExplorer(Explorer):
    """From ε and the rank to what B lets in, and to what the transformer learns and forgets.

    `inputs` are each task's inputs to the first adapted layer, `runs` are InfLoRA's at rank 10 and seed 0 by their ε,
    and `learn(epsilon=, r=, seed=, progress=)` makes another.
    """

    size = (9.0, 3.7)
    source = "live: split-fashion; each point is one run"
    OUTCOMES = (("learned", "2. Plasticity", "accuracy when just learned (%)"), ("drift", "3. Interference", "drift"))

    def __init__(
        self,
        inputs: Sequence[Tensor],
        choose_B: ChooseB,
        runs: Mapping[float, Run],
        heads_alone: Run,
        learn: Callable[..., Run],
        epsilons: Sequence[float] = EPSILONS,
    ) -> None:
        self.learn, self.device, self.last = learn, inputs[0].device, len(inputs) - 1
        self.spaces = Subspaces(inputs, choose_B, sorted({*epsilons, *runs}))
        self.outcomes = {epsilon: self._outcomes(run) for epsilon, run in sorted(runs.items())}
        self.baseline = self._outcomes(heads_alone)
        super().__init__(epsilon=slider("threshold ε", self.spaces.epsilons, 0.95), rank=slider("rank r", RANKS, 10))

    def frame(self, figure: plots.Picture) -> Any:
        first, *others = panels = figure.subplots(1, 3)
        self.spaces.frame(first, "1. What the last B lets in")
        places, given = (
            [self.spaces.epsilons.index(each) for each in self.outcomes],
            np.array([*self.outcomes.values()]).T,
        )
        for axes, (_, title, label), values, level in zip(others, self.OUTCOMES, given, self.baseline, strict=True):
            self.spaces.epsilon_axis(axes)
            axes.plot(places, values, "o-", color=plots.FREE, label="InfLoRA, r = 10")
            axes.axhline(level, color=plots.MUTED, linestyle="--", label="heads alone")
            axes.set(title=title, ylabel=label, ylim=span([*values, level], 0.1, 0.25))
        low, high = others[0].get_ylim()
        others[0].set_ylim(low - 2, min(high + 1, 100.5))  # so that noise looks as small as it is
        others[1].plot([], [], **TRAINED_KEY)
        figure.legend(*others[1].get_legend_handles_labels(), loc="outside upper right", ncols=3)
        return panels

    def draw(self, axes: Any, epsilon: float, rank: int) -> str:
        offered = self.spaces.epsilons
        places = np.interp([trial.epsilon for trial in self.trained], offered, range(len(offered)))
        for index, panel in enumerate(axes[1:]):
            self.spaces.mark(panel, epsilon)
            mark_trained(panel, zip(places, [self._outcomes(trial)[index] for trial in self.trained], strict=True))
        return self.spaces.draw(axes[0], epsilon, self.last, rank)

    def train(self, progress: Progress, epsilon: float, rank: int) -> Trial:
        made = [(each, 10) for each in self.outcomes] + [(trial.epsilon, trial.rank) for trial in self.trained]
        seed = made.count((epsilon, rank))  # so that a second press shows the noise
        with own_random_stream(self.device):
            run = self.learn(epsilon=epsilon, r=rank, seed=seed, progress=progress)
        return Trial(epsilon, rank, seed, run.acc, run.bwt, round(run.learned, 2), round(run.drift, 3))

    def to_json(self, outcome: Trial) -> Any:
        return outcome._asdict()

    def from_json(self, stored: Any) -> Trial:
        return Trial(**stored)

    def rows(self) -> list[Row]:
        return [trial._asdict() for trial in self.trained]

    def _outcomes(self, run: Run | Trial) -> list[float]:
        return [getattr(run, name) for name, _, _ in self.OUTCOMES]


def _errors(guesses: Tensor, labels: Tensor, size: int) -> Tensor:
    wrong_head = guesses // size != labels // size
    return torch.stack([wrong_head, ~wrong_head & (guesses != labels)]).float().mean(1)


@plots.drawing()
def plot_errors(guesses: Mapping[str, Tensor], labels: Tensor, size: int = 2) -> plots.Picture:
    """A bar for each way to guess, split into right answers, wrong classes and wrong heads."""
    figure, axes = plots.new_figure(size=(9, 1.3 + 0.3 * len(guesses)))
    head, within = 100 * np.array([_errors(each.cpu(), labels.cpu(), size).tolist() for each in guesses.values()]).T
    right = 100 - head - within
    parts = (
        ("right", right, 0 * right, plots.PROTECTED, "white"),
        ("right task, wrong class", within, right, plots.INK, None),
        ("wrong task", head, right + within, plots.FAINT, plots.INK),
    )
    for name, widths, starts, colour, ink in parts:
        bars = axes.barh(list(guesses), widths, 0.75, left=starts, color=colour, label=name)
        if ink:
            axes.bar_label(bars, fmt="%.1f", label_type="center", color=ink)
    axes.set(xlim=(0, 100), xlabel="test images (%)", ylim=(len(guesses) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=3)
    figure.note("live: split-fashion with no task given, one seed")
    return figure


@plots.drawing()
def plot_confusion(guesses: Mapping[str, Tensor], labels: Tensor, tasks: Sequence[Task]) -> plots.Picture:
    """Where each class's test images go. A box marks each task's own classes."""
    names = [name for task in tasks for name in task.class_names]
    count, size = len(names), len(tasks[0].class_names)
    figure, panels = plots.new_figure(len(guesses), size=(9, 4.2), squeeze=False, sharey=True)
    for axes, (title, each) in zip(panels[0], guesses.items(), strict=True):
        table = torch.bincount(labels.cpu() * count + each.cpu(), minlength=count**2).view(count, count).numpy()
        image = axes.imshow(100 * table / table.sum(1, keepdims=True), cmap="Blues", vmin=0, vmax=100)
        for start in np.arange(0, count, size) - 0.5:
            axes.plot(*(start + size * np.array([[0, 1, 1, 0, 0], [0, 0, 1, 1, 0]])), color=plots.FREE)
        axes.set(title=title, xlabel="taken for", yticks=range(count), yticklabels=names)
        axes.set_xticks(range(count), names, rotation=50, ha="right", rotation_mode="anchor")
    figure.colorbar(image, ax=panels, label="share of the row's class (%)", shrink=0.9)
    figure.note("live: split-fashion with no task given, one seed; each box is a task")
    return figure


def _normal(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.float64, device="cpu")


@exercise
def check_weight_change(answer: Callable[[Tensor, Tensor, float], Tensor]) -> str:
    for outputs, dim, rank, rate in ((4, 7, 2, 0.1), (5, 5, 3, 0.5), (3, 6, 1, 2.0), (6, 4, 4, 0.3)):
        case = f"G of shape {(outputs, dim)}, r = {rank} and a rate of {rate}"
        G, B = _normal(outputs, dim), random_basis(dim, rank).T
        wanted = -rate * G @ B.T @ B
        mistakes = {
            "That step goes uphill. SGD subtracts the gradient.": -wanted,
            "The learning rate is missing.": wanted / rate,
            "That is the projected gradient. A step is −rate times it.": -wanted / rate,
            "The rate enters once: only A takes a step, and B stays.": rate * wanted,
            "That is the change in A. The weight changes by that times B.": -rate * G @ B.T,
            "That is A's gradient. Take the step, and then multiply by B.": G @ B.T,
            "You removed B's directions, as one does with M. They are the only ones that can change.": (
                -rate * G - wanted
            ),
            "That is the step of the whole weight. A can move it only along the rows of B.": -rate * G,
            "That is the transpose. The change has the shape of W: (outputs, d).": wanted.T,
        }
        if outputs == dim:
            mistakes["B acts on the inputs, so BᵀB stands on the right of G."] = -rate * B.T @ B @ G
        expect(attempt(answer, case, G, B, rate), wanted, mistakes, case)
    return "Nothing was projected, and yet it is a projected step."


@exercise
def check_strongest_free(answer: Callable[[Tensor, Tensor, int], Tensor]) -> str:
    def leading(X: Tensor, count: int) -> Tensor:
        return torch.linalg.svd(X).Vh[:count].T

    for count, dim, protected, rank in ((30, 8, 3, 2), (9, 9, 2, 4), (20, 6, 0, 3), (5, 12, 4, 1), (40, 7, 4, 3)):
        case = f"X of shape {(count, dim)}, {protected} protected directions and r = {rank}"
        X, M = _normal(count, dim) + _normal(dim), random_basis(dim, protected)
        free = X - X @ M @ M.T
        got, wanted = attempt(answer, case, X, M, rank), leading(free, rank)
        expect(got, got)  # refuses what is not numbers
        B = torch.tensor(got.tolist() if hasattr(got, "tolist") else got, dtype=torch.float64, device="cpu")
        if B.shape == (dim, rank):
            raise Mistake("That is the transpose. B has one direction a row: (r, d).")
        if B.ndim != 2 or B.shape[1] != dim:
            raise Mistake(f"For {case}, your result has shape {tuple(B.shape)}. Directions of X are the rows of Vh.")
        if len(B) != rank:
            raise Mistake(f"For {case}, your B has {len(B)} rows, but it should have {rank}.")
        if not torch.allclose(B @ B.T, torch.eye(rank, dtype=B.dtype, device="cpu"), atol=1e-4):
            raise Mistake(
                "Your rows are not orthonormal. Project X before the SVD, not B after it, and leave out the singular "
                "values."
            )
        Vh = torch.linalg.svd(free).Vh
        mistakes = {
            "Those are the strongest directions of X itself. Take the protected part away first.": leading(X, rank),
            "Those directions are protected. Keep what lies outside M.": leading(X - free, rank),
            "You skipped the strongest direction. Rows count from 0.": Vh[1 : rank + 1].T,
            "You took columns of Vh. The directions are its rows.": Vh[:, :rank],
            "You centred X. The layer reads its inputs as they are, mean and all.": leading(free - free.mean(0), rank),
        }
        if (free @ B.T).norm() < 1e-4 * free.norm() or torch.allclose(B.T @ B, Vh[-rank:].T @ Vh[-rank:], atol=1e-4):
            mistakes["Those are the weakest directions. `svd` puts the strongest first, and `eigh` last."] = B.T
        try:
            expect_same_space(B.T, wanted, mistakes, case)
        except Mistake as mistake:
            if str(mistake) in mistakes:
                raise
            fault = "reach into M" if (B @ M).norm() > 1e-4 else "avoid M, but are not the strongest of what is left"
            raise Mistake(f"For {case}, your rows {fault}.") from None
    return "They avoid the old tasks, and of all that do, they see most of the new one."


@exercise
def check_two_errors(answer: Callable[[Tensor, Tensor, int], tuple[float, float]]) -> str:
    for count, tasks, size in ((200, 5, 2), (90, 3, 4), (50, 1, 3), (60, 4, 1)):
        case = f"{tasks} × {size} classes"
        labels = torch.randint(tasks * size, (count,), device="cpu")
        scores = _normal(count, tasks * size) + F.one_hot(labels, tasks * size)
        guesses = scores.argmax(1)
        head, within = wanted = _errors(guesses, labels, size)
        given = scores.view(count, tasks, size)[range(count), labels // size].argmax(1) != labels % size
        mistakes = {
            "The two are swapped: the wrong task comes first.": wanted.flip(0),
            "Those are counts. Divide by the number of images.": count * wanted,
            "Those are per cents. Return shares between 0 and 1.": 100 * wanted,
            "Your second share counts every error. Leave out those of the wrong task.": (head, head + within),
            "Your second share is of the images whose task was right. Divide both by all the images.": (
                head,
                within / (1 - head),
            ),
            "Your second share is the error with the task given. Judge the one guess over all classes.": (
                head,
                given.float().mean(),
            ),
            "Your first share counts the right tasks. Count the wrong ones.": (1 - head, within),
            "You took two classes for each task. Use `size`.": _errors(guesses, labels, 2),
        }
        by_place = guesses % size != labels % size
        mistakes["A class's task is class // size, and not class % size."] = (
            by_place.float().mean(),
            (~by_place & (guesses != labels)).float().mean(),
        )
        expect(attempt(answer, case, scores, labels, size), wanted, mistakes, case)
    return "The two add up to the whole error."
