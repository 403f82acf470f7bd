"""Presets, the table of method names, single runs, sweeps and the recorded runs."""

from cltoolkit.experiments.comparing import table
from cltoolkit.experiments.job import Job
from cltoolkit.experiments.presets import METHODS
from cltoolkit.experiments.records import command_for, departures, recorded
from cltoolkit.experiments.running import last_result, prepare, run
from cltoolkit.experiments.studies import study
from cltoolkit.experiments.sweeps import SweepReport, grid, sweep
from cltoolkit.experiments.trained import TrainedModel, load_model

__all__ = [
    "METHODS",
    "Job",
    "SweepReport",
    "TrainedModel",
    "command_for",
    "departures",
    "grid",
    "last_result",
    "load_model",
    "prepare",
    "recorded",
    "run",
    "study",
    "sweep",
    "table",
]
