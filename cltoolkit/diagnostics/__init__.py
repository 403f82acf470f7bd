"""Measurements of a network and its memories, which change neither."""

from cltoolkit.diagnostics.gradients import batch_gradients, sample_gradients
from cltoolkit.diagnostics.interference import interference, interference_report, mean_interference
from cltoolkit.diagnostics.retention import gradient_retention

__all__ = [
    "batch_gradients",
    "gradient_retention",
    "interference",
    "interference_report",
    "mean_interference",
    "sample_gradients",
]
