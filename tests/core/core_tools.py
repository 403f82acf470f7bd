"""What the core tests share: tiny benchmarks and networks, and plain ways to compare things."""

from functools import cache

import numpy as np
import torch

import cltoolkit as cl
from cltoolkit.data import Benchmark, Split, Task
from cltoolkit.experiments.presets import BASELINES
from cltoolkit.settings import settings_of

PROJECTION_METHODS = [name for name in cl.METHODS if name not in ("finetune", *BASELINES)]

# Linear layers are wider than a batch, so that they take the fast path.
TINY_NETWORKS = {
    "mlp": {"widths": (12, 10)},
    "convnet": {"widths": (3, 4, 10)},
    "alexnet": {"widths": (3, 4, 6, 12, 10), "dropout": (0.2,) * 5},
    "lenet": {"widths": (3, 4, 12, 10)},
    "plain-lenet": {"widths": (3, 4, 12, 10)},
    "resnet18": {"widths": (2, 3, 3, 4)},
    "preact-resnet18": {"widths": (2, 3, 3, 4)},
}
IMAGE_SIZES = {"alexnet": 19, "resnet18": 10}


@cache
def tiny_benchmark(size=6, tasks=3, train=24, dtype=torch.float32, seed=0, channels=2):
    """Three classes a task, each a noisy copy of its own picture. NumPy's legacy generator never changes its stream."""
    random = np.random.RandomState(seed)
    mean, std = (torch.full((channels, 1, 1), value, dtype=dtype) for value in (100.0, 60.0))

    def split(pictures, count):
        labels = np.arange(count) % 3
        images = pictures[labels] + random.randint(0, 96, (count, channels, size, size))
        return Split(torch.from_numpy(images.astype(np.uint8)), torch.from_numpy(labels).long(), mean, std)

    pictures = random.randint(0, 160, (tasks, 3, channels, size, size))
    made = [Task(f"task {n}", ("a", "b", "c"), split(own, train), split(own, 12)) for n, own in enumerate(pictures)]
    return Benchmark("tiny", made, "synthetic")


def tiny_arguments(method, network="mlp", benchmark=None, **settings):
    """Arguments for `cl.run`, `cl.prepare` or `cl.Job` that make a run of a few milliseconds."""
    benchmark = benchmark or tiny_benchmark(IMAGE_SIZES.get(network, 6))
    usual = {"network": network, **TINY_NETWORKS[network], "epochs": 1, "batch_size": 8, "lr": 0.05, "milestones": ()}
    return (method, benchmark, "quick"), usual | settings


def eager(method):
    """Settings under which layers do grow, and old tasks are trusted."""
    wanted = {"rho": 1.0, "trust_threshold": 0.0}
    return {name: value for name, value in wanted.items() if name in settings_of(cl.METHODS[method])}


def prepare(*arguments, seed=0, device="cpu", **settings):
    names, values = tiny_arguments(*arguments, **settings)
    return cl.prepare(*names, seed, device, **values)


def run(*arguments, seed=0, device="cpu", **settings):
    names, values = tiny_arguments(*arguments, **settings)
    return cl.run(*names, seed, device, **values)


def job(*arguments, seed=0, **settings):
    names, values = tiny_arguments(*arguments, **settings)
    return cl.Job(*names, seed, values)


def trained(*arguments, learn=None, float64=False, **settings):
    """A trainer that has learned `learn` tasks, or all. For `float64`, pass a benchmark of that dtype."""
    trainer = prepare(*arguments, **settings)
    if float64:
        trainer.network.double()
    for _ in range(trainer.length if learn is None else learn):
        trainer.learn_task()
    return trainer


def leak(trainer, learn=None):
    """The largest share, in any layer, of the next task's weight change that lies in the protected space."""
    layers = trainer.network.layers
    before = {
        name: (layer.weight.detach().clone(), trainer.method.memories[name].basis) for name, layer in layers.items()
    }
    (learn or trainer.learn_task)()
    changes = [((layers[name].weight.detach() - old).flatten(1).double(), M) for name, (old, M) in before.items()]
    assert all(change.norm() > 1e-3 and M.shape[1] for change, M in changes)
    return max(float((change @ M).norm() / change.norm()) for change, M in changes)


def measured(result):
    """All that a run measured, but for its timings."""
    return [{name: value for name, value in task.items() if not name.startswith("seconds")} for task in result.tasks]


def identical(first, second):
    """Whether two nests of dicts, lists and tensors are equal to the last bit."""
    if isinstance(first, torch.Tensor):
        return isinstance(second, torch.Tensor) and torch.equal(first, second)
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(identical(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(identical, first, second))
    return first == second


def randn(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def rotation(seed, dim):
    return torch.from_numpy(np.linalg.qr(randn(seed, dim, dim).numpy()).Q)


def projector(basis):
    basis = torch.as_tensor(basis)
    return basis @ basis.T


def assert_close(actual, expected, tolerance=1e-8):
    torch.testing.assert_close(torch.as_tensor(actual), torch.as_tensor(expected), atol=tolerance, rtol=0)


def assert_basis_of(basis, expected, tolerance=1e-8):
    """`basis` is orthonormal and spans what `expected` does. Bases are not unique, but projectors are."""
    assert_close(basis.T @ basis, torch.eye(basis.shape[1], dtype=basis.dtype), tolerance)
    assert_close(projector(basis), projector(expected), tolerance)
