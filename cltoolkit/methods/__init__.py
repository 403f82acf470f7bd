"""The projection family: one class, and the parts that its members are composed of."""

from cltoolkit.methods.api import AdaptiveGrowth, added_channels
from cltoolkit.methods.projection import Projection
from cltoolkit.methods.protection import ByEnergy, Protection, WithMemory

__all__ = ["AdaptiveGrowth", "ByEnergy", "Projection", "Protection", "WithMemory", "added_channels"]
