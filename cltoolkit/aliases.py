"""Import paths of earlier releases. Students' notebooks and pickled networks name them, so they go on working."""

import sys
from importlib import import_module

_GUARD = ("guard", "held", "hooks", "inventory", "passes", "report", "state", "weight_memory")

# For each package: an old path inside it, and the module that has taken its place.
MOVED: dict[str, dict[str, str]] = {
    "cltoolkit": {
        "methods.adaptation": "methods.projection",
        "methods.trgp": "methods.trust_region",
        "trainers.loop": "trainers.method",
        "trainers.protect": "guard",
        **{f"trainers.protect.{name}": f"guard.{name}" for name in _GUARD},
    },
    "cltoolkit.course": {
        "forgetting": "lessons.n00_forgetting",
        "gradients": "lessons.n01_gradients_and_inputs",
        "complements": "lessons.n02_complement_and_removal",
        "gpm": "lessons.n03_gpm_and_dualgpm",
        "plasticity": "lessons.n04_plasticity",
        "growth": "lessons.n05_api",
        "meeting": "lessons.n06_when_subspaces_meet",
        "interference": "lessons.n07_interference",
        "decoupling": "lessons.n08_space_decoupling",
        "families": "lessons.n09_which_method",
        "evidence": "lessons.n10_the_papers_figures",
        "own_network": "lessons.n11_your_own_network",
    },
}


def keep_old_paths(package: str) -> None:
    """Call this at the end of the package's `__init__.py`."""
    for old, new in MOVED[package].items():
        parent, _, name = f"{package}.{old}".rpartition(".")
        sys.modules[f"{parent}.{name}"] = module = import_module(f"{package}.{new}")
        setattr(sys.modules[parent], name, module)
