"""The methods that the two papers compare with, one file each. docs/methods.md has them all in one table."""

from cltoolkit.methods.baselines.adns import AdNS
from cltoolkit.methods.baselines.afec import AFEC
from cltoolkit.methods.baselines.ags_cl import AGSCL
from cltoolkit.methods.baselines.apd import APD
from cltoolkit.methods.baselines.ccll import CCLL
from cltoolkit.methods.baselines.connector import Connector
from cltoolkit.methods.baselines.den import DEN
from cltoolkit.methods.baselines.er import ER
from cltoolkit.methods.baselines.ewc import EWC
from cltoolkit.methods.baselines.fs_dgpm import FSDGPM
from cltoolkit.methods.baselines.gem import AGEM, GEM
from cltoolkit.methods.baselines.joint import Joint
from cltoolkit.methods.baselines.lwf import LwF
from cltoolkit.methods.baselines.mas import MAS
from cltoolkit.methods.baselines.muc_mas import MUCMAS
from cltoolkit.methods.baselines.owm import OWM
from cltoolkit.methods.baselines.rcl import RCL
from cltoolkit.methods.baselines.rgo import RGO
from cltoolkit.methods.baselines.rkr import RKR

__all__ = [
    "AFEC",
    "AGEM",
    "AGSCL",
    "APD",
    "CCLL",
    "DEN",
    "ER",
    "EWC",
    "FSDGPM",
    "GEM",
    "MAS",
    "MUCMAS",
    "OWM",
    "RCL",
    "RGO",
    "RKR",
    "AdNS",
    "Connector",
    "Joint",
    "LwF",
]
