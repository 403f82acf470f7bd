"""The guard's life: remembering, reporting, noticing, saving and leaving."""

import copy
import gc
import io
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from protect_helpers import adamw, changed, distance, outputs, small_cnn, small_mlp, snapshot, task, train
from torch import nn
from torch.optim.optimizer import _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, TensorDataset

import cltoolkit as cl

pytestmark = pytest.mark.filterwarnings("error:.*changed outside")
SAMPLE = Path(__file__).parents[1] / "samples" / "guard-v1.pt"


def guarded(model=None, **options):
    model = small_mlp() if model is None else model
    return model, (optimizer := adamw(model)), cl.protect(model, optimizer, **{"epsilon": 1, **options})


def after_one_task(**options):
    model, optimizer, guard = guarded(**options)
    train(model, optimizer, task(12))
    guard.remember([inputs := torch.randn(3, 12)])
    return model, optimizer, guard, inputs


def stored(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())


def holds(model, optimizer, inputs):
    before, weights = outputs(model, inputs), snapshot(model)
    train(model, optimizer, (torch.randn(8, 12).to(inputs), (torch.arange(8) % 4).to(inputs.device)))
    return distance(outputs(model, inputs), before) < 1e-4 and "fc.weight" in changed(model, weights)


def test_the_first_task_trains_as_it_would_without_a_guard():
    plain, batch = small_mlp(), task(12)
    model, optimizer, guard = guarded(copy.deepcopy(plain))
    train(model, optimizer, batch)
    train(plain, adamw(plain), batch)
    assert not changed(model, plain.state_dict())
    assert {row.treatment for row in guard.report()} == {"free"}


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: x,
        lambda x, y: iter(x.split(2)),
        lambda x, y: [(x, y)],
        lambda x, y: DataLoader(TensorDataset(x, y), 2),
        lambda x, y: DataLoader(TensorDataset(x), 2),
        lambda x, y: [{"input": x, "label": y}],
        lambda x, y: [({"input": x}, y)],
        lambda x, y: {"image": x, "label": y},
    ],
)
def test_forms_of_batch(form):
    model, optimizer, guard = guarded()
    inputs, labels = task(12, count=5)
    with torch.inference_mode():
        guard.remember(form(inputs, labels))
    assert guard.report()["fc.weight"].rank == 5
    assert holds(model, optimizer, inputs)


def test_the_user_can_call_the_model():
    model, _, guard = guarded()
    guard.remember([(0, "a", torch.randn(3, 12))], forward=lambda batch: model(batch[2]))
    assert guard.report()["fc.weight"].rank == 3


def test_remember_leaves_modes_weights_and_gradients():
    model, optimizer, guard = guarded(small_cnn())
    train(model, optimizer, task(3, 7, 7))
    model.norm2.eval()
    modes, weights, gradient = [m.training for m in model.modules()], snapshot(model), model.fc.weight.grad.clone()
    guard.remember([task(3, 7, 7)])
    guard.report([task(3, 7, 7)])
    assert [m.training for m in model.modules()] == modes
    assert not changed(model, weights)
    assert torch.equal(model.fc.weight.grad, gradient)


def test_remember_keeps_no_batch():
    def live_numbers():
        return sum(value.numel() for value in gc.get_objects() if type(value) is torch.Tensor)

    def stream():
        for index in range(60):
            if index in (10, 59):
                counts.append(live_numbers())
            yield torch.randn(20, 12)

    counts = []
    gc.collect()
    guarded()[2].remember(stream())
    assert counts[1] <= counts[0]


def interrupted():
    yield torch.randn(4, 12)
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (interrupted, {}, KeyboardInterrupt, None),
        (lambda: [torch.randn(4, 12), torch.full((4, 12), torch.nan)], {}, ValueError, r"fc\.weight.*NaN"),
        (lambda: [torch.randn(4, 13)], {}, RuntimeError, "forward=lambda"),
        (list, {}, ValueError, "no batches"),
        (lambda: [torch.randn(0, 12)], {}, ValueError, "No layer saw"),
        (lambda: None, {}, ValueError, "iterable"),
        (lambda: TensorDataset(*task(12)), {}, ValueError, "DataLoader"),
        (lambda: [(*task(12), 0)], {}, ValueError, "3 parts"),
        (lambda: [task(12)], {"epsilon": 0}, ValueError, "epsilon"),
        (lambda: [task(12)], {"forward": lambda batch: None}, ValueError, "No layer saw"),
    ],
)
def test_a_failed_remember_changes_nothing(make, options, error, message):
    model, optimizer, guard, inputs = after_one_task()
    before, hooks = guard.report(), len(model.fc._forward_pre_hooks)
    with pytest.raises(error, match=message):
        guard.remember(make(), **options)
    assert guard.report() == before
    assert model.training and len(model.fc._forward_pre_hooks) == hooks
    assert holds(model, optimizer, inputs)


def test_an_interrupt_between_two_layers_changes_nothing(monkeypatch):
    _, _, guard, _ = after_one_task()
    before, update = guard.report(), cl.DualGPM.update

    def fail_at_the_head(memory, *arguments):
        update(memory, *arguments)
        if memory.dim == 16:
            raise KeyboardInterrupt

    monkeypatch.setattr(cl.DualGPM, "update", fail_at_the_head)
    with pytest.raises(KeyboardInterrupt):
        guard.remember([task(12)])
    assert guard.report() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": ["haed"]}, "matches nothing. Did you mean 'head'"),
        ({"exclude": ["he"]}, "matches nothing"),
        ({"exclude": [""]}, "matches nothing"),
        ({"exclude": nn.ReLU()}, "takes names"),
        ({"freeze": ["body"]}, "freeze has 'body'"),
        ({"epsilon": 1.5}, "epsilon"),
        ({"memory": "dual"}, "Did you mean 'dualgpm'"),
    ],
)
def test_bad_options_leave_no_hook(options, message):
    model = small_mlp()
    with pytest.raises(ValueError, match=message):
        guarded(model, **options)
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_models_and_optimisers_that_are_refused():
    wide = nn.Sequential(nn.Linear(cl.memories.MAX_DIM + 1, 1), nn.Linear(1, 1))
    with pytest.raises(ValueError, match=r"0\.weight takes inputs of 16,385 .* freeze="):
        guarded(wide)
    guarded(wide, freeze=["0"])
    with pytest.raises(ValueError, match="has a guard already"):
        guarded(wide, freeze=["0"])
    with pytest.raises(ValueError, match="lazy"):
        guarded(nn.LazyLinear(3))
    with pytest.raises(ValueError, match="none of the model's parameters"):
        cl.protect(small_mlp(), adamw(small_mlp()))


def test_an_optimiser_that_is_not_attached_cannot_step():
    model, _, guard, inputs = after_one_task()
    before, stranger = snapshot(model), adamw(model)
    with pytest.raises(RuntimeError, match=r"guard\.attach"):
        train(model, stranger, task(12))
    assert not changed(model, before)
    guard.attach(stranger)
    guard.attach(stranger)
    assert holds(model, stranger, inputs)


def test_optimisers_of_other_things_are_left_alone():
    model, _, _, _ = after_one_task(exclude=["head"])
    before = snapshot(model)
    train(model, adamw(model.head), task(12))
    assert changed(model, before) == {"head.weight", "head.bias"}


def test_a_harmless_optimiser_is_looked_at_again_when_things_change():
    model, _, guard = guarded(exclude=["head"])
    early, growing = adamw(model), adamw(model.head)
    train(model, early, task(12))
    guard.remember([task(12)])
    train(model, growing, task(12))
    growing.add_param_group({"params": model.fc.parameters()})
    for stranger in (early, growing):
        with pytest.raises(RuntimeError, match=r"guard\.attach"):
            train(model, stranger, task(12))


def test_the_guard_lives_as_long_as_its_model():
    model = after_one_task()[0]
    gc.collect()
    with pytest.raises(RuntimeError, match=r"guard\.attach"):
        train(model, adamw(model), task(12))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("notice", ["step", "report", "remember"])
def test_a_change_from_outside_is_warned_of(notice):
    model, optimizer, guard, inputs = after_one_task()
    model.head.reset_parameters()
    actions = {
        "step": lambda: train(model, optimizer, task(12)),
        "report": guard.report,
        "remember": lambda: guard.remember([inputs]),
    }
    with pytest.warns(UserWarning, match=r"head\.weight and 1 more changed outside"):
        actions[notice]()


def test_going_back_to_the_tasks_best_weights_is_allowed():
    model, optimizer, _, inputs = after_one_task()
    train(model, optimizer, task(12))
    best = snapshot(model)
    train(model, optimizer, task(12))
    model.load_state_dict(best)
    assert holds(model, optimizer, inputs)


def test_new_parameters_are_refused_until_they_are_excluded():
    model, optimizer, guard, _ = after_one_task()
    model.append(nn.Linear(4, 4))
    optimizer.add_param_group({"params": model[4].parameters()})
    before = snapshot(model)
    with pytest.raises(RuntimeError, match=r"guard\.exclude\('4'\)"):
        train(model, optimizer, task(12))
    assert not changed(model, before)
    guard.exclude("4")
    train(model, optimizer, task(12))
    assert changed(model, before) == {"fc.weight", "head.weight", "4.weight", "4.bias"}


def test_an_excluded_head_can_be_replaced():
    model, _, guard, inputs = after_one_task(exclude=["head"])
    old_head, before = model.head, outputs(model, inputs)
    model.head = nn.Linear(16, 7)
    guard.attach(optimizer := adamw(model))
    train(model, optimizer, task(12))
    model.head = old_head
    assert distance(outputs(model, inputs), before) < 1e-4


def test_replaced_and_converted_tensors_stay_guarded():
    model, _, guard, inputs = after_one_task()
    model.load_state_dict(snapshot(model), assign=True)
    guard.attach(optimizer := adamw(model.double()))
    assert holds(model, optimizer, inputs.double())


def test_a_compiled_model():
    model = small_mlp()
    compiled = torch.compile(model, backend="eager")
    guard = cl.protect(compiled, optimizer := adamw(compiled), epsilon=1, freeze=["head"])
    train(compiled, optimizer, task(12))
    guard.remember([inputs := torch.randn(3, 12)], forward=compiled)
    before = outputs(model, inputs)
    train(compiled, optimizer, task(12))
    assert distance(outputs(model, inputs), before) < 1e-4
    assert guard.report()["fc.weight"].rank == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: torch.load(stored(model), weights_only=False)])
def test_a_copy_of_a_guarded_model_is_a_plain_model(duplicate):
    model, optimizer, _, inputs = after_one_task()
    assert b"cltoolkit" not in stored(model).getvalue()
    twin, before = duplicate(model), snapshot(model)
    train(twin, adamw(twin), task(12))
    assert changed(twin, before) == set(before)
    assert holds(model, optimizer, inputs)
    guarded(twin)


def test_remove_leaves_no_hook():
    gc.collect()
    model, optimizer, guard, _ = after_one_task()
    train(model, optimizer, task(12))
    guard.remove()
    guard.remove()
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks
    assert not _global_optimizer_pre_hooks
    before = snapshot(model)
    train(model, adamw(model), task(12))
    assert changed(model, before) == set(before)
    with pytest.raises(RuntimeError, match="was removed"):
        guard.remember([task(12)])


@pytest.mark.parametrize("guard_first", [False, True])
@pytest.mark.parametrize("memory", ["dualgpm", "gpm", "sd"])
def test_a_resumed_run_repeats_an_unbroken_one(memory, guard_first):
    model, optimizer, guard, _ = after_one_task(memory=memory, epsilon=0.9)
    guard.remember([task(12)])
    saved = torch.load(stored([part.state_dict() for part in (model, optimizer, guard)]), weights_only=True)
    resumed = guarded(memory=memory)
    for part, state in list(zip(resumed, saved, strict=True))[:: -1 if guard_first else 1]:
        part.load_state_dict(state)
    batch = task(12)
    for each_model, each_optimizer, each_guard in ((model, optimizer, guard), resumed):
        train(each_model, each_optimizer, batch)
        each_guard.remember([batch])
    assert not changed(resumed[0], model.state_dict())
    assert resumed[2].report() == guard.report()


def test_loading_an_earlier_state_takes_a_remember_back():
    model, optimizer, guard = guarded()
    empty = guard.state_dict()
    guard.remember([task(12)])
    guard.load_state_dict(empty)
    before = snapshot(model)
    train(model, optimizer, task(12))
    assert changed(model, before) == set(before)


def test_the_stored_sample_opens():
    """It was saved after remembering the first three unit vectors with a `small_mlp`, its head excluded."""
    model, optimizer, guard = guarded(exclude=["head"])
    guard.load_state_dict(torch.load(SAMPLE, weights_only=True))
    before = model.fc.weight.detach().clone()
    train(model, optimizer, task(12))
    assert ((model.fc.weight - before).abs().amax(0) > 1e-6).tolist() == [False] * 3 + [True] * 9


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(version=99), "Update cltoolkit"),
        (lambda state: state.pop("format"), "not a cltoolkit guard"),
        (lambda state: state.update(epsilon="high"), "damaged"),
        (lambda state: state.update(tasks=0), "damaged"),
        (lambda state: state["tensors"].pop("head.bias"), r"nothing of head\.bias"),
        (lambda state: state["tensors"].update(other={}), "has no other"),
        (lambda state: state["tensors"]["head.weight"].update(shape=[5, 16]), "another model"),
        (lambda state: state["tensors"]["head.bias"].pop("frozen"), "does not freeze"),
        (lambda state: state["tensors"]["head.weight"].update(memories=[]), "does not fit"),
        (lambda state: state["tensors"]["head.weight"]["memories"][0].update(kind="GPM"), "comes from a GPM"),
        (lambda state: state["tensors"]["head.weight"]["memories"][0].update(cl.DualGPM(2).state_dict()), "not fit"),
    ],
)
def test_a_bad_state_changes_nothing(damage, message):
    _, _, guard, _ = after_one_task()
    state = guard.state_dict()
    guard.remember([task(12)])
    before = guard.report()
    damage(state)
    with pytest.raises(cl.FileFormatError, match=message):
        guard.load_state_dict(state)
    assert guard.report() == before


def test_grr_is_the_share_of_the_gradient_outside_the_remembered_inputs():
    model, _, guard, inputs = after_one_task()
    batches, basis, ratios = [task(12), task(12)], torch.linalg.qr(inputs.T).Q, []
    for images, labels in batches:
        (gradient,) = torch.autograd.grad(F.cross_entropy(model.eval()(images), labels), model.fc.weight)
        ratios.append(float((gradient - gradient @ basis @ basis.T).norm() / gradient.norm()))
    assert guard.report(batches)["fc.weight"].grr == pytest.approx(sum(ratios) / 2, rel=1e-4)
    assert guard.report({"image": x, "label": y} for x, y in batches) == guard.report(batches)
    assert guard.report([inputs], loss=lambda batch: model(batch).square().sum()).agrr < 1e-4
    with pytest.raises(ValueError, match="GRR needs a loss"):
        guard.report([inputs])


def test_the_leak_is_measured():
    layer = nn.Linear(12, 4, bias=False)
    softened = cl.Decoupling(approximate=False, zeta_residual=0.25)
    guard = cl.protect(layer, optimizer := torch.optim.SGD(layer.parameters(), 0.1), epsilon=1, memory=softened)
    guard.remember([batch := task(12)])
    assert guard.report()["weight"].leak is None
    train(layer, optimizer, batch, steps=1)  # all of this gradient lies in the protected space
    assert guard.report()["weight"].leak == pytest.approx(0.25, rel=1e-3)


def test_the_report_names_every_tensor_and_keeps_names_as_text():
    model = small_mlp()
    model.add_module("<b>$x$", nn.Linear(4, 4))
    _, _, guard = guarded(model, exclude=["head"])
    guard.remember([torch.randn(9, 12)])
    report = guard.report()
    assert [row.name for row in report] == list(model.state_dict())
    assert (report["fc.weight"].rank, report["fc.weight"].stored, report["fc.weight"].bytes) == (9, 3, 3 * 12 * 8)
    assert all(row.name in str(report) for row in report)
    assert "&lt;b&gt;$x$.weight" in report._repr_html_() and "<b>" not in report._repr_html_()


def test_a_large_report_groups_what_is_not_projected():
    _, _, guard = guarded(nn.Sequential(nn.Linear(12, 12), *(nn.BatchNorm1d(12) for _ in range(8))))
    guard.remember([task(12)])
    report = guard.report()
    assert "1.running_mean and 23 more" in str(report) and "8.bias" not in str(report)
    assert all(row.name in report.table(full=True) and row.name in report._repr_html_() for row in report)


@pytest.mark.parametrize("memory", ["dualgpm", "gpm", "sd"])
def test_nothing_is_made_on_the_default_device(memory):
    model, old, new = small_cnn(), task(3, 7, 7), task(3, 7, 7)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    with torch.device("meta"):
        guard = cl.protect(model, optimizer, memory=memory)
        guard.remember([old])
        guard.load_state_dict(guard.state_dict())
        train(model, optimizer, new)
        assert 0 < guard.report([new]).agrr < 1


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {leaf.device for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("memory", ["dualgpm", "sd"])
def test_a_step_stays_on_the_models_device(memory):
    state = after_one_task(memory=memory)[2].state_dict()
    model, optimizer, guard = guarded(small_mlp().to("meta"), memory=memory)
    guard.load_state_dict(state)
    batch = [part.to("meta") for part in task(12)]
    with OneDevice():
        train(model, optimizer, batch, steps=2)
