"""The first axis of a projection method: which memory each layer gets, and the settings that go with it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

from cltoolkit.checks import Epsilon, NonNegative, Share, within
from cltoolkit.memories import (
    GPM,
    SGP,
    DecoupledNullSpace,
    Decoupling,
    DualGPM,
    Memory,
    NullSpace,
    SpaceDecoupling,
    TRGPMemory,
    rules,
)
from cltoolkit.settings import Configurable


@dataclass(frozen=True)
class Protection(Configurable):
    """Subclass it as a frozen dataclass, and its fields become settings of `cl.run`."""

    def memory(self, dim: int) -> Memory:
        raise NotImplementedError

    def threshold(self, task: int, tasks: int) -> float:
        """The ε of the update after this task, counted from 0."""
        return 1.0

    def decoupled(self, dim: int, settings: Decoupling) -> Memory:
        """This method's memory with Space Decoupling added."""
        return SpaceDecoupling(dim, settings)


@dataclass(frozen=True)
class ByEnergy(Protection):
    epsilon: Epsilon = 0.97  # the share of the first task's input energy to protect
    ramp: Share = 1.0  # how far ε climbs towards 1 over the whole benchmark

    def threshold(self, task: int, tasks: int) -> float:
        return self.epsilon + self.ramp * (1 - self.epsilon) * task / tasks


@dataclass(frozen=True)
class WithMemory(ByEnergy):
    """A memory of your own, as in `WithMemory(make=MyMemory)`."""

    make: Callable[[int], Memory] = field(kw_only=True, metadata={"setting": False})  # dim -> an empty memory

    def memory(self, dim: int) -> Memory:
        return self.make(dim)


@dataclass(frozen=True)
class WithGPM(ByEnergy):
    def memory(self, dim: int) -> Memory:
        return GPM(dim)


@dataclass(frozen=True)
class WithSoftGPM(ByEnergy):
    zeta: Share = 0.0  # SD Eq. 8

    def memory(self, dim: int) -> Memory:
        return GPM(dim, self.zeta)


@dataclass(frozen=True)
class WithSGP(ByEnergy):
    alpha: NonNegative = 10.0  # larger is firmer; this is the authors' value for Split CIFAR-100

    def memory(self, dim: int) -> Memory:
        return SGP(dim, self.alpha)


@dataclass(frozen=True)
class WithDualGPM(ByEnergy):
    def memory(self, dim: int) -> Memory:
        return DualGPM(dim)


@dataclass(frozen=True)
class WithTRGP(ByEnergy):
    def memory(self, dim: int) -> Memory:
        return TRGPMemory(dim)

    def decoupled(self, dim: int, settings: Decoupling) -> Memory:
        return SpaceDecoupling(dim, settings, rules.pooled_directions)


@dataclass(frozen=True)
class WithNullSpace(Protection):
    cutoff: Annotated[float, within(1)] = 10.0  # Adam-NSCL's a

    def memory(self, dim: int) -> Memory:
        return NullSpace(dim, self.cutoff)

    def decoupled(self, dim: int, settings: Decoupling) -> Memory:
        if settings.history == "sum":
            return SpaceDecoupling(dim, settings, partial(rules.directions_above_cutoff, cutoff=self.cutoff))
        return DecoupledNullSpace(dim, settings, self.cutoff)


@dataclass(frozen=True)
class Decoupled(Protection):
    """Space Decoupling on top of another method, which gives it the rule and the threshold for each task's space."""

    base: Protection
    decoupling: Decoupling = field(default_factory=Decoupling)

    def memory(self, dim: int) -> Memory:
        return self.base.decoupled(dim, self.decoupling)

    def threshold(self, task: int, tasks: int) -> float:
        return self.base.threshold(task, tasks)
