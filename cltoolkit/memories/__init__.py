"""One layer's protected space, and how a task updates it."""

from cltoolkit.memories.base import Memory, Projector
from cltoolkit.memories.decoupled import Decoupling, SpaceDecoupling
from cltoolkit.memories.decoupled_null_space import DecoupledNullSpace
from cltoolkit.memories.dualgpm import DualGPM
from cltoolkit.memories.gpm import GPM
from cltoolkit.memories.null_space import NullSpace
from cltoolkit.memories.sgp import SGP
from cltoolkit.memories.summary import MAX_DIM, InputSummary
from cltoolkit.memories.trgp import TRGPMemory

__all__ = [
    "GPM",
    "MAX_DIM",
    "SGP",
    "DecoupledNullSpace",
    "Decoupling",
    "DualGPM",
    "InputSummary",
    "Memory",
    "NullSpace",
    "Projector",
    "SpaceDecoupling",
    "TRGPMemory",
]
