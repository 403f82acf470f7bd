"""The scoreboard: each claim's published effect, ours, and a verdict."""

import math
from operator import attrgetter

from cltoolkit.experiments.studies import BASES
from cltoolkit.figures import derived
from cltoolkit.figures.claims import Claim, claims
from cltoolkit.figures.effects import RULE, Effect, seed_noise
from cltoolkit.figures.exhibit import Found, Needs, exhibit
from cltoolkit.figures.sources import SUPER, Need, Runs, Source
from cltoolkit.figures.table import Table, number
from cltoolkit.results import Result

_NOISE = {("noise", base + suffix): Need(base + suffix) for base in BASES for suffix in ("", "+sd")}
_ENOUGH_SEEDS = 3
_BORROWED = (
    "One or two seeds say little about the spread, so at paper scale their ± is at least that of as many recorded "
    "laptop runs."
)


def _needs(scale: str) -> Needs:
    own = {(claim.text, place): need for claim in claims(scale) for place, need in enumerate(claim.needs)}
    return {**_NOISE, **own}


def _groups(claim: Claim, found: Found) -> list[Runs]:
    return [found[claim.text, place] for place in range(len(claim.needs))]


def _seeds(claim: Claim, found: Found) -> int:
    return min(map(len, _groups(claim, found)))


def _effect(claim: Claim, found: Found) -> Effect:
    groups = _groups(claim, found)
    pool = groups if claim.needs[0].benchmark == SUPER else [found[key] for key in _NOISE]  # another network's noise

    def noise(score: str, run: Result) -> float:
        return seed_noise(pool, attrgetter(score), len(run.tasks))

    effect, seeds = claim.effect(groups, noise), _seeds(claim, found)
    if groups[0].scale != "paper" or seeds >= _ENOUGH_SEEDS:
        return effect
    small = next(each for each in claims("laptop") if each.text == claim.text)
    records = scoreboard.find(Source())
    borrowed = _effect(small, records).error * math.sqrt(_seeds(small, records) / seeds)
    return Effect(effect.value, max(effect.error, borrowed) if math.isfinite(effect.error) else borrowed)


def _range(low: float, high: float) -> str:
    return f"> {low:g}" if high == math.inf else f"< {high:g}" if low == -math.inf else f"within ±{high:g}"


def _row(claim: Claim, found: Found, suffix: str = "") -> list[str]:
    signed, ours = claim.digits == 1, ["not run", "", ""]
    if seeds := _seeds(claim, found):
        effect = _effect(claim, found)
        error = f" ± {effect.error:.{claim.digits}f}" if math.isfinite(effect.error) else ""
        made = f"{seeds} × {len(_groups(claim, found)[0][0].tasks)}"
        ours = [number(effect.value, claim.digits, signed) + error, made, effect.verdict(*claim.within)]
    theirs = "a picture only" if claim.published is None else number(claim.published, claim.digits, signed)
    return [claim.text + suffix, claim.measured, _range(*claim.within), theirs, *ours]


@exhibit("scoreboard", "the papers' claims", "Which claims our runs bear out, by one stated rule.", _needs)
def scoreboard(found: Found) -> Table:
    """Under a claim's row from the laptop records comes its row from those at `paper` scale, if it has one."""
    some = next(iter(found.values()))
    shipped = some.scale == "laptop" and any(run.origin == "recorded" for runs in found.values() for run in runs)
    full = scoreboard.find(Source("paper")) if shipped else {}
    rows, used = [], []
    for claim, large in zip(claims(some.scale), claims("paper"), strict=True):
        rows.append(_row(claim, found))
        used += _groups(claim, found) if _seeds(claim, found) else []
        if full and _seeds(large, full):
            rows.append(_row(large, full, ", at paper scale"))
            used += _groups(large, full)

    notes = [f"On {some.place}, unless the claim names another benchmark.", RULE]
    notes += ["The rows at paper scale are from recorded runs of the papers' protocol."] * any(full.values())
    notes += [_BORROWED] * any(runs.scale == "paper" and len(runs) < _ENOUGH_SEEDS for runs in used)
    notes += [f"Where it has no run, {derived.NOTE}."] * any(runs.derived for runs in used)
    return Table(
        ["Claim", "Measured as", "True if", "Published", "Ours", "Fewest seeds × tasks", "Verdict"], rows, notes
    )
