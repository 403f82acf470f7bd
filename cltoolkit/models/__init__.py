"""Networks, their task-aware layers, and the inputs that those layers see."""

from cltoolkit.models.architectures import NETWORKS, build_network
from cltoolkit.models.input_maps import Expansion
from cltoolkit.models.inputs import input_rows
from cltoolkit.models.network import Network

__all__ = ["NETWORKS", "Expansion", "Network", "build_network", "input_rows"]
