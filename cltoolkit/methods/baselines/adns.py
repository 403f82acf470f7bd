"""Advanced Null Space (Kong et al., 2022): Adam-NSCL with a falling cutoff, a shared null space, and a teacher."""

import copy
from dataclasses import dataclass, field
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from cltoolkit import subspace
from cltoolkit.checks import Count, NonNegative, Positive, PositiveShare, within
from cltoolkit.memories import InputSummary, Memory, NullSpace
from cltoolkit.methods.adam_nscl import AdamNSCL
from cltoolkit.methods.protection import WithNullSpace
from cltoolkit.models import Network
from cltoolkit.trainers import TrainingTask


def shared_space(old: Tensor, new: Tensor, kept_share: float) -> Tensor:
    """The directions that lie nearest to both bases: the leading left singular vectors of [old, new]."""
    joined = torch.cat([old, new], dim=1)  # (dim, k₁ + k₂)
    count = max(int(kept_share * joined.shape[1] / 2), 1)
    return subspace.eigen(joined @ joined.T)[1][:, :count].clone()  # (dim, ⌊k₀ (k₁ + k₂) / 2⌋)


class SharedNullSpace(NullSpace):
    """Frees what the covariance's null space has in common with the space that was free before."""

    def __init__(self, dim: int, cutoff: float, kept_share: float) -> None:
        super().__init__(dim, cutoff)
        self.kept_share = kept_share

    @property
    def stored(self) -> int:
        """The free space no longer follows from the covariance, so both count."""
        return self.dim + self._free.shape[1]

    def absorb(self, inputs: InputSummary, epsilon: float) -> None:
        old, is_first = self._free, not self.covariance.any()
        super().absorb(inputs, epsilon)
        if not is_first:
            self._free = shared_space(old, self._free, self.kept_share)


@dataclass(frozen=True)
class WithSharedNullSpace(WithNullSpace):
    # The first task's cutoff, as a multiple of the last task's, which is `cutoff`
    slack: Annotated[float, within(1)] = 1.2
    kept_share: PositiveShare = 0.9  # k₀

    def memory(self, dim: int) -> Memory:
        return SharedNullSpace(dim, self.cutoff, self.kept_share)

    def cutoff_after(self, task: int, tasks: int) -> float:
        """It falls in equal steps, since each task leaves more to protect."""
        return self.cutoff * (self.slack - (self.slack - 1) * task / max(tasks - 1, 1))


@dataclass
class AdNS(AdamNSCL):
    protection: WithSharedNullSpace = field(default_factory=WithSharedNullSpace)
    strength: NonNegative = 0.5  # β, of the distillation
    temperature: Positive = 2.0  # τ
    head_epochs: Count = 10  # in which the new head alone learns, to make the teacher

    def setup(self) -> None:
        super().setup()
        self._teacher: Network | None = None  # the old body under the new head; it lives for one task

    def learn(self, task: TrainingTask) -> None:
        if task.index > 0 and self.strength:
            self.fit_head(task)
            self._teacher = copy.deepcopy(self.network).eval()
        super().learn(task)
        self._teacher = None

    def fit_head(self, task: TrainingTask) -> None:
        """The body stands still, so its features are computed once."""
        network, head = self.network.eval(), self.network.heads[task.index]
        with torch.no_grad():
            batches = [(network.features(images, task.index), labels) for images, labels in task.batches()]
        optimizer = torch.optim.Adam(head.parameters(), self.head_lr)
        for features, labels in batches * self.head_epochs:
            F.cross_entropy(head(features), labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    def loss(self, images: Tensor, labels: Tensor, task: TrainingTask) -> Tensor:
        """CE + β · KL(teacher ‖ student), both on the new task's head."""
        if self._teacher is None:
            return super().loss(images, labels, task)
        with torch.no_grad():
            taught = self._teacher(images, task.index)
        logits = self.network(images, task.index)
        student, teacher = ((each / self.temperature).log_softmax(1) for each in (logits, taught))
        distillation = F.kl_div(student, teacher, reduction="batchmean", log_target=True)
        return F.cross_entropy(logits, labels) + self.strength * distillation + self.norm_drift()

    def after_task(self, task: TrainingTask) -> None:
        for memory in self.memories.values():
            assert isinstance(memory, NullSpace)
            memory.cutoff = self.protection.cutoff_after(task.index, len(self.network.heads))
        super().after_task(task)
