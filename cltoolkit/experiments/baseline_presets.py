"""What each comparison method changes in a benchmark's protocol. docs/presets.md says where the values come from."""

from typing import Any

Values = dict[str, Any]

_RATES = (0.025, 0.05, 0.1)

# The one setting that is tuned for each method, and the three values that are tried.
CANDIDATES: dict[str, tuple[str, tuple[float, float, float]]] = {
    "joint": ("lr", (0.05, 0.1, 0.2)),
    "ewc": ("strength", (20.0, 80.0, 320.0)),
    "mas": ("strength", (0.01, 0.1, 1.0)),
    "muc-mas": ("strength", (0.03, 0.3, 3.0)),
    "lwf": ("strength", (0.3, 1.0, 3.0)),
    "afec": ("strength", (20.0, 80.0, 320.0)),
    "ags-cl": ("strength", (0.2, 0.6, 2.0)),
    "er": ("lr", _RATES),
    "gem": ("lr", _RATES),
    "a-gem": ("lr", _RATES),
    "owm": ("alpha", (1e2, 1e3, 1e4)),
    "rgo": ("alpha", (1e-4, 1e-2, 1.0)),
    "fs-dgpm": ("lr", _RATES),
    "connector": ("plastic_lr", (1e-4, 3e-4, 1e-3)),
    "adns": ("slack", (1.0, 3.0, 10.0)),
    "rkr": ("lr", (0.05, 0.1, 0.2)),
    "ccll": ("lr", (0.1, 0.2, 0.4)),
    "apd": ("lr", (5e-4, 1e-3, 2e-3)),  # not sparsity: by ACC alone, a dense network for each task would win
    "den": ("strength", (0.5, 2.0, 8.0)),
    "rcl": ("lr", (0.05, 0.1, 0.2)),
}
_OTHER_CANDIDATES = {
    ("ags-cl", "laptop"): (2.0, 6.0, 20.0),  # behind BatchNorm it needs a far firmer hold
    ("apd", "quick"): (1e-3, 2e-3, 4e-3),
}

# The candidates with the best validation ACC in the study `baseline-settings`, or in `long-stream` if it has them.
CHOSEN: dict[str, dict[str, float]] = {
    "joint": {"quick": 0.2, "laptop": 0.1},
    "ewc": {"quick": 20.0, "laptop": 80.0},
    "mas": {"quick": 0.01, "laptop": 1.0},
    "muc-mas": {"quick": 0.03, "laptop": 3.0},
    "lwf": {"quick": 0.3, "laptop": 1.0},
    "afec": {"quick": 20.0, "laptop": 80.0},
    "ags-cl": {"quick": 0.2, "laptop": 6.0},
    "er": {"quick": 0.1, "laptop": 0.1},
    "gem": {"quick": 0.05, "laptop": 0.1},
    "a-gem": {"quick": 0.1, "laptop": 0.05},
    "owm": {"quick": 10000.0, "laptop": 1000.0},
    "rgo": {"quick": 1.0, "laptop": 1.0},
    "fs-dgpm": {"quick": 0.1, "laptop": 0.1},
    "connector": {"quick": 0.001, "laptop": 0.001},
    "adns": {"quick": 3.0, "laptop": 3.0},
    "rkr": {"quick": 0.1, "laptop": 0.05},
    "ccll": {"quick": 0.2, "laptop": 0.1},
    "apd": {"quick": 0.004, "laptop": 0.002},
    "den": {"quick": 0.5, "laptop": 8.0},
    "rcl": {"quick": 0.2, "laptop": 0.1},
}
_CHOSEN_AT_RELEASE: dict[tuple[str, str], Values] = {("afec", "laptop"): {"strength": 20.0}}  # in release 0.1

# `following.py` chooses `norm` for every network that has BatchNorm. In the others, this only names a run's file.
_MOVING: Values = {"norm": "batch"}
_FEW_SAMPLES: Values = {"importance_samples": 256}
_SMALL: dict[str, Values] = {
    "ewc": _FEW_SAMPLES,
    "mas": _FEW_SAMPLES,
    "muc-mas": _FEW_SAMPLES | {"side_epochs": 5},
    "afec": _FEW_SAMPLES | {"expansion_strength": 0.008},  # λ / 10,000, as its authors have it
    "lwf": _MOVING,
    "er": _MOVING,
    "gem": _MOVING | {"reference_batch": 16},
    "a-gem": _MOVING | {"reference_batch": 64},
    "fs-dgpm": _MOVING | {"buffer_size": 900, "second_order": False},
    "apd": {"optimizer": "adam", "sparsity": 4e-3},  # in so short a run, the authors' sparsity leaves A dense
    "den": {"phase_share": 0.4},
    "rcl": {"trials": 3},
}
_QUICK: dict[str, Values] = {
    "afec": {"expansion_strength": 0.002},
    "apd": {"milestones": (4,), "lr_divisor": 4.0},  # At a constant rate Adam leaves APD's task weights dense.
}

_API_SGD: Values = {"lr": 0.05, "momentum": 0.9}
_AUTHORS_ADAM: Values = {"optimizer": "adam", "lr": 1e-3, "batch_size": 256}
_PAPER: dict[str, dict[str, Values]] = {
    "ewc": {
        "paper": _API_SGD,
        "paper split-miniimagenet": {"lr": 0.1, "strength": 200.0},
        "paper five-datasets": {"lr": 0.03, "strength": 500.0},
    },
    "muc-mas": {"paper": {"lr": 0.1, "momentum": 0.9, "weight_decay": 5e-4, "batch_size": 128, "strength": 0.01}},
    "afec": {
        "paper": _AUTHORS_ADAM | {"expansion_strength": 0.05, "clip": 0.0},
        "paper cifar100-sup": {"strength": 2000.0, "expansion_strength": 0.2},
    },
    "ags-cl": {"paper": _AUTHORS_ADAM | {"strength": 400.0, "sparsity": 10.0}},
    "er": {
        "paper": _API_SGD,
        "paper split-miniimagenet": {"lr": 0.1},
        "paper five-datasets": {"lr": 0.1, "buffer_size": 3000},
    },
    "gem": {"paper": _API_SGD},
    "a-gem": {
        "paper": {"lr": 0.05},
        "paper split-miniimagenet": {"lr": 0.1},
        "paper five-datasets": {"lr": 0.1, "buffer_size": 3000},
    },
    "owm": {"paper": {"lr": 0.02, "momentum": 0.9}},
    "rgo": {"paper": {"lr": 0.03}},
    "fs-dgpm": {
        "paper": {"lr": 0.01, "momentum": 0.9, "buffer_size": 900},
        "paper cifar100-sup": {"buffer_size": 1100, "uphill_lr": 0.01},
    },
    "adns": {
        "paper": {"lr": 5e-5, "first_lr": 1e-4, "head_lr": 1e-3, "norm_lr": 5e-4}
        | {"cutoff": 150.0, "slack": 180 / 150, "strength": 1.0, "head_epochs": 15},
        "paper split-cifar100-10": {"slack": 160 / 150, "strength": 0.5, "head_epochs": 10},
    },
    # The API paper gives no sizes for RKR and CCLL. These come nearest to the capacities that it reports.
    "rkr": {"paper cifar100-sup": {"rank": 4}},
    "ccll": {
        "paper split-cifar100": {"spatial_group": 4, "gate_group": 4},
        "paper split-cifar100-10": {"spatial_group": 4, "gate_group": 4},
        "paper cifar100-sup": {"spatial_group": 10, "gate_group": 10},
    },
    "apd": {
        "paper": _AUTHORS_ADAM
        | {"batch_size": 100, "epochs": 20, "weight_decay": 1e-4, "patience": 0, "restore_best": False}
        | {"milestones": tuple(range(1, 20)), "lr_divisor": 1 / 0.95}
    },
    "den": {"paper": _AUTHORS_ADAM | {"weight_decay": 1e-4, "sparsity": 0.01, "unit_sparsity": 1.0}},
    "rcl": {"paper": _AUTHORS_ADAM | {"batch_size": 32, "epochs": 15}},
}


def candidates(method: str, scale: str) -> dict[str, tuple[float, ...]]:
    name, values = CANDIDATES[method]
    return {name: _OTHER_CANDIDATES.get((method, scale), values)}


def baseline_preset(method: str, benchmark: str, scale: str, released: bool = False) -> Values:
    if scale == "paper":
        own = _PAPER.get(method, {})
        return own.get("paper", {}) | own.get(f"paper {benchmark}", {})
    tuned = {CANDIDATES[method][0]: CHOSEN[method][scale]} if method in CHOSEN else {}
    if released:
        tuned |= _CHOSEN_AT_RELEASE.get((method, scale), {})
    elif benchmark == "cifar100-sup" and "optimizer" not in _SMALL.get(method, {}):
        tuned.pop("lr", None)  # SGD's rates were chosen behind BatchNorm, which LeNet lacks
    return _SMALL.get(method, {}) | (_QUICK.get(method, {}) if scale == "quick" else {}) | tuned
