"""The settings that a run has unless it is told otherwise. docs/presets.md says where each comes from."""

from cltoolkit import migrate
from cltoolkit.checks import check_name
from cltoolkit.experiments.baseline_presets import Values, baseline_preset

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

# Where release 0.1 had other values. Its checkpoints and sweeps go on under these.
RELEASED: dict[tuple[str, str], Values] = {
    ("cifar100-sup", "laptop"): {"epochs": 5, "milestones": (4,), "batch_size": 64, "lr": 0.02},
}

_ADAM_NSCL: dict[str, Values] = {
    "quick": {"optimizer": "adam", "lr": 1e-2, "first_lr": 3e-3, "head_lr": 1e-2, "cutoff": 100.0},
    "laptop": {"optimizer": "adam", "lr": 3e-3, "first_lr": 1e-3, "head_lr": 3e-3, "cutoff": 30.0},
    "paper": {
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
    },
}
_ADAM_NSCL["paper split-cifar100-10"] = {"batch_size": 32, "cutoff": 10.0}

_API_ON_ALEXNET: Values = {"start": "authors", "rounding": "up"}  # in their other networks, they start as we do
_API: dict[str, Values] = {"paper split-cifar100": _API_ON_ALEXNET, "paper split-cifar100-10": _API_ON_ALEXNET}

_SGP_ON_ALEXNET: Values = {"lr": 0.05, "min_lr": 5e-5}
_SGP: dict[str, Values] = {
    "paper split-cifar100": _SGP_ON_ALEXNET,
    "paper split-cifar100-10": _SGP_ON_ALEXNET,
    "paper cifar100-sup": {"alpha": 3.0},
}

_TRGP: dict[str, Values] = {"laptop cifar100-sup": {"lr": 0.02}}  # it diverges at the protocol's rate

# What a method changes, by scale, and then by scale and benchmark.
METHOD_PRESETS: dict[str, dict[str, Values]] = {
    "adam-nscl": _ADAM_NSCL,
    "adam-nscl+sd": _ADAM_NSCL,
    "connector": _ADAM_NSCL,
    "adns": _ADAM_NSCL,
    "trgp": _TRGP,
    "trgp+sd": _TRGP,
    **dict.fromkeys(("api", "api-gpm", "api-equal", "api+sd"), _API),
    "sgp": _SGP | {"laptop": {"alpha": 3.0}},
    "api+sgp": {place: _API.get(place, {}) | values for place, values in _SGP.items()},
}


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


def preset(method: str, benchmark: str, scale: str, release: str | None = None) -> Values:
    """Today's values, or with `release` those of an earlier one."""
    own = METHOD_PRESETS.get(method, {})
    protocol = PROTOCOLS.get(benchmark, PROTOCOLS[OWN_DATA])[scale]
    changes = own.get(scale, {}) | own.get(f"{scale} {benchmark}", {})
    if release == "0.1":
        protocol = protocol | RELEASED.get((benchmark, scale), {})
    values = protocol | changes | baseline_preset(method, benchmark, scale, release == "0.1")
    return values | migrate.presets_before_0_3(method, benchmark, scale) if release else values
