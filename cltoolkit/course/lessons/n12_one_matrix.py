"""Notebook 12: methods as filters on the spectrum of the inputs' covariance."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cltoolkit import plots
from cltoolkit.course import Explorer, attempt, choice, exercise, expect, random_basis, slider
from cltoolkit.plots.shapes import draw_image
from cltoolkit.subspace import widen

_UNITS = 4  # rows of the gradient that are shown as images
_LEAST_HARM = 1e-9  # with fewer images than pixels a wall can do none, which a log axis cannot show
_LINES = (
    (plots.MUTED, ":"),
    (plots.WARNING, "-."),
    (plots.ADDED, "--"),
    (plots.RESIDUAL, "-"),
    (plots.PROTECTED, "-"),
    (plots.INK, (0, (1, 1))),
)


class _Step(NamedTuple):
    energies: np.ndarray  # of the directions that the filter acts on: (d,)
    f: np.ndarray  # (d,)
    rows: Tensor  # the filtered gradient's first `_UNITS` rows
    gain: float  # as a share of a plain step's,
    harms: dict[str, float]  # and the same for each set of images

    def advantage(self, images: str) -> float:
        """How many times less harm it does than a plain step that is shortened to the same gain."""
        return self.gain**2 / self.harms[images]


class TradeOffExplorer(Explorer):
    """What each filter lets a new task gain in one step, against how far it moves the old task's outputs.

    `G` is a first layer's gradient on square images, and `covariances` names the C of each set of old images, the
    remembered ones first. `tuned(method, gain)` gives the directions U and the filter f that come closest to that gain.
    """

    size = (9.0, 4.5)
    frame_controls = ("images",)
    source = "live: one step of the first layer, rotated-fashion"

    def __init__(
        self,
        G: Tensor,
        covariances: Mapping[str, Tensor],
        tuned: Callable[[str, float], tuple[Tensor, Tensor]],
        methods: Sequence[str],
        gains: Sequence[float],
    ) -> None:
        self.G, self.covariances = widen(G), {name: widen(C) for name, C in covariances.items()}
        self.units = self.G.norm(dim=1).argsort(descending=True)[:_UNITS]
        self.plain = self._harms(self.G)
        self.steps = {method: {gain: self._step(*tuned(method, gain)) for gain in gains} for method in methods}
        super().__init__(
            method=choice("filter", methods, start="OWM" if "OWM" in methods else None),
            gain=slider("gain to keep", gains, start=gains[len(gains) // 2], form="{:.1%}"),
            images=slider("harm on", covariances.keys(), form="{}"),
        )

    def frame(self, figure: plots.Picture, images: str) -> Any:
        axes = figure.subplot_mosaic("acd;bcd", height_ratios=(1, 1), width_ratios=(1, 1.15, 0.7))
        spectrum, pictures, trade, bars = (axes[name] for name in "abcd")
        every = [step for steps in self.steps.values() for step in steps.values()]

        strongest = max(step.energies.max() for step in every)
        spectrum.set(title="1. The filter", xscale="log", xlim=(2 * strongest, 1e-6 * strongest), ylim=(-0.06, 1.06))
        spectrum.set(xlabel="a direction's energy, strongest first", ylabel="let through, f")

        pictures.set(title=f"2. The gradient of {len(self.units)} units", frame_on=False)
        pictures.set(xlim=(0, len(self.units)), ylim=(0, 2.1), xticks=[], xlabel="each scaled by itself")
        pictures.set_yticks((0.5, 1.6), ("filtered", "plain"))
        pictures.tick_params(length=0)
        self._draw_rows(pictures, self.G[self.units], 1.1)

        for index, (method, steps) in enumerate(self.steps.items()):
            colour, line = _LINES[index % len(_LINES)]
            points = np.array([(step.gain, step.harms[images]) for step in steps.values()])
            trade.plot(*points.T, color=colour, linestyle=line, label=method)
        gains, harms = [step.gain for step in every], [harm for step in every for harm in step.harms.values()]
        trade.set(title="3. The trade: lower right is better", xscale="log", yscale="log")
        trade.set(xlim=(0.8 * min(gains), 1), ylim=(0.5 * min(harms), 1))
        trade.set(xlabel="plasticity: gain ÷ a plain step's", ylabel="forgetting: harm ÷ a plain step's")
        trade.legend(loc="upper left", borderaxespad=0.1, labelspacing=0.25)

        best = max(step.advantage(name) for step in every for name in step.harms)
        bars.set(title="4. At this gain", xlabel="times less harm than\na smaller rate", xscale="log")
        bars.set(xlim=(0.7, 5 * best), ylim=(len(self.steps) - 0.5, -0.8), yticks=[])
        for index, method in enumerate(self.steps):
            bars.text(0.8, index - 0.22, method, fontsize=9)
        for each in (spectrum, trade, bars):
            each.minorticks_off()
        return spectrum, pictures, trade, bars

    def draw(self, axes: Any, method: str, gain: float, images: str) -> str:
        spectrum, pictures, trade, bars = axes
        step = self.steps[method][gain]
        harm = step.harms[images]
        spectrum.plot(step.energies, step.f, "o", color=plots.FREE, markersize=3.5)
        spectrum.set_title(f"1. The filter: {method}")
        self._draw_rows(pictures, step.rows, 0)
        trade.plot([gain, gain], [trade.get_ylim()[0], gain**2], color=plots.FAINT, linewidth=1, zorder=0)
        trade.plot(step.gain, harm, "o", color=plots.FREE, markeredgecolor=plots.INK, markersize=9)
        advantages = [steps[gain].advantage(images) for steps in self.steps.values()]
        colours = [plots.FREE if name == method else plots.FAINT for name in self.steps]
        bars.hlines(range(len(advantages)), 0.7, advantages, colors=colours, linewidth=12)
        for index, advantage in enumerate(advantages):
            bars.text(1.15 * advantage, index, f"{advantage:.1f}", va="center", fontsize=9)
        nearest = "" if math.isclose(step.gain, gain, rel_tol=0.01) else " (the nearest that it can)"
        return f"It keeps {step.gain:.1%} of the gain{nearest}, and does 1/{1 / harm:,.0f} of the harm on {images}."

    def _step(self, U: Tensor, f: Tensor) -> _Step:
        U, f = widen(U), widen(f)
        filtered = (self.G @ U * f) @ U.T
        energies = (next(iter(self.covariances.values())) @ U * U).sum(0)
        gain = float((self.G * filtered).sum() / self.G.square().sum())
        harms = {name: max(harm / self.plain[name], _LEAST_HARM) for name, harm in self._harms(filtered).items()}
        return _Step(energies.numpy(), f.numpy(), filtered[self.units], gain, harms)

    def _harms(self, step: Tensor) -> dict[str, float]:
        return {name: float((step @ C * step).sum()) for name, C in self.covariances.items()}

    def _draw_rows(self, axes: Any, rows: Tensor, bottom: float) -> None:
        side = math.isqrt(rows.shape[1])
        sheet = plots.mosaic(rows.reshape(-1, 1, side, side), len(rows), 1, signed=True)
        draw_image(axes, sheet, (0, len(rows), bottom, bottom + 1))


def _random(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.float64, device="cpu")


def _inverse(matrix: Tensor) -> Tensor:
    """With no error for a singular matrix, which some slips produce."""
    return torch.linalg.inv_ex(matrix).inverse


@exercise
def check_best_step(answer: Callable[[Tensor, Tensor, float, float], Tensor]) -> str:
    # A square G comes first: there a product on the wrong side runs, and can be explained.
    cases = ((5, 5, 20, 0.3, 4.0), (3, 7, 30, 0.05, 60.0), (1, 6, 2, 2.0, 0.7), (4, 3, 9, 0.5, 0.0))
    for outputs, dim, count, eta, mu in cases:
        case = f"G of shape {(outputs, dim)}, C from {count} inputs, η = {eta:g} and μ = {mu:g}"
        G, X = _random(outputs, dim), _random(count, dim)
        C, identity = X.T @ X / count, torch.eye(dim, dtype=torch.float64, device="cpu")
        stiffness = identity + eta * mu * C
        wanted = -eta * G @ _inverse(stiffness)
        mistakes = {
            "That goes uphill. A step runs against the gradient: mind the sign.": -wanted,
            "The η in front is missing. With μ = 0 the step must be −ηG.": wanted / eta,
            "That is the filtered gradient. The step is −η times it.": -wanted / eta,
            "That is the plain step. The harm has no say in it yet.": -eta * G,
            "The η inside the bracket is missing: μ comes with η.": -eta * G @ _inverse(identity + mu * C),
            "The derivative of a square cancels the ½: no factor of 2 is left.": (
                -eta * G @ _inverse(identity + eta * mu * C / 2)
            ),
            "The harm has a ½ in front, so its derivative has no 2.": -eta * G @ _inverse(identity + 2 * eta * mu * C),
            "You multiplied by the bracket, which favours the harmful directions. Invert it.": -eta * G @ stiffness,
            "`1 + C` adds 1 to every entry. Add the identity, torch.eye(d).": -eta * G @ _inverse(1 + eta * mu * C),
            "`1 / A` and `A ** -1` invert each entry. Use torch.linalg.inv or solve.": -eta * G @ (1 / stiffness),
            "That uses only the diagonal of C. Keep the whole matrix.": -eta * G / stiffness.diag(),
        }
        if outputs == dim:
            mistakes |= {
                "C acts on the inputs, which are G's columns. Multiply from the right.": -eta * _inverse(stiffness) @ G,
                "That is the transpose. The step has the shape of G.": wanted.T,
                "Dividing by a matrix works entry by entry. Use torch.linalg.inv or solve.": -eta * G / stiffness,
                "`*` multiplies entry by entry. Use @.": -eta * G * _inverse(stiffness),
            }
        if mu == 0:  # where most slips give the right step
            mistakes = {"With μ = 0 your step is NaN, but it must be −ηG. Do not divide by μ.": G * math.nan}
        expect(attempt(answer, case, G, C, eta, mu), wanted, mistakes, case)
    return "It works even where C has no inverse, and at μ = 0 it is plain SGD."


def _softened(strength: Tensor, k: int, alpha: float) -> Tensor:
    soft = (1 - strength) / (1 + alpha * strength)
    return torch.cat([soft[:k], torch.ones_like(soft[k:])])


@exercise
def check_sgp_filter(answer: Callable[[Tensor, int, float], Tensor]) -> str:
    for dim, k, alpha, scale in ((7, 4, 3.0, 9.0), (5, 5, 10.0, 1e-4), (6, 2, 0.0, 50.0), (4, 0, 1.0, 1.0)):
        case = f"{dim} eigenvalues, k = {k} and α = {alpha:g}"
        c = scale * (0.05 + _random(dim).square()).sort(descending=True).values
        s = (c / c[0]).sqrt()
        wanted, inside = _softened(s, k, alpha), torch.arange(dim, device="cpu") < k
        mistakes = {
            "Those are the importances: what is removed. The filter is what gets through.": 1 - wanted,
            "The first k are importances, which say what is removed. Take 1 − λ.": (1 - wanted).where(inside, 1),
            "An eigenvalue is an energy, and σ is a length. Take the square root.": _softened(c / c[0], k, alpha),
            "Compare each σ with the largest, so that the inputs' scale cancels.": _softened(c.sqrt(), k, alpha),
            "Divide by the largest σ, not by the sum.": _softened(s / s.sum(), k, alpha),
            "You softened one direction too many: c[:k] are the first k.": _softened(s, k + 1, alpha),
            "You softened one direction too few: c[:k] are the first k.": _softened(s, max(k - 1, 0), alpha),
            "You softened every direction. Those after the first k are free: f = 1.": _softened(s, dim, alpha),
            "The directions after the first k are free, so f is 1 there, and not 0.": wanted * inside,
            "Return all d shares. The directions after the first k get 1.": wanted[:k],
            "The strongest direction must get 0. The numerator of λ has α + 1.": (
                1 - inside * alpha * s / (alpha * s + 1)
            ),
            "That is GPM's wall. SGP lets a share of each weaker direction through.": ~inside,
        }
        expect(attempt(answer, case, c, k, alpha), wanted, mistakes, case)
    return "The strongest direction gets 0 at any α, and the scale of the inputs has cancelled."


@exercise
def check_harm_share(answer: Callable[[Tensor, Tensor, Tensor, Tensor], float]) -> str:
    for outputs, dim, scale in ((6, 6, 1.0), (3, 8, 1e-4), (1, 4, 30.0)):
        case = f"G of shape {(outputs, dim)}"
        G, U = scale * _random(outputs, dim), random_basis(dim, dim)
        c, f = _random(dim).square().sort(descending=True).values, _random(dim).sigmoid()
        g = (G @ U).square().sum(0)
        C, filtered = U * c @ U.T, (G @ U * f) @ U.T
        harm = (filtered @ C @ filtered.T).trace()
        wanted = harm / (G @ C @ G.T).trace()
        slips = {
            "The eigenvectors are U's columns: G @ U, with no transpose.": (G @ U.T).square().sum(0),
            "Those are the gradient's energies along the pixels. Take them along U.": G.square().sum(0),
            "g is an energy: square the lengths.": g.sqrt(),
            "You summed along the wrong axis. Each direction is a column of G @ U.": (G @ U).square().sum(1),
            "The gradient matters too: weigh each direction by its g.": torch.ones_like(g),
        }
        mistakes = {
            **{text: (c * f**2 * each).sum() / (c * each).sum() for text, each in slips.items() if len(each) == dim},
            "That is the harm itself. Divide by a plain step's, which has f = 1.": harm,
            "A plain step's harm has c in it too. Divide by that, not by the gradient's energy.": harm / g.sum(),
            "Half the step does a quarter of the harm: f comes squared.": (c * f * g).sum() / (c * g).sum(),
            "That is the step's squared length. Weigh each direction by its c.": (f**2 * g).sum() / g.sum(),
            "That is the gain. The harm has c, and f squared.": (f * g).sum() / g.sum(),
            "c is an energy already. Do not square it.": ((c * f) ** 2 * g).sum() / (c**2 * g).sum(),
            "The harm is a squared change. Take no root.": wanted.sqrt(),
        }
        expect(attempt(answer, case, f, c, U, G), wanted, mistakes, case)
    return "The gain is linear in f and the harm is quadratic. So the first little of any direction is nearly free."
