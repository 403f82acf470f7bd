"""A researcher's subclass or memory: it keeps the guarantee, takes its parent's presets, and is saved whole."""

from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch
from core_tools import assert_close, leak, measured, prepare, randn, run, tiny_benchmark, trained
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import cltoolkit as cl
from cltoolkit.memories import Memory, Projector
from cltoolkit.methods import AdaptiveGrowth, Projection, WithMemory, baselines
from cltoolkit.methods.protection import Decoupled, WithDualGPM, WithGPM
from cltoolkit.trainers.method import train_epoch


def after_one_task(method, network="mlp", **settings):
    return trained(method, network, learn=1, epsilon=0.8, **settings)


TERMS = {
    "L2": lambda weight, loss: weight.square().sum(),
    "L1": lambda weight, loss: weight.abs().sum(),
    "orthogonality": lambda weight, loss: (weight.flatten(1) @ weight.flatten(1).T).square().sum(),
    "gradient norm": lambda weight, loss: torch.autograd.grad(loss, weight, create_graph=True)[0].square().sum(),
}


@dataclass
class WithTerm(Projection):
    term: str = "L2"
    strength: float = 0.1

    def loss(self, images, labels, task):
        loss = super().loss(images, labels, task)
        return loss + self.strength * sum(TERMS[self.term](weight, loss) for weight in self.network.shared_weights())


@settings(max_examples=25)
@given(
    st.sampled_from(sorted(TERMS)),
    st.floats(0.001, 0.1),
    st.integers(2, 16),
    st.sampled_from(["mlp", "convnet"]),
    st.sampled_from([{}, {"momentum": 0.5}, {"weight_decay": 0.1}, {"optimizer": "adam"}]),
)
def test_no_term_on_the_weights_leaks(term, strength, batch_size, network, optimiser):
    assert (
        leak(after_one_task(WithTerm(term=term, strength=strength), network, batch_size=batch_size, **optimiser)) < 1e-4
    )


class DecayedGroup(Projection):
    def trainable(self, task):
        return [{"params": super().trainable(task), "weight_decay": 0.1}]


class NoisyGradients(Projection):
    def step(self, optimizer):
        for weight in self.network.shared_weights():
            weight.grad += 0.1 * torch.randn_like(weight)
        super().step(optimizer)


class OwnOptimiser(Projection):
    def learn(self, task):
        with self.projecting():
            train_epoch(self, task, 1, torch.optim.RMSprop(self.trainable(task)))


class DecayBetweenSteps(Projection):
    def epoch_batches(self, task, epoch, optimizer):
        optimizer.param_groups[0]["weight_decay"] = 0.1
        return super().epoch_batches(task, epoch, optimizer)


@pytest.mark.parametrize("method", [DecayedGroup, NoisyGradients, OwnOptimiser, DecayBetweenSteps])
def test_nor_does_another_way_round_the_forward_pass(method):
    assert leak(after_one_task(method)) < 1e-4


@pytest.mark.parametrize("way", ["attribute", "tensor hook", "module hook", "own loop"])
def test_nor_does_a_change_to_a_named_method(way):
    trainer, learn = after_one_task("dualgpm"), None
    method, layer, usual = trainer.method, trainer.network.body.fc1, trainer.method.loss
    if way == "attribute":
        method.loss = lambda *step: usual(*step) + layer.weight.square().sum()
    elif way == "tensor hook":
        layer.weight.register_hook(torch.sign)
    elif way == "module hook":
        layer.register_forward_hook(lambda layer, _, output: output / layer.weight.norm(dim=1))
    else:

        def learn():
            task = trainer.task(1)
            with method.projecting():
                (usual(*task.sample(8), task) + layer.weight.square().sum()).backward()
                method.step(torch.optim.SGD(method.trainable(task), 0.1))

    assert leak(trainer, learn) < 1e-4


class Unchanged(Projection):
    def after_task(self, task):
        super().after_task(task)


def test_a_subclass_that_leaves_the_step_alone_repeats_its_parent_exactly():
    assert measured(run(Unchanged)) == measured(run("dualgpm"))


@pytest.mark.parametrize(
    "place", [("rotated-fashion", "quick"), ("cifar100-sup", "laptop"), ("five-datasets", "paper")]
)
@pytest.mark.parametrize("name", cl.METHODS)
def test_an_object_or_a_subclass_takes_the_presets_of_its_name(name, place):
    row = cl.METHODS[name]
    subclass = type("Mine", (type(row),), {})
    parts = {key: value for key, value in vars(row).items() if key in ("protection", "adaptation")}
    for method in (row, subclass(**parts)):
        job = cl.Job(method, *place)
        assert (job.preset_name, job.all_settings) == (name, cl.Job(name, *place).all_settings)


@dataclass
class OwnDefault(Projection):
    samples: int = 300


@dataclass
class OwnField(cl.Method):
    epsilon: float = 0.97


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Unchanged(), {"samples": 250, "epsilon": 0.98}),
        (Unchanged(samples=300), {"samples": 300, "epsilon": 0.98}),  # although 300 is the class's default
        (Unchanged(WithDualGPM(0.97)), {"samples": 250, "epsilon": 0.97}),
        (Unchanged(Decoupled(WithGPM(epsilon=0.97))), {"epsilon": 0.97}),
        (OwnDefault, {"samples": 300, "epsilon": 0.98}),
        (OwnField, {"epsilon": 0.97}),
        (replace(cl.METHODS["api"], grr_batches=2), {"samples": 250, "grr_batches": 2}),
        (baselines.ER(buffer_size=50), {"buffer_size": 50, "norm": "batch"}),
    ],
)
def test_what_the_user_chose_stays(method, expected):
    assert expected.items() <= cl.Job(method, "cifar100-sup").all_settings.items()


def test_the_run_says_whose_presets_it_took():
    result = run(type("Mine", (baselines.EWC,), {}), tasks=1)
    assert result.provenance["preset"] == "ewc" and "quick preset of ewc" in repr(result)


def test_arguments_to_a_class_that_takes_none_are_refused():
    with pytest.raises(TypeError, match="dataclass"):
        type("Mine", (cl.Method,), {"strength": 1})(strength=2)


def test_a_divergence_names_what_the_user_chose():
    with pytest.raises(cl.DivergenceError, match=r"what you chose: .*strength=1000000"):
        run(WithTerm(strength=1e6))


def test_the_names_that_the_first_release_gave_its_jobs_are_still_known():
    names = [cl.Job(method, "split-cifar100").as_released()[-1].name for method in ("api", "gpm+sd", "ewc")]
    assert [name.split("_")[3] for name in names] == ["15b2c39a", "6505ae62", "24082887"]


class Halving(Memory):
    """From nothing, by the public hooks: it halves each step along the mean input of every task so far."""

    def __init__(self, dim, strength=0.5):
        super().__init__(dim)
        self.strength, self.strengths, self._tasks = strength, torch.zeros(0, dtype=torch.float64), 0

    def absorb(self, inputs, epsilon):
        self.basis = cl.subspace.add(self.basis, inputs.spectrum()[1][:, :1])
        self._tasks += 1
        self.strengths = torch.full((self.rank,), self.strength**self._tasks, dtype=torch.float64)

    def projector(self):
        return Projector(self.basis, strength=self.strengths)


@pytest.mark.parametrize("memory", [Halving, partial(Halving, strength=0.9)])
def test_an_own_memory_grows_under_api_and_resumes_exactly(memory):
    method = Projection(WithMemory(make=memory), AdaptiveGrowth(rho=1.0))
    unbroken, resumed = trained(method, "convnet", learn=2), prepare(method, "convnet")
    resumed.resume(unbroken.checkpoint())
    assert measured(resumed.learn_task()) == measured(unbroken.learn_task())
    assert unbroken.result.series("added_channels").sum() > 0 and unbroken.result.provenance["preset"].startswith("api")


def test_an_attribute_that_cannot_be_saved_is_named():
    memory = Halving(3)
    memory.seen = {1}
    with pytest.raises(TypeError, match=r"Halving\.seen holds a set"):
        memory.state_dict()


def test_changing_a_memory_by_hand_changes_its_projection():
    memory, gradient = Memory(3), randn(0, 2, 3)
    assert_close(memory.project(gradient), gradient)
    memory.basis = torch.eye(3, dtype=torch.float64)[:, :1]
    assert_close(memory.project(gradient), gradient * torch.tensor([0, 1, 1]))


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, partial(torch.optim.ASGD, lambd=0)])
def test_protect_takes_an_own_memory_damps_a_step_once_and_saves_it(optimiser):
    model = nn.Linear(3, 1, bias=False)
    first = cl.protect(model, optimiser(model.parameters(), 1.0), memory=Halving)
    first.remember([torch.eye(3)[:1]])
    first.remove()
    guard = cl.protect(model, optimizer := optimiser(model.parameters(), 1.0), memory=Halving)
    guard.load_state_dict(first.state_dict())
    before = model.weight.detach().clone()
    model(torch.ones(1, 3)).sum().backward()
    optimizer.step()
    assert_close(before - model.weight.detach(), [[0.5, 1, 1]], 1e-6)


@pytest.mark.parametrize(("memory", "message"), [(Halving(3), "pass the class"), (float, "must make")])
def test_protect_refuses_what_makes_no_memory(memory, message):
    with pytest.raises(ValueError, match=message):
        cl.protect(model := nn.Linear(3, 1), torch.optim.SGD(model.parameters()), memory=memory)


@pytest.mark.parametrize("method", cl.METHODS)
def test_stored_counts_the_vectors_of_every_method_that_keeps_a_basis(method):
    trainer = trained(method, "mlp", tiny_benchmark(), learn=2)
    if hasattr(trainer.method, "memories"):
        expected = [memory.stored for memory in trainer.method.memories.values()]
    else:
        expected = [basis.shape[1] for basis in getattr(trainer.method, "bases", {}).values()] or [0, 0]
    assert trainer.result.stored[-1].tolist() == expected


def test_a_stored_fs_dgpm_run_of_the_first_release_has_its_vectors_too():
    result = run("fs-dgpm")
    older = replace(result, tasks=[{key: task[key] for key in task.keys() - {"stored"}} for task in result.tasks])
    older = cl.Result.from_dict(older.to_dict())
    assert older.stored.tolist() == result.ranks.tolist() and older.stored.all()
