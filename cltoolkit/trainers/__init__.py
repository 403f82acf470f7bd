"""The one training loop, and the interface that a method fills in."""

from cltoolkit.trainers.evaluation import evaluate
from cltoolkit.trainers.method import DivergenceError, Method, Step, fit
from cltoolkit.trainers.task import TrainingTask
from cltoolkit.trainers.trainer import Trainer

__all__ = ["DivergenceError", "Method", "Step", "Trainer", "TrainingTask", "evaluate", "fit"]
