"""The measurements that a projection run takes only on request, as in `measure=["interference"]`."""

from typing import TYPE_CHECKING

import torch

from cltoolkit import subspace
from cltoolkit.diagnostics import interference_report, sample_gradients
from cltoolkit.memories import InputSummary, SpaceDecoupling
from cltoolkit.trainers import TrainingTask

if TYPE_CHECKING:
    from cltoolkit.methods.projection import Projection

OF_DECOUPLING = ("angles", "interference")
ON_REQUEST = ("grr_sample", "grr_squared", "spectrum", *OF_DECOUPLING)
INTERFERENCE_IMAGES = 128


def measure_before_training(method: "Projection", task: TrainingTask) -> None:
    for definition in ("sample", "squared"):
        if f"grr_{definition}" in method.measure:
            method.record(**{f"grr_{definition}": list(method.grr(task, definition).values())})
    if "interference" in method.measure and task.index > 0:
        with method.network.undisturbed(training=False):
            gradients = sample_gradients(method.network, *task.sample(INTERFERENCE_IMAGES), task.index)
        reports = []
        for name, memory in method.memories.items():
            assert isinstance(memory, SpaceDecoupling)
            spaces = [subspace.widen(space) for space in method.task_spaces[name]]
            spaces = [subspace.embed(space, memory.dim - len(space)) for space in spaces]  # the layer may have grown
            reports.append(interference_report(subspace.widen(gradients[name]), memory.shared, memory.residual, spaces))
        method.record(**{key: [report[key] for report in reports] for key in reports[0]})


def measure_inputs(method: "Projection", task: TrainingTask, inputs: dict[str, InputSummary], epsilon: float) -> None:
    """Called before the memories take these inputs in."""
    if "spectrum" in method.measure and task.index == 0:
        method.record(spectrum=[summary.spectrum()[0] / summary.energy for summary in inputs.values()])
    if not set(OF_DECOUPLING) & set(method.measure):
        return
    angles = []
    for name, memory in method.memories.items():
        assert isinstance(memory, SpaceDecoupling)
        own = memory.rule(memory.history, inputs[name], epsilon).basis
        found = subspace.principal_angles(memory.history, own).tolist()
        angles.append(found + [90.0] * (own.shape[1] - len(found)))  # one for each direction of the task's own space
        if "interference" in method.measure:
            method.task_spaces[name].append(own.to(torch.float32))
    if "angles" in method.measure:
        method.record(angles=angles)
