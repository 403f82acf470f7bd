"""Files from earlier releases must go on opening. make_samples.py wrote them, with that release's code."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from core_tools import assert_close, job, tiny_benchmark
from make_samples import AXES, MEMORIES, RUNS, SAMPLES

import cltoolkit as cl
from cltoolkit import memories, results, storage
from cltoolkit.trainers import evaluate


def versions(newest):
    return pytest.mark.parametrize("version", range(1, newest + 1))


@versions(results.FORMAT_VERSION)
def test_a_sample_result_opens(version):
    path = SAMPLES / f"result-v{version}.json"
    result, tasks = cl.load_result(path), json.loads(path.read_text())["tasks"]
    assert (result.method, result.layers, result.settings["widths"]) == ("api", ["conv1", "conv2", "fc1"], (3, 4, 10))
    assert result.acc == pytest.approx(sum(tasks[-1]["accuracy"]) / 3)
    assert result.ranks.tolist() == [task["ranks"] for task in tasks]
    assert result.capacity[0] == 100 < result.capacity[-1]
    assert result.agrr.shape == result.memory.shape == (3,)


@versions(storage.CHECKPOINT_VERSION)
@pytest.mark.parametrize("method", RUNS)
def test_a_sample_checkpoint_resumes(version, method, tmp_path):
    path = tmp_path / "run.ckpt"
    shutil.copy(SAMPLES / f"checkpoint-v{version}-{method}.ckpt", path)
    saved = cl.Result.from_dict(torch.load(path, weights_only=True)["result"]).to_dict()
    arguments = (method, tiny_benchmark(), "quick", 0, "cpu")  # all its settings are given, so no preset matters

    trainer = cl.prepare(*arguments, **saved["settings"])
    trainer.resume(path.read_bytes())
    scores = [evaluate(trainer.network, tiny_benchmark().tasks[n].test, n, trainer.settings)[0] for n in range(2)]
    assert scores == pytest.approx(saved["tasks"][1]["accuracy"], abs=1e-3)
    assert [memory.rank for memory in trainer.method.memories.values()] == saved["tasks"][1]["ranks"]

    result = cl.run(*arguments, checkpoint=path, **saved["settings"])
    assert result.tasks[:2] == saved["tasks"]
    assert result.accuracy.shape == (3, 3)


@pytest.mark.parametrize(
    ("version", "name"),
    [(1, name) for name in MEMORIES if name != "sd-null-space"]
    + [(version, name) for version in range(2, memories.base.FORMAT_VERSION + 1) for name in MEMORIES],
)
def test_a_sample_memory_opens_and_goes_on(version, name):
    memory = MEMORIES[name](5)
    memory.load_state_dict(torch.load(SAMPLES / f"memory-v{version}-{name}.pt", weights_only=True))
    assert_close(memory.project(AXES), AXES * torch.tensor([0, 0, 0, 1, 1]))
    memory.update(AXES[4:], 1.0)
    assert_close(memory.project(AXES), AXES * torch.tensor([0, 0, 0, 1, 0]))


def test_a_network_that_was_pickled_whole_by_release_0_1_gives_the_logits_it_gave_then():
    network, images, logits = torch.load(SAMPLES / "network-0.1.pt", weights_only=False)
    torch.testing.assert_close(network(images, 1), logits)
    assert network.parts == [part for pair in zip(network.layers.values(), network.norms, strict=True) for part in pair]
    assert not network.unprotectable


@pytest.mark.parametrize("name", ["0.1-trgp+sd", "0.1-resnet18", "0.2-trgp+sd", "0.2-den"])
def test_so_do_networks_that_hold_a_memory_or_have_grown(name):
    network, images, logits = torch.load(SAMPLES / f"network-{name}.pt", weights_only=False)
    torch.testing.assert_close([network(images, task) for task in range(3)], logits)


@pytest.mark.parametrize("control", ["none", "printed-order", "by-energy"])
def test_sd_memories_of_release_0_2_project_and_go_on_as_they_did(control):
    state, inputs, projections = torch.load(SAMPLES / "memory-0.2-sd.pt", weights_only=True)[control]
    memory = cl.SpaceDecoupling(12, cl.Decoupling(control=control, zeta_residual=0.1, history="sum"))
    memory.load_state_dict(state)
    assert_close(memory.project(torch.eye(12, dtype=torch.float64)), projections[0])
    memory.update(inputs, 0.9)
    assert_close(memory.project(torch.eye(12, dtype=torch.float64)), projections[1])


@pytest.mark.parametrize("method", ["gpm+sd", "adam-nscl+sd", "er"])
def test_a_sweep_that_release_0_2_began_ends_as_it_did_there_and_is_then_done(method, tmp_path):
    begun = shutil.copytree(SAMPLES / "sweep-0.2", tmp_path / "runs")
    then = cl.load_result(SAMPLES / f"result-0.2-{method}.json")
    with ThreadPoolExecutor(1) as here:
        for skipped in (0, 1):
            with pytest.warns(UserWarning, match="earlier preset"):
                report = cl.sweep([job(method, "convnet")], begun, device="cpu", executor=here)
            assert report.skipped == skipped
    (now,) = report.results
    assert now.settings == then.settings and now.ranks.tolist() == then.ranks.tolist()
    assert now.series("loss") == pytest.approx(then.series("loss"), rel=1e-3)
