"""The scoreboard: each claim's published effect, ours, and a verdict."""

import math
from dataclasses import replace

import numpy as np

from cltoolkit.experiments.comparing import RULE, UNPAIRED, Effect, head_start, paired
from cltoolkit.experiments.studies import MORE_SEEDS
from cltoolkit.figures.claims import Claim, claims
from cltoolkit.figures.exhibit import Found, Needs, exhibit
from cltoolkit.figures.sources import DERIVED_NOTE, Runs, Source
from cltoolkit.figures.table import Table, number
from cltoolkit.plots.charts import statistics_label

_SECOND_LOOK = (
    "Some claims that three seeds left open have eight, a number fixed before the other five were run. A second look "
    "makes a chance verdict a little likelier."
)


def _needs(scale: str) -> Needs:
    return {
        (claim.text, place): replace(need, close=claim.close)
        for claim in claims(scale)
        for place, need in enumerate(claim.needs)
    }


def _groups(claim: Claim, found: Found) -> list[Runs]:
    """The runs that the claim compares; none unless all are there."""
    first, *others = groups = [found[claim.text, place] for place in range(len(claim.needs))]
    if not all(groups):
        return []
    return [first, max(others, key=lambda runs: np.mean([run.acc for run in runs]))] if claim.to_the_best else groups


def _range(low: float, high: float) -> str:
    return f"> {low:g}" if high == math.inf else f"< {high:g}" if low == -math.inf else f"within ±{high:g}"


def _ours(claim: Claim, groups: list[Runs]) -> list[str]:
    if not groups:
        return ["not run", "", ""]
    if not (pairs := paired(*groups)) or head_start(pairs):
        return ["", "0", UNPAIRED]
    effect = Effect.of([claim.effect(*runs) for runs in pairs])
    error = f" ± {effect.error:.{claim.digits}f}" if math.isfinite(effect.error) else ""
    made = f"{len(pairs)} × {len(pairs[0][0].tasks)}"
    return [number(effect.value, claim.digits, claim.digits == 1) + error, made, effect.verdict(*claim.within)]


def _row(claim: Claim, groups: list[Runs], suffix: str = "") -> list[str]:
    theirs = "no number" if claim.published is None else number(claim.published, claim.digits, claim.digits == 1)
    measured = claim.measured + statistics_label([run for runs in groups for run in runs])
    suffix += "".join(f" ({runs.earlier})" for runs in groups if runs.earlier)
    return [claim.text + suffix, measured, _range(*claim.within), theirs, *_ours(claim, groups)]


@exhibit("scoreboard", "the papers' claims", "Which claims our runs bear out, by one stated rule.", _needs)
def scoreboard(found: Found) -> Table:
    """Under a claim's row from the laptop records comes its row from those at `paper` scale, if it has one."""
    some = next(iter(found.values()))
    shipped = some.scale == "laptop" and any(run.origin == "recorded" for runs in found.values() for run in runs)
    full = scoreboard.find(Source("paper")) if shipped else {}
    rows, used = [], []
    for claim, large in zip(claims(some.scale), claims("paper"), strict=True):
        rows.append(_row(claim, groups := _groups(claim, found)))
        used += groups
        if full and (groups := _groups(large, full)):
            rows.append(_row(large, groups, ", at paper scale"))
            used += groups

    notes = [f"On {some.place}, unless the claim names another benchmark.", RULE]
    if shipped and any(len(runs) == len(MORE_SEEDS) for runs in used):
        notes.append(_SECOND_LOOK)
    if any(full.values()):
        notes.append("The rows at paper scale are from recorded runs of the papers' protocol.")
    if any(runs.earlier for runs in used):
        notes.append("Settings in brackets are those of an earlier preset, under which those runs were made.")
    if any(runs.derived for runs in used):
        notes.append(f"Where it has no run, {DERIVED_NOTE}.")
    return Table(["Claim", "Measured as", "True if", "Published", "Ours", "Pairs × tasks", "Verdict"], rows, notes)
