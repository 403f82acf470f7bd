"""The projection family: one class, and the parts that its members are composed of."""

from cltoolkit.methods.api import added_channels
from cltoolkit.methods.projection import Projection

__all__ = ["Projection", "added_channels"]
