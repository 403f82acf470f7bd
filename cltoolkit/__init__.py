"""Gradient-projection continual learning: GPM, DualGPM, API and Space Decoupling."""

from cltoolkit import data, diagnostics, memories, methods, migrate, models, subspace
from cltoolkit.experiments import (
    METHODS,
    Job,
    command_for,
    grid,
    last_result,
    load_model,
    prepare,
    recorded,
    run,
    study,
    sweep,
    table,
)
from cltoolkit.guard import Guard, protect
from cltoolkit.memories import GPM, Decoupling, DualGPM, SpaceDecoupling
from cltoolkit.methods import added_channels
from cltoolkit.results import Result, load_result
from cltoolkit.storage import FileFormatError
from cltoolkit.trainers import DivergenceError, Method
from cltoolkit.version import __version__

__all__ = [
    "GPM",
    "METHODS",
    "Decoupling",
    "DivergenceError",
    "DualGPM",
    "FileFormatError",
    "Guard",
    "Job",
    "Method",
    "Result",
    "SpaceDecoupling",
    "__version__",
    "added_channels",
    "command_for",
    "data",
    "diagnostics",
    "grid",
    "last_result",
    "load_model",
    "load_result",
    "memories",
    "methods",
    "models",
    "prepare",
    "protect",
    "recorded",
    "run",
    "study",
    "subspace",
    "sweep",
    "table",
]

migrate.find_moved_modules()
