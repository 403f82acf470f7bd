"""What a name stands for: its method, and the settings that a run of it has unless it is told otherwise.

docs/presets.md says where each value comes from.
"""

import math
from collections.abc import Sequence
from dataclasses import is_dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, NamedTuple

from cltoolkit.checks import check_name
from cltoolkit.methods import baselines
from cltoolkit.methods.adam_nscl import AdamNSCL
from cltoolkit.methods.api import AdaptiveGrowth, EqualGrowth
from cltoolkit.methods.projection import Projection
from cltoolkit.methods.protection import Decoupled, WithDualGPM, WithGPM, WithNullSpace, WithSGP, WithSoftGPM, WithTRGP
from cltoolkit.methods.trust_region import TrustRegion
from cltoolkit.models import NETWORKS
from cltoolkit.settings import WITHOUT_BATCH_NORM, Settings, is_ours, settings_of, with_settings
from cltoolkit.trainers import Method

Values = dict[str, Any]
Row = tuple[str, str, str, Values]  # methods, benchmarks and scales, each as names with spaces between; * is a wildcard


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
SLOW = tuple(name for name, row in NAMED.items() if row.slow)

SCALES = ("quick", "laptop", "paper")
OWN_DATA = "any other benchmark"
_OWN_SOURCES = ("a folder of images", "arrays", "torch data sets")

_QUICK: Values = {"network": "mlp", "widths": (64, 64), "epochs": 5, "lr": 0.1, "samples": 300}
_QUICK_CONV: Values = {"network": "convnet", "widths": (8, 16, 64), "epochs": 3, "lr": 0.05, "samples": 200}

# The last epoch is at a quarter of the rate, so that a task does not end on one noisy step.
_LAPTOP: Values = {"epochs": 5, "lr": 0.05, "milestones": (4,), "lr_divisor": 4.0, "samples": 250}
_LAPTOP_ALEXNET: Values = _LAPTOP | {
    "network": "alexnet",
    "widths": (16, 32, 64, 512, 512),
    "dropout": (0.0, 0.0, 0.0, 0.3, 0.3),
    "layer_samples": (24, 100, 250, 250, 250),
}
_LAPTOP_RESNET: Values = _LAPTOP | {"network": "resnet18", "widths": (8, 16, 32, 64), "lr": 0.1, "samples": 100}

_PAPER: Values = {"norm": "batch", "restore_best": True, "grr_batches": None}
_PAPER_CIFAR: Values = _PAPER | {"lr": 0.01, "patience": 6, "lr_divisor": 2.0, "min_lr": 1e-5, "samples": 125}
_PAPER_ALEXNET: Values = _PAPER_CIFAR | {"network": "alexnet", "epochs": 200, "layer_samples": (24, 100, 100, 125, 125)}
_PAPER_RESNET: Values = _PAPER | {
    "network": "resnet18",
    "lr": 0.1,
    "samples": 100,
    "layer_samples": (10,) * 9 + (50, 50, 50, 50) + (100,) * 7,
    "trust_samples": 500,
}

# A method takes from these the settings that it has.
PROTOCOLS: dict[str, dict[str, Values]] = {
    "rotated-fashion": {"quick": _QUICK},
    "permuted-fashion": {"quick": _QUICK},
    "split-fashion": {"quick": _QUICK_CONV},
    "split-cifar100": {"laptop": _LAPTOP_ALEXNET, "paper": _PAPER_ALEXNET},
    "split-cifar100-10": {"laptop": _LAPTOP_ALEXNET, "paper": _PAPER_ALEXNET},
    "cifar100-sup": {
        "laptop": _LAPTOP
        | {"network": "plain-lenet", "widths": (10, 20, 256, 160), "layer_samples": (24, 100, 250, 250)}
        | {"epochs": 10, "milestones": (8,), "batch_size": 32, "lr": 0.04, "epsilon": 0.98},
        "paper": _PAPER_CIFAR
        | {"network": "lenet", "epochs": 50, "epsilon": 0.98, "layer_samples": (24, 100, 125, 125)},
    },
    "split-miniimagenet": {
        "laptop": _LAPTOP_RESNET | {"epochs": 3, "milestones": (2,), "epsilon": 0.985, "ramp": 0.4},
        "paper": _PAPER_RESNET | {"epochs": 10, "epsilon": 0.985, "ramp": 0.4},
    },
    "split-miniimagenet-small": {
        "laptop": _LAPTOP_RESNET
        | {"epochs": 3, "milestones": (2,), "batch_size": 32, "lr": 0.05, "epsilon": 0.985, "ramp": 0.4}
    },
    "five-datasets": {
        "laptop": _LAPTOP_RESNET | {"epochs": 1, "epsilon": 0.965, "ramp": 0.0},
        "paper": _PAPER_RESNET
        | {"epochs": 100, "patience": 5, "lr_divisor": 3.0, "min_lr": 1e-3, "epsilon": 0.965, "ramp": 0.0},
    },
    "five-datasets-small": {
        "laptop": _LAPTOP_RESNET
        | {"epochs": 4, "milestones": (3,), "batch_size": 32, "lr": 0.05, "epsilon": 0.965, "ramp": 0.0}
    },
    OWN_DATA: {
        "laptop": {"network": "convnet", "widths": (16, 32, 128), "epochs": 10, "batch_size": 32, "lr": 0.05},
        "quick": _QUICK_CONV | {"batch_size": 32},
        "paper": _PAPER_RESNET | {"epochs": 100, "patience": 5, "lr_divisor": 3.0, "min_lr": 1e-3, "norm": "stored"},
    },
}

_NULL_SPACE = "adam-nscl adam-nscl+sd connector adns"
_SMALL = "quick laptop"
_CIFAR = "split-cifar100 split-cifar100-10"
_ADAM_NSCL: Values = {
    "network": "preact-resnet18",
    "norm": "running",
    "optimizer": "adam",
    "lr": 5e-5,
    "weight_decay": 5e-5,
    "epochs": 80,
    "milestones": (30, 60),
    "lr_divisor": 2.0,
    "batch_size": 16,
    "augment": True,
    "validation": 0.0,
    "patience": 0,
    "restore_best": False,
    "samples": 5000,
    "layer_samples": (),
    "cutoff": 30.0,
}
_AUTHORS_ADAM: Values = {"optimizer": "adam", "lr": 1e-3, "batch_size": 256}

# What a method changes in its benchmark's protocol. Where two rows set one value, the later one counts.
PRESETS: list[Row] = [
    # The projection methods
    (_NULL_SPACE, "*", "quick", {"optimizer": "adam", "lr": 1e-2, "first_lr": 3e-3, "head_lr": 1e-2, "cutoff": 100.0}),
    (_NULL_SPACE, "*", "laptop", {"optimizer": "adam", "lr": 3e-3, "first_lr": 1e-3, "head_lr": 3e-3, "cutoff": 30.0}),
    (_NULL_SPACE, "*", "paper", _ADAM_NSCL),
    (_NULL_SPACE, "split-cifar100-10", "paper", {"batch_size": 32, "cutoff": 10.0}),
    ("api*", _CIFAR, "paper", {"start": "authors"}),  # only their AlexNet starts so
    ("api api-gpm api+*", _CIFAR, "paper", {"rounding": "up"}),
    ("trgp*", "cifar100-sup", "laptop", {"lr": 0.02}),  # it diverges at the protocol's rate
    ("sgp", "*", "laptop", {"alpha": 3.0}),
    ("*sgp", _CIFAR, "paper", {"lr": 0.05, "min_lr": 5e-5}),
    ("*sgp", "cifar100-sup", "paper", {"alpha": 3.0}),
    # The comparison methods, cut down for short runs
    ("ewc mas muc-mas afec", "*", _SMALL, {"importance_samples": 256}),
    ("muc-mas", "*", _SMALL, {"side_epochs": 5}),
    ("gem", "*", _SMALL, {"reference_batch": 16}),
    ("a-gem", "*", _SMALL, {"reference_batch": 64}),
    ("fs-dgpm", "*", _SMALL, {"buffer_size": 900, "second_order": False}),
    ("apd", "*", _SMALL, {"optimizer": "adam", "sparsity": 4e-3}),  # here the authors' sparsity would leave A dense
    ("apd", "*", "quick", {"milestones": (4,), "lr_divisor": 4.0}),  # at a constant rate Adam leaves A dense too
    ("den", "*", _SMALL, {"phase_share": 0.4}),
    ("rcl", "*", _SMALL, {"trials": 3}),
    # `following` chooses `norm` wherever there is BatchNorm. In other networks this only keeps the files' names.
    ("lwf er gem a-gem fs-dgpm", "*", _SMALL, {"norm": "batch"}),
    # Their tuned setting, from the study `baseline-settings`. AFEC's second strength is λ / 10,000, as its authors'.
    ("joint ccll rcl", "*", "quick", {"lr": 0.2}),
    ("er a-gem fs-dgpm rkr", "*", "quick", {"lr": 0.1}),
    ("gem", "*", "quick", {"lr": 0.05}),
    ("apd", "*", "quick", {"lr": 0.004}),
    ("ewc", "*", "quick", {"strength": 20.0}),
    ("afec", "*", "quick", {"strength": 20.0, "expansion_strength": 0.002}),
    ("mas", "*", "quick", {"strength": 0.01}),
    ("muc-mas", "*", "quick", {"strength": 0.03}),
    ("lwf", "*", "quick", {"strength": 0.3}),
    ("ags-cl", "*", "quick", {"strength": 0.2}),
    ("den", "*", "quick", {"strength": 0.5}),
    ("owm", "*", "quick", {"alpha": 10000.0}),
    ("joint er gem fs-dgpm ccll rcl", "*", "laptop", {"lr": 0.1}),
    ("a-gem rkr", "*", "laptop", {"lr": 0.05}),
    ("apd", "*", "laptop", {"lr": 0.002}),
    ("ewc", "*", "laptop", {"strength": 80.0}),
    ("afec", "*", "laptop", {"strength": 80.0, "expansion_strength": 0.008}),
    ("mas lwf", "*", "laptop", {"strength": 1.0}),
    ("muc-mas", "*", "laptop", {"strength": 3.0}),
    ("ags-cl", "*", "laptop", {"strength": 2.0}),
    ("den", "*", "laptop", {"strength": 8.0}),
    ("owm", "*", "laptop", {"alpha": 1000.0}),
    ("rgo", "*", _SMALL, {"alpha": 1.0}),
    ("connector", "*", _SMALL, {"plastic_lr": 0.001}),
    ("adns", "*", _SMALL, {"slack": 3.0}),
    # Those rates of SGD were chosen behind BatchNorm, which LeNet lacks, so there they take the protocol's.
    ("joint er gem a-gem fs-dgpm rkr ccll rcl", "cifar100-sup", "laptop", {"lr": 0.04}),
    # The comparison methods as the API paper ran them, or else as their own authors did
    ("ewc er gem", "*", "paper", {"lr": 0.05, "momentum": 0.9}),
    ("a-gem", "*", "paper", {"lr": 0.05}),
    ("ewc", "split-miniimagenet", "paper", {"lr": 0.1, "strength": 200.0}),
    ("ewc", "five-datasets", "paper", {"lr": 0.03, "strength": 500.0}),
    ("er a-gem", "split-miniimagenet", "paper", {"lr": 0.1}),
    ("er a-gem", "five-datasets", "paper", {"lr": 0.1, "buffer_size": 3000}),
    ("muc-mas", "*", "paper", {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4, "batch_size": 128, "strength": 0.01}),
    ("afec ags-cl apd den rcl", "*", "paper", _AUTHORS_ADAM),
    ("afec", "*", "paper", {"expansion_strength": 0.05, "clip": 0.0}),
    ("afec", "cifar100-sup", "paper", {"strength": 2000.0, "expansion_strength": 0.2}),
    ("ags-cl", "*", "paper", {"strength": 400.0, "sparsity": 10.0}),
    ("owm", "*", "paper", {"lr": 0.02, "momentum": 0.9}),
    ("rgo", "*", "paper", {"lr": 0.03}),
    ("fs-dgpm", "*", "paper", {"lr": 0.01, "momentum": 0.9, "buffer_size": 900}),
    ("fs-dgpm", "cifar100-sup", "paper", {"buffer_size": 1100, "uphill_lr": 0.01}),
    ("adns", "*", "paper", {"cutoff": 150.0, "slack": 180 / 150, "strength": 1.0, "head_epochs": 15}),
    ("adns", "split-cifar100-10", "paper", {"slack": 160 / 150, "strength": 0.5, "head_epochs": 10}),
    ("apd", "*", "paper", {"batch_size": 100, "weight_decay": 1e-4, "patience": 0, "restore_best": False}),
    ("apd", "*", "paper", {"epochs": 20, "milestones": tuple(range(1, 20)), "lr_divisor": 1 / 0.95}),
    ("den", "*", "paper", {"weight_decay": 1e-4, "sparsity": 0.01, "unit_sparsity": 1.0}),
    ("rcl", "*", "paper", {"batch_size": 32, "epochs": 15}),
    # The API paper gives no sizes for RKR and CCLL. These come nearest to the capacities that it reports.
    ("rkr", "cifar100-sup", "paper", {"rank": 4}),
    ("ccll", _CIFAR, "paper", {"spatial_group": 4, "gate_group": 4}),
    ("ccll", "cifar100-sup", "paper", {"spatial_group": 10, "gate_group": 10}),
]
# Under any method, an old task's activations move once one of these is looser than its preset.
_LOOSER_IF_LOWER = ("epsilon", "ramp", "epsilon_shared", "epsilon_residual")
_LOOSER_IF_HIGHER = ("zeta", "zeta_shared", "zeta_residual", "cutoff")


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


def protocol_for(name: str, source: str | None) -> str:
    """The row of `PROTOCOLS` for a benchmark. A user's folder may happen to have the name of one of ours."""
    return OWN_DATA if name in PROTOCOLS and source in _OWN_SOURCES else name


def choose_scale(benchmark: str, scale: str | None) -> str:
    """`scale`, or for None the benchmark's usual one."""
    offered = PROTOCOLS.get(benchmark, PROTOCOLS[OWN_DATA])
    if scale is None:
        return next(iter(offered))
    check_name("scale", scale, SCALES)
    if scale not in offered:
        others = ", ".join(name for name, scales in PROTOCOLS.items() if scale in scales and name != OWN_DATA)
        raise ValueError(
            f"{benchmark!r} has no {scale!r} scale. Use scale={next(iter(offered))!r}, or one of these: {others}."
        )
    return scale


def preset(method: str, benchmark: str, scale: str, earlier: Sequence[Row] = ()) -> Values:
    """Today's values, or with the rows of `migrate.PRESETS` those of an earlier release."""
    values = dict(PROTOCOLS.get(benchmark, PROTOCOLS[OWN_DATA])[scale])
    for methods, benchmarks, scales, changes in (*PRESETS, *earlier):
        if _is_among(method, methods) and _is_among(benchmark, benchmarks) and _is_among(scale, scales):
            values |= changes
    return values


@cache
def _is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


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
    moving = (method in NAMED and NAMED[method].moving) or any(looser)
    if "quick" not in PROTOCOLS.get(benchmark, ["quick"]) and wanted["network"] in NETWORKS:  # a paper's experiment
        return "batch" if moving and usual["norm"] == "stored" else usual["norm"]
    return "refreshed" if moving or usual["norm"] == "running" else "stored"
