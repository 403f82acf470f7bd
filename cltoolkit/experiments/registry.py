"""The methods that have a name. The projection methods are rows of a table: a memory, and an input map."""

from cltoolkit.methods import baselines
from cltoolkit.methods.adam_nscl import AdamNSCL
from cltoolkit.methods.api import AdaptiveGrowth, EqualGrowth
from cltoolkit.methods.projection import Projection
from cltoolkit.methods.protection import Decoupled, WithDualGPM, WithGPM, WithNullSpace, WithSoftGPM, WithTRGP
from cltoolkit.methods.trgp import TrustRegion
from cltoolkit.trainers import Method

BASELINES: dict[str, Method] = {
    "joint": baselines.Joint(),
    "ewc": baselines.EWC(),
    "mas": baselines.MAS(),
    "lwf": baselines.LwF(),
    "afec": baselines.AFEC(),
    "ags-cl": baselines.AGSCL(),
    "er": baselines.ER(),
    "gem": baselines.GEM(),
    "a-gem": baselines.AGEM(),
    "owm": baselines.OWM(),
    "rgo": baselines.RGO(),
    "fs-dgpm": baselines.FSDGPM(),
    "connector": baselines.Connector(WithNullSpace()),
}

METHODS: dict[str, Method] = {
    "finetune": Method(),
    "gpm": Projection(WithSoftGPM()),
    "dualgpm": Projection(WithDualGPM()),
    "api": Projection(WithDualGPM(), AdaptiveGrowth()),
    "api-gpm": Projection(WithGPM(), AdaptiveGrowth()),
    "api-equal": Projection(WithDualGPM(), EqualGrowth()),
    "trgp": Projection(WithTRGP(), TrustRegion()),
    "adam-nscl": AdamNSCL(WithNullSpace()),
    "gpm+sd": Projection(Decoupled(WithGPM())),
    "api+sd": Projection(Decoupled(WithGPM()), AdaptiveGrowth()),
    "trgp+sd": Projection(Decoupled(WithTRGP()), TrustRegion()),
    "adam-nscl+sd": AdamNSCL(Decoupled(WithNullSpace())),
    **BASELINES,
}
