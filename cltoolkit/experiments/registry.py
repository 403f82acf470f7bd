"""The methods that have a name, with one row for each. A projection method is a memory and an input map."""

from dataclasses import is_dataclass
from typing import Any, NamedTuple

from cltoolkit.methods import baselines
from cltoolkit.methods.adam_nscl import AdamNSCL
from cltoolkit.methods.api import AdaptiveGrowth, EqualGrowth
from cltoolkit.methods.projection import Projection
from cltoolkit.methods.protection import Decoupled, WithDualGPM, WithGPM, WithNullSpace, WithSGP, WithSoftGPM, WithTRGP
from cltoolkit.methods.trust_region import TrustRegion
from cltoolkit.settings import is_ours
from cltoolkit.trainers import Method


class Named(NamedTuple):
    method: Method
    family: str | None  # None for a variant, which notebook 09 leaves out; a method with a family needs records
    look: tuple[str, str, Any]  # a colour of plots/scheme.py, a marker and a line style
    moving: bool = False  # whether old tasks' activations move, so that their stored BatchNorm statistics go stale
    slow: bool = False  # whether it is recorded with one seed only
    spelt: str = ""  # as the papers write it, if not in capitals


FAMILIES = _REFERENCE, _PENALTY, _REPLAY, _SOFT, _HARD, _PRIVATE, _GROWTH = (
    "references",
    "penalties and distillation",
    "replay",
    "soft projection",
    "hard projection",
    "private parameters",
    "growth with no projection",
)
_DASHES = (0, (6, 3))

# Related methods share a colour. Space Decoupling on top of a method keeps its marker, and dashes its line.
NAMED: dict[str, Named] = {
    "finetune": Named(Method(), _REFERENCE, ("red", "X", "-"), moving=True, spelt="Fine-tuning"),
    "gpm": Named(Projection(WithSoftGPM()), _HARD, ("sky", "s", "-")),
    "dualgpm": Named(Projection(WithDualGPM()), _HARD, ("blue", "o", "-"), spelt="DualGPM"),
    "api": Named(Projection(WithDualGPM(), AdaptiveGrowth()), _PRIVATE, ("green", "^", "-")),
    "api-gpm": Named(Projection(WithGPM(), AdaptiveGrowth()), None, ("green", "<", "-."), spelt="API (GPM)"),
    "api-equal": Named(Projection(WithDualGPM(), EqualGrowth()), None, ("green", "v", ":"), spelt="API (equal)"),
    "trgp": Named(Projection(WithTRGP(), TrustRegion()), _PRIVATE, ("orange", "D", "-")),
    "adam-nscl": Named(AdamNSCL(WithNullSpace()), _HARD, ("pink", "P", "-"), spelt="Adam-NSCL"),
    "gpm+sd": Named(Projection(Decoupled(WithGPM())), _HARD, ("wine", "s", "--")),
    "api+sd": Named(Projection(Decoupled(WithGPM()), AdaptiveGrowth()), None, ("wine", "^", "--")),
    "trgp+sd": Named(Projection(Decoupled(WithTRGP()), TrustRegion()), _PRIVATE, ("wine", "D", "--")),
    "adam-nscl+sd": Named(AdamNSCL(Decoupled(WithNullSpace())), None, ("wine", "P", "--"), spelt="Adam-NSCL+SD"),
    "sgp": Named(Projection(WithSGP()), _SOFT, ("sky", "X", ":")),
    "api+sgp": Named(Projection(WithSGP(), AdaptiveGrowth()), _PRIVATE, ("green", "*", ":")),
    "joint": Named(baselines.Joint(), _REFERENCE, ("ink", "*", "-"), spelt="Joint"),
    "ewc": Named(baselines.EWC(), _PENALTY, ("brown", "o", "-."), moving=True),
    "mas": Named(baselines.MAS(), _PENALTY, ("brown", "s", ":"), moving=True),
    "muc-mas": Named(baselines.MUCMAS(), _PENALTY, ("brown", "X", "-."), moving=True, slow=True),
    "lwf": Named(baselines.LwF(), _PENALTY, ("brown", "^", ":"), moving=True, spelt="LwF"),
    "afec": Named(baselines.AFEC(), _PENALTY, ("brown", "D", "-."), moving=True),
    "ags-cl": Named(baselines.AGSCL(), _PENALTY, ("brown", "v", _DASHES), moving=True),
    "er": Named(baselines.ER(), _REPLAY, ("grey", "h", "-"), moving=True),
    "gem": Named(baselines.GEM(), _REPLAY, ("grey", "p", "--"), moving=True, slow=True),
    "a-gem": Named(baselines.AGEM(), _REPLAY, ("grey", ">", ":"), moving=True),
    "owm": Named(baselines.OWM(), _SOFT, ("indigo", "d", "-")),
    "rgo": Named(baselines.RGO(), _SOFT, ("indigo", "H", "--")),
    "fs-dgpm": Named(baselines.FSDGPM(), _SOFT, ("indigo", "<", ":"), moving=True, slow=True),
    "connector": Named(baselines.Connector(WithNullSpace()), _SOFT, ("indigo", "8", "-."), spelt="Connector"),
    "adns": Named(baselines.AdNS(), _HARD, ("indigo", "P", ":"), slow=True, spelt="AdNS"),
    "rkr": Named(baselines.RKR(), _GROWTH, ("teal", "D", ":"), slow=True),
    "ccll": Named(baselines.CCLL(), _GROWTH, ("teal", "s", _DASHES), slow=True),
    "apd": Named(baselines.APD(), _GROWTH, ("teal", "P", "-."), slow=True),
    "den": Named(baselines.DEN(), _GROWTH, ("teal", "v", "-"), moving=True, slow=True),
    "rcl": Named(baselines.RCL(), _GROWTH, ("teal", "o", _DASHES), slow=True),
}
METHODS: dict[str, Method] = {name: row.method for name, row in NAMED.items()}
BASELINES = {name: method for name, method in METHODS.items() if type(method).__module__.startswith(baselines.__name__)}
MOVING = tuple(name for name, row in NAMED.items() if row.moving)
SLOW = tuple(name for name, row in NAMED.items() if row.slow)


def paper_name(method: str) -> str:
    """Such as "DualGPM" for "dualgpm". Any other text stays as it is."""
    return (NAMED[method].spelt or method.upper()) if method in NAMED else method


def nearest_name(method: Method) -> str:
    """The named method whose presets this one takes: of its nearest named class, the row with most parts in common."""
    rows = {name: row for name, row in METHODS.items() if is_ours(type(row))}
    kind = next(kind for kind in type(method).__mro__ if kind in map(type, rows.values()))
    return max((name for name in rows if type(rows[name]) is kind), key=lambda name: _likeness(method, rows[name]))


def _likeness(whole: object, row: object) -> int:
    parts = [(getattr(whole, name, None), part) for name, part in vars(row).items() if is_dataclass(part)]
    return sum(isinstance(own, type(part)) + (type(own) is type(part)) + _likeness(own, part) for own, part in parts)
