"""Notebook 01: API Proposition 1, and the step that leaves old outputs alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.patches import Rectangle
from torch import Tensor, nn

from cltoolkit import plots
from cltoolkit.course import Explorer, Mistake, attempt, choice, exercise, expect, random_basis, slider
from cltoolkit.course.sketch import Sketch, direction
from cltoolkit.models import input_rows

FLOOR = np.eye(3)[:, :2]
INPUTS = torch.tensor([[0.9, 0.2, -0.4], [0.1, 0.9, 0.5], [-0.3, -0.4, 0.7]], dtype=torch.float64, device="cpu")
OPTIMISERS = {"SGD": torch.optim.SGD, "Adam": torch.optim.Adam}


class SpanExplorer(Explorer):
    """One real optimiser step of a layer with three inputs, drawn among the inputs that caused it."""

    size = (9.0, 3.7)
    source = "live: one step of a 3-input, 6-output linear layer; arrows scaled to fit"

    def __init__(self) -> None:
        turn, triangle = torch.linalg.qr(INPUTS.T)
        self.view = turn * triangle.diagonal().sign()  # coordinates in which the plane of x₁ and x₂ is the floor
        super().__init__(
            presets={"Add a third input": {"count": 3}, "Try Adam": {"count": 2, "optimiser": "Adam"}},
            targets=slider("targets", range(1, 13), form="set {}"),
            count=slider("inputs in the batch", (1, 2, 3), start=2),
            optimiser=choice("optimiser", list(OPTIMISERS)),
        )

    def frame(self, figure: plots.Picture) -> Any:
        above, side = figure.subplots(1, 2)
        sketches = Sketch(above, 32, 1.5, 1.1), Sketch(side, 0, 1.5, 1.1)
        for sketch, title in zip(sketches, ("From above the plane of x₁ and x₂", "The same, edge on"), strict=True):
            sketch.space(FLOOR, plots.PROTECTED, 1.4)
            sketch.axes.set_title(title)
        above.plot([], [], color=plots.PROTECTED, linewidth=3, label="inputs")
        above.plot([], [], color=plots.INK, linewidth=1, label="rows of the step")
        above.legend(loc="lower center", ncols=2, borderaxespad=0)
        return sketches

    def draw(self, axes: Any, targets: int, count: int, optimiser: str) -> str:
        inputs, step = INPUTS[:count], self.step(targets, count, optimiser)
        rows = (0.95 * step @ self.view / step.norm(dim=1).max()).numpy()
        for sketch in axes:
            for row in rows:
                sketch.line(row, row * [1, 1, 0], plots.WARNING, ":", 1.4)
                sketch.arrow(row, plots.INK, width=1)
            for name, vector in zip("₁₂₃", (inputs @ self.view).numpy(), strict=False):
                sketch.arrow(
                    1.15 * vector, plots.PROTECTED, (f"x{name}" if sketch is axes[0] or name == "₃" else ""), 2.6
                )
        span = torch.linalg.qr(inputs.T).Q
        outside = float((step - step @ span @ span.T).norm() / step.norm())
        shape = ("a line", "a plane", "all of space")[count - 1]
        return f"The inputs span {shape}. Length of the step outside that span: {100 * outside:.0f} %"

    @staticmethod
    @torch.enable_grad()
    def step(targets: int, count: int, optimiser: str) -> Tensor:
        """The change of a (6, 3) weight, from zero, in one step on the squared error."""
        wanted = torch.from_numpy(np.random.default_rng(targets).normal(size=(3, 6)))[:count]
        weight = INPUTS.new_zeros(6, 3).requires_grad_()
        F.mse_loss(INPUTS[:count] @ weight.T, wanted).backward()
        OPTIMISERS[optimiser]([weight], lr=0.1).step()
        return weight.detach()


class PatchExplorer(Explorer):
    """A convolution's window on an image, and the row of the input matrix that it makes."""

    size = (9.0, 3.5)
    frame_controls = ("stride",)
    source = "live: a bundled Fashion-MNIST image"

    def __init__(self, image: Tensor, kernel: int = 5) -> None:
        self.picture, self.kernel = image.detach().cpu().reshape(image.shape[-2:]).clone(), kernel
        self.shades = {"cmap": "gray", "vmin": float(image.min()), "vmax": float(image.max())}
        super().__init__(
            across=slider("across", range(self.picture.shape[1] - kernel + 1), start=3),
            down=slider("down", range(self.picture.shape[0] - kernel + 1), start=3),
            stride=choice("stride", (1, 2, 3)),
        )

    def frame(self, figure: plots.Picture, stride: int) -> Any:
        whole, single, matrix = figure.subplots(1, 3, width_ratios=(1, 0.6, 1.3))
        patches = F.unfold(self.picture[None, None], self.kernel, stride=stride)[0].T
        whole.imshow(self.picture, **self.shades)
        single.imshow(patches[0].reshape(self.kernel, -1), **self.shades)
        matrix.imshow(patches, aspect="auto", **self.shades)
        whole.set(title="One image", xticks=[], yticks=[], frame_on=False)
        single.set(title="One patch", xticks=[], yticks=[], frame_on=False)
        matrix.set(title=f"X: {len(patches)} patches, one a row", xlabel="pixel of the patch", ylabel="row")
        return whole, single, matrix, patches

    def draw(self, axes: Any, across: int, down: int, stride: int) -> str:
        whole, single, matrix, patches = axes
        column, line = across // stride, down // stride  # the window stops only at multiples of the stride
        row = line * ((self.picture.shape[1] - self.kernel) // stride + 1) + column
        outline: dict[str, Any] = {"fill": False, "edgecolor": plots.FREE, "linewidth": 2.2, "clip_on": False}
        whole.add_patch(Rectangle((stride * column - 0.5, stride * line - 0.5), self.kernel, self.kernel, **outline))
        single.imshow(patches[row].reshape(self.kernel, -1), **self.shades)
        matrix.add_patch(Rectangle((-0.5, row - 0.5), self.kernel**2, 1, fill=False, edgecolor=plots.FREE))
        matrix.plot(self.kernel**2 - 0.5, row, "<", color=plots.FREE, markersize=8, clip_on=False)
        return f"The window at ({stride * column} across, {stride * line} down) is row {row} of X."


class ProjectionExplorer(Explorer):
    """A gradient split into its protected and its free part, after API Fig. 2."""

    size = (9.0, 3.7)
    source = "live: a gradient of length 1, and two old inputs of length 1"

    def __init__(self) -> None:
        self.old = np.array([direction(-110, 0), direction(160, 0)])
        super().__init__(
            presets={"Inside M": {"lift": 0}, "Orthogonal to M": {"lift": 90}},
            lift=slider("angle from M", range(0, 91, 5), start=40, form="{}°"),
            turn=slider("turn", range(-180, 181, 15), start=-15, form="{}°"),
        )

    def frame(self, figure: plots.Picture) -> Any:
        space, bars = figure.subplots(1, 2, width_ratios=(1.3, 1))
        sketch = Sketch(space, width=1.45)
        space.set_ylim(-0.7, 1.25)
        sketch.space(FLOOR, plots.PROTECTED)
        sketch.line((0, 0, 0), (0, 0, 1.22), plots.FREE, "--")
        sketch.text((0.06, 0, 1.25), "free space M⊥", plots.FREE, ha="left")
        sketch.text((1.4, -1.55, 0), "protected space M", plots.PROTECTED, ha="right")
        for name, vector in zip(("x₁", "x₂"), self.old, strict=True):
            sketch.arrow(vector, plots.MUTED, name, 1)
        bars.set(xlim=(0, 1.18), ylim=(3.6, -0.9), title="What one step does", xticks=(0, 0.5, 1))
        bars.set_yticks(range(4), ["along g", "along ĝ"] * 2)
        bars.text(0.01, -0.45, "change of the old outputs (harm)")
        bars.text(0.01, 1.55, "fall of the new loss (progress)")
        return sketch, bars

    def draw(self, axes: Any, lift: int, turn: int) -> str:
        sketch, bars = axes
        gradient = direction(turn, lift)
        removed = FLOOR @ FLOOR.T @ gradient
        kept = gradient - removed
        for part in (removed, kept):
            sketch.line(part, gradient, plots.MUTED, ":")
        sketch.arrow(removed, plots.PROTECTED)
        sketch.arrow(kept, plots.FREE, width=3.2)
        sketch.arrow(gradient, plots.INK, "g")
        side = -1 if gradient[0] >= 0 else 1  # labels keep out of the gradient's way
        sketch.text(kept + np.array([0.12 * side, 0, 0.03]), "ĝ", plots.FREE, weight="bold", fontsize=11)
        sketch.text(removed - np.array([0, 0, 0.13]), "MMᵀg", plots.PROTECTED, weight="bold")
        harm = [float(np.linalg.norm(self.old @ step)) for step in (gradient, kept)]
        lengths = [*harm, gradient @ gradient, gradient @ kept]  # to first order, per unit of learning rate
        drawn = bars.barh(range(4), lengths, height=0.55, color=[plots.INK, plots.FREE] * 2)
        bars.bar_label(drawn, fmt="%.2f", padding=3)
        return f"ĝ = g − MMᵀg keeps {100 * np.linalg.norm(kept):.0f} % of the gradient's length."


# The images' shape, the filters, what differs from a plain 3 × 3 layer, and advice if an answer first fails there.
_CONVOLUTIONS: tuple[tuple[tuple[int, ...], int, dict[str, Any], str], ...] = (
    ((3, 2, 8, 8), 4, {}, ""),
    ((5, 3, 7, 10), 2, {}, "Take every size from the arguments. Height and width may differ."),
    ((1, 1, 3, 3), 1, {}, "A size may be 1, and squeeze() would drop it."),
    ((2, 3, 9, 9), 4, {"kernel_size": 5}, "Take the window's size from conv.kernel_size."),
    ((2, 3, 6, 6), 4, {"kernel_size": (1, 4)}, "A window need not be square: use both numbers of conv.kernel_size."),
    ((3, 2, 8, 8), 4, {"stride": 2}, "Cut the patches with the layer's stride. Give unfold its options by name."),
    ((3, 2, 8, 8), 4, {"padding": 1}, "Cut the patches with the layer's padding."),
    ((3, 2, 8, 8), 4, {"dilation": 2}, "Cut the patches with the layer's dilation."),
    (
        (2, 2, 11, 9),
        3,
        {"kernel_size": (2, 3), "stride": (3, 1), "padding": (0, 2), "dilation": (1, 3), "bias": True},
        "Stride, padding and dilation may come together, and each is a pair: one for the height, one for the width.",
    ),
)


def _refuse_autograd(_: Tensor) -> Tensor:
    raise Mistake("That asks autograd. Build the gradient yourself, as ΔᵀX.")


@exercise
@torch.enable_grad()
def check_conv_gradient(answer: Callable[[nn.Conv2d, Tensor, Tensor], Tensor]) -> str:
    def without_autograd(conv: nn.Conv2d, images: Tensor, delta: Tensor) -> Tensor:
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, _refuse_autograd):  # any backward pass
            return answer(conv, images, delta)

    for shape, filters, options, advice in _CONVOLUTIONS:
        conv = nn.Conv2d(shape[1], filters, device="cpu", **{"kernel_size": 3, "bias": False, **options})
        images = torch.randn(shape, device="cpu")
        outputs = conv(images)
        delta = torch.randn_like(outputs)
        (wanted,) = torch.autograd.grad(outputs, conv.weight, delta)
        X, rows = input_rows(conv, images), wanted.flatten(1)
        jumbled = X.unflatten(0, (len(images), -1)).mT.reshape(X.shape)  # F.unfold's output, only reshaped
        mistakes = {
            "The numbers are right. Give them the weight's shape, with .view_as(conv.weight).": rows,
            "You took the mean over the images. Any 1/n is in delta already, so sum.": wanted / len(images),
            "You took the mean over the patches. Each adds its part to the gradient, so sum.": wanted / len(X),
            "That is XᵀΔ, reshaped. The gradient has a row for each filter: ΔᵀX.": rows.T.reshape(wanted.shape),
            "That is the direction of the step. The gradient has the other sign.": -wanted,
            "Your window is flipped. PyTorch's convolution does not flip it.": wanted.flip(2, 3),
            "Rows of Δ and X do not match: delta's channels must come last before you reshape it.": (
                (delta.reshape(-1, filters).T @ X).view_as(wanted)
            ),
            "F.unfold has a patch in each column. Transpose it before you reshape it into rows.": (
                (delta.movedim(1, -1).reshape(-1, filters).T @ jumbled).view_as(wanted)
            ),
            "Reshaping moves no number. Transpose the patches and delta first, so that the positions follow n.": (
                (delta.reshape(-1, filters).T @ jumbled).view_as(wanted)
            ),
        }
        case = f"{conv} and images of shape {shape}"
        try:
            expect(attempt(without_autograd, case, conv, images, delta), wanted, mistakes, case, tolerance=1e-3)
        except Mistake as mistake:
            raise Mistake(f"{advice} {mistake}".strip()) from mistake
    return "That is autograd's answer: to its weight, a convolution is a linear layer on patches."


@exercise
def check_project(answer: Callable[[Tensor, Tensor], Tensor]) -> str:
    cases = ((6, 6, 2, 1), (4, 7, 3, 1), (9, 4, 1, 1e3), (1, 8, 6, 1), (30, 50, 30, 1e-4), (3, 5, 0, 1), (3, 5, 5, 1))
    for outputs, dim, rank, scale in cases:
        G, M = scale * torch.randn(outputs, dim, dtype=torch.float64, device="cpu"), random_basis(dim, rank)
        inside = G @ M @ M.T
        mistakes = {
            "That is the part inside M, which does the harm. Subtract it from G.": inside,
            "You added the part inside M. Subtract it.": G + inside,
            "The sign is reversed: it is G less its shadow.": inside - G,
            "Those are the rows' coordinates in M. Multiply by M.T to get the shadow, and subtract that.": G @ M,
            "You removed only M's first direction. Remove them all.": G - G @ M[:, :1] @ M[:, :1].T,
        }
        if outputs == dim:
            mistakes["You projected G's columns. The inputs' space is that of its rows: put M on the right."] = (
                G - M @ M.T @ G
            )
        case = f"G of shape {tuple(G.shape)}, with entries of about {scale:g}, and M of shape {tuple(M.shape)}"
        expect(attempt(answer, case, G, M), G - inside, mistakes, case, tolerance=1e-5 * scale)
    return "It also holds at both ends: an empty M changes nothing, and a full M leaves nothing."
