"""The one training loop, and the interface that a method fills in."""

from cltoolkit.trainers.loop import DivergenceError, evaluate, fit
from cltoolkit.trainers.method import Method, Step
from cltoolkit.trainers.task import TrainingTask
from cltoolkit.trainers.trainer import Trainer

__all__ = ["DivergenceError", "Method", "Step", "Trainer", "TrainingTask", "evaluate", "fit"]
