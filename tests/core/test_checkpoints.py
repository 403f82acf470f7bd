"""Runs that are stopped, and go on."""

import io
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from core_tools import identical, measured, prepare, run, tiny_benchmark, trained
from hypothesis import given
from hypothesis import strategies as st

import cltoolkit as cl
from cltoolkit import storage
from cltoolkit.settings import settings_of
from cltoolkit.trainers import Trainer


@pytest.mark.parametrize("method", cl.METHODS)
def test_a_run_resumed_after_every_task_ends_exactly_as_an_unbroken_one(method):
    wanted = {"rho": 0.9, "trust_threshold": 0.0, "measure": ("interference",) * method.endswith("+sd")}
    settings = {name: value for name, value in wanted.items() if name in settings_of(cl.METHODS[method])}
    unbroken, broken = trained(method, "alexnet", **settings), prepare(method, "alexnet", **settings)
    while not broken.finished:
        saved, broken = broken.checkpoint(), prepare(method, "alexnet", **settings)
        broken.resume(saved)
        torch.rand(1)  # a new process would not find torch's random state as it was
        broken.learn_task()
    assert measured(broken.result) == measured(unbroken.result)
    assert identical(broken.network.state_dict(), unbroken.network.state_dict())
    assert identical(broken.method.state_dict(), unbroken.method.state_dict())


@pytest.mark.parametrize(
    ("method", "network", "settings"),
    [
        ("api-equal", "resnet18", {"norm": "batch", "restore_best": True, "validation": 0.25}),
        ("adam-nscl", "preact-resnet18", {"norm": "running", "augment": True}),
    ],
)
def test_so_does_a_run_under_the_papers_protocols(method, network, settings):
    unbroken, resumed = trained(method, network, learn=2, **settings), prepare(method, network, **settings)
    resumed.resume(unbroken.checkpoint())
    assert measured(resumed.learn_task()) == measured(unbroken.learn_task())
    assert identical(resumed.network.state_dict(), unbroken.network.state_dict())


STALLS_IN_THE_THIRD_TASK = """
import sys, torch, core_tools
from cltoolkit.methods import Projection

def loss(self, images, labels, task, usual=Projection.loss):
    if task.index == 2:
        print("training", flush=True)
        sys.stdin.read()
    return usual(self, images, labels, task)

Projection.loss = loss
torch.set_num_threads(int(sys.argv[2]))
core_tools.run("api", "alexnet", rho=0.9, checkpoint=sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_process_goes_on_from_its_last_finished_task(tmp_path):
    path = tmp_path / "run.ckpt"
    command = [sys.executable, "-c", STALLS_IN_THE_THIRD_TASK, str(path), str(torch.get_num_threads())]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        said = child.stdout.readline()
        child.kill()
    assert (said, child.returncode) == (b"training\n", -signal.SIGKILL)

    reports, unbroken = [], trained("api", "alexnet", rho=0.9)
    result = run("api", "alexnet", rho=0.9, checkpoint=path, progress=lambda *counts: reports.append(counts))
    assert reports == [(3, 3)]
    assert measured(result) == measured(unbroken.result)
    assert identical(torch.load(path, weights_only=True)["network"], unbroken.network.state_dict())


def interrupt_task(monkeypatch, index):
    """Ctrl-C, once, in this task's training."""
    loss, waiting = cl.Method.loss, [True]

    def interrupted(self, images, labels, task):
        if task.index == index and waiting and waiting.pop():
            raise KeyboardInterrupt
        return loss(self, images, labels, task)

    monkeypatch.setattr(cl.Method, "loss", interrupted)


def test_an_interrupt_leaves_the_finished_tasks_usable(monkeypatch, tmp_path):
    expected = measured(run("dualgpm"))
    interrupt_task(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt, match=r"2 of 3 tasks were finished; cl.last_result"):
        run("dualgpm")
    cl.last_result().save(tmp_path / "partial.json")
    partial = cl.load_result(tmp_path / "partial.json")
    assert measured(partial) == expected[:2]
    assert "2 of 3 tasks" in repr(partial)


def test_repeating_an_interrupted_laptop_run_resumes_it_and_then_tidies_up(monkeypatch, tmp_path):
    def laptop_run(**options):
        return cl.run("dualgpm", tiny_benchmark(), "laptop", device="cpu", epochs=1, **options)

    monkeypatch.setenv("CLTOOLKIT_CACHE", str(tmp_path))
    expected, reports = measured(laptop_run(checkpoint=False)), []
    interrupt_task(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt, match="Repeat the call"):
        laptop_run()
    assert len(list(tmp_path.rglob("*.ckpt"))) == 1
    assert measured(laptop_run(progress=lambda done, total: reports.append(done))) == expected
    assert reports == [2, 3]
    assert not list(tmp_path.rglob("*.ckpt"))


@cache
def good_checkpoint():
    return trained("api", rho=0.9, learn=2).checkpoint()


def saved(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def edited(**changes):
    return saved(torch.load(io.BytesIO(good_checkpoint()), weights_only=True) | changes)


BAD_FILES = {
    "empty": (lambda: b"", "damaged"),
    "truncated": (lambda: good_checkpoint()[:-100], "damaged"),
    "a result": (lambda: json.dumps(run("api", rho=0.9).to_dict()).encode(), "not a checkpoint"),
    "a model": (lambda: saved(torch.nn.Linear(2, 2).state_dict()), "not a cltoolkit checkpoint"),
    "needs code to load": (lambda: edited(method=Path("any object")), "not a checkpoint"),
    "newer": (lambda: edited(version=storage.CHECKPOINT_VERSION + 1), "Update cltoolkit"),
    "no result": (lambda: edited(result=None), "not a cltoolkit result"),
    "no weights": (lambda: edited(network={}), "damaged"),
    "no method": (lambda: edited(method=None), "damaged"),
    "other setting": (lambda: prepare("api", rho=0.8).checkpoint(), "rho is 0.8, not 0.9"),
    "other seed": (lambda: prepare("api", rho=0.9, seed=1).checkpoint(), "seed is 1, not 0"),
    "other method": (lambda: prepare("api-gpm", rho=0.9).checkpoint(), "method is 'api-gpm', not 'api'"),
    "other data": (lambda: prepare("api", "mlp", tiny_benchmark(seed=1), rho=0.9).checkpoint(), "data fingerprint"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_damaged_foreign_or_newer_checkpoint_is_refused_and_left_untouched(case, tmp_path):
    (make, message), path = BAD_FILES[case], tmp_path / "mine.ckpt"
    path.write_bytes(content := make())
    with pytest.raises(cl.FileFormatError, match=rf"mine\.ckpt.*{message}"):
        run("api", rho=0.9, checkpoint=path)
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


@given(st.randoms(use_true_random=True), st.booleans())
def test_a_changed_byte_or_a_cut_is_noticed_unless_it_is_harmless(random, cut):
    content = bytearray(good_checkpoint())
    place = random.randrange(len(content))
    content[place:] = b"" if cut else bytes([content[place] ^ random.randrange(1, 256)]) + content[place + 1 :]
    try:
        state = storage.decode_checkpoint(bytes(content), "It")
    except cl.FileFormatError:
        return
    assert identical(state, storage.decode_checkpoint(good_checkpoint(), "It"))


plain_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.integers(0, 3).map(torch.eye),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(0, 9), inner),
    max_leaves=8,
)


@given(plain_values)
def test_whatever_a_method_keeps_comes_back(value):
    state = storage.decode_checkpoint(storage.encode_checkpoint({"method": storage.pack(value, "it")}), "It")
    assert identical(storage.unpack(state["method"], None, torch.device("cpu")), value)


def test_what_cannot_be_stored_is_named_before_any_training(monkeypatch, tmp_path):
    class Keeper(cl.Method):
        def setup(self):
            self.seen = {1, 2}

    monkeypatch.setattr(Trainer, "learn_task", None)
    with pytest.raises(TypeError, match=r"Keeper\.seen holds a set"):
        run(Keeper, checkpoint=tmp_path / "run.ckpt")


def test_a_failed_write_keeps_the_old_file(monkeypatch, tmp_path):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    result, path = run("finetune", tasks=1), tmp_path / "result.json"
    result.save(path)
    monkeypatch.setattr(storage.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        replace(result, seed=1).save(path)
    assert cl.load_result(path) == result
    assert list(tmp_path.iterdir()) == [path]


def test_a_started_run_cannot_resume_and_a_finished_one_cannot_go_on():
    trainer = trained("api", rho=0.9)
    with pytest.raises(ValueError, match="has not started"):
        trainer.resume(good_checkpoint())
    with pytest.raises(ValueError, match="All 3 tasks"):
        trainer.learn_task()


class HoldsTheNetworksWeights(cl.Method):
    def setup(self):
        self.weights, self.anchors, self.counts = self.network.shared_weights(), [], defaultdict(int)

    def loss(self, images, labels, task):
        self.counts[task.index] += 1
        drift = sum((new - old).square().sum() for new, old in zip(self.weights, self.anchors, strict=False))
        return super().loss(images, labels, task) + drift

    def after_task(self, task):
        self.anchors = [weight.detach().clone() for weight in self.weights]


def test_a_methods_references_to_the_network_and_its_kind_of_dict_survive_a_resume():
    unbroken, resumed = trained(HoldsTheNetworksWeights, "mlp", learn=1), prepare(HoldsTheNetworksWeights, "mlp")
    resumed.resume(unbroken.checkpoint())
    assert measured(resumed.learn_task()) == measured(unbroken.learn_task())
    assert identical(resumed.network.state_dict(), unbroken.network.state_dict())


@pytest.mark.parametrize("fact", ["commit", "device", "hardware", "processor", "threads", "matmul_precision"])
def test_a_run_that_moves_to_another_machine_says_where_its_first_tasks_were_learned(fact):
    first, second, third = trained("gpm", "mlp", learn=2), prepare("gpm", "mlp"), prepare("gpm", "mlp")
    first.result.provenance[fact] = "an abacus"
    second.resume(first.checkpoint())
    third.resume(second.checkpoint())
    ((earlier,), here) = (third.result.provenance[name] for name in ("earlier", fact))
    assert (earlier[fact], earlier["up_to_task"]) == ("an abacus", 2) and here != "an abacus"


def test_a_checkpoint_that_says_less_of_its_machine_has_not_moved_for_that():
    first, second = trained("gpm", "mlp", learn=2), prepare("gpm", "mlp")
    del first.result.provenance["processor"]
    second.resume(first.checkpoint())
    assert "earlier" not in second.result.provenance
