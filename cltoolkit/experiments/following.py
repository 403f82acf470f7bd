"""The settings of a preset that follow the user's own, so that nothing they choose is undone by the rest."""

import math
from typing import Any

from cltoolkit.experiments.presets import PROTOCOLS, Values
from cltoolkit.experiments.registry import METHODS, MOVING
from cltoolkit.models import NETWORKS
from cltoolkit.settings import WITHOUT_BATCH_NORM, Settings, settings_of, with_settings

# Under any method, an old task's activations move once one of these is looser than its preset.
_LOOSER_IF_LOWER = ("epsilon", "ramp", "epsilon_shared", "epsilon_residual")
_LOOSER_IF_HIGHER = ("zeta", "zeta_shared", "zeta_residual", "cutoff")


def usual_settings(method: str, values: Values) -> Values:
    """Every setting of a named method, under a preset with these values."""
    return settings_of(with_settings(Settings(), values)) | settings_of(with_settings(METHODS[method], values))


def following(method: str, benchmark: str, usual: Values, chosen: Values) -> Values:
    """`milestones`, `layer_samples` and `norm`, for a run that has `chosen` in place of the `usual` settings."""
    wanted = usual | chosen
    stretch = max(1, wanted["epochs"] / usual["epochs"])  # with fewer epochs, a run is the beginning of the usual one
    values: dict[str, Any] = {"milestones": tuple(round(epoch * stretch) for epoch in usual["milestones"])}
    if "layer_samples" in usual:
        shares = (count * wanted["samples"] / usual["samples"] for count in usual["layer_samples"])
        values["layer_samples"] = tuple(map(math.ceil, shares))
    return values | {"norm": _statistics(method, benchmark, usual, wanted)}


def _statistics(method: str, benchmark: str, usual: Values, wanted: Values) -> str:
    """Stored ones where they stay true. Otherwise the papers' own, or where no paper is to be matched, refreshed."""
    if wanted["network"] in WITHOUT_BATCH_NORM:
        return usual["norm"]
    looser = [wanted[name] < usual[name] for name in _LOOSER_IF_LOWER if name in usual]
    looser += [wanted[name] > usual[name] for name in _LOOSER_IF_HIGHER if name in usual]
    moving = method in MOVING or any(looser)
    if "quick" not in PROTOCOLS.get(benchmark, ["quick"]) and wanted["network"] in NETWORKS:  # a paper's experiment
        return "batch" if moving and usual["norm"] == "stored" else usual["norm"]
    return "refreshed" if moving or usual["norm"] == "running" else "stored"
