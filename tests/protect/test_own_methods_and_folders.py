"""A method written in a notebook cell, and a folder of the user's images, each through the whole library."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import torch
from PIL import Image

import cltoolkit as cl
from cltoolkit import plots
from cltoolkit.cli import main

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "11_your_own_network.ipynb"
SHORT = {"tasks": 3, "epochs": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def SGP():
    """The very class that notebook 11 prints."""
    cells = ("".join(cell["source"]) for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"])
    namespace = {"cl": cl, "dataclass": dataclass, "__name__": "__main__"}
    exec(next(source for source in cells if "class SGP(" in source), namespace)
    return namespace["SGP"]


def test_sgp_with_a_huge_alpha_is_gpm(SGP):
    own, gpm = cl.run(SGP, "rotated-fashion", alpha=1e9, **SHORT), cl.run("gpm", "rotated-fashion", ramp=0, **SHORT)
    soft = cl.run(SGP, "rotated-fashion", alpha=0, **SHORT)
    assert (own.method, own.settings["alpha"]) == ("SGP", 1e9)
    assert np.nanmax(abs(own.accuracy - gpm.accuracy)) < 0.5 < np.nanmax(abs(soft.accuracy - gpm.accuracy))


def test_sgps_importances_by_hand(SGP):
    trainer = cl.prepare(SGP, "rotated-fashion", device="cpu", epsilon=1, alpha=2)
    method, (name, layer) = trainer.method, next(iter(trainer.network.layers.items()))
    for strengths, wanted in (([4.0, 1, 0], [1, 0.5]), ([0.0, 1, 10], [1, 0.5 + 0.25, 1])):
        inputs = torch.eye(3, layer.in_features) * torch.tensor(strengths)[:, None]
        trainer.network.layer_inputs = lambda images, task, inputs=inputs: {name: inputs}
        method.after_task(trainer.task(0))
        assert method.walls[name][1].tolist() == pytest.approx(wanted)
    layer.weight.grad = torch.ones_like(layer.weight)
    method.step(torch.optim.SGD([layer.weight], 0.1))
    assert layer.weight.grad[0, :4].tolist() == pytest.approx([0, 0.25, 0, 1], abs=1e-6)


@pytest.mark.parametrize("network", ["mlp", "convnet"])
def test_an_own_method_resumes_from_a_checkpoint(SGP, network, tmp_path):
    benchmark = cl.data.from_arrays(torch.randn(120, 1, 8, 8), torch.arange(120) % 6, tasks=3)
    settings = {**SHORT, "network": network}

    def stop_after_two(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cl.run(SGP, benchmark, checkpoint=tmp_path / "own.ckpt", progress=stop_after_two, **settings)
    learned = []
    resumed = cl.run(
        SGP, benchmark, checkpoint=tmp_path / "own.ckpt", progress=lambda n, _: learned.append(n), **settings
    )
    unbroken = cl.run(SGP, benchmark, **settings)
    assert learned == [3]
    np.testing.assert_array_equal(resumed.accuracy, unbroken.accuracy)
    np.testing.assert_array_equal(resumed.series("loss"), unbroken.series("loss"))


CLASSES = {"$a^$": 7, "<b>bold": 12, "=1+1": 3, "cats & dogs": 20, "über $5": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Grey, non-square images of mixed sizes, in classes of unequal counts and of awkward names."""
    root, random = tmp_path_factory.mktemp("own") / "$my_{set$ <i>", np.random.default_rng(0)
    try:
        for index, (name, count) in enumerate(CLASSES.items()):
            (root / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 50, (6 + number % 3, 11), dtype=np.uint8) + np.uint8(50 * index)
                Image.fromarray(pixels).save(root / name / f"{number}.png")
    except OSError:
        pytest.skip("this file system allows no < in a name")
    return root


@pytest.mark.parametrize("size", [(5, 9), 1])
@pytest.mark.parametrize("method", cl.METHODS)
def test_every_method_runs_on_a_folder(folder, method, size):
    result = cl.run(method, cl.data.from_folder(folder, tasks=2, size=size), epochs=1, device="cpu", checkpoint=False)
    assert np.isfinite(result.accuracy[np.tril_indices(2)]).all()
    assert np.isfinite(result.series("loss")).tolist() == [True, method != "joint"]  # it trains only once


@pytest.mark.parametrize("method", ["dualgpm", "api+sd", "er"])
def test_a_method_runs_on_a_folder_from_the_command_line(folder, method, tmp_path, capsys):
    assert main(["run", method, str(folder), "--tasks", "2", "--epochs", "1", "--out", str(tmp_path / "r.json")]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in CLASSES)
    assert cl.load_result(tmp_path / "r.json").accuracy.shape == (2, 2)


def test_names_stay_text_in_plots(folder, tmp_path):
    def texts(figure):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(tmp_path / "figure.svg")
        return [
            node.text for node in ElementTree.parse(tmp_path / "figure.svg").iter() if re.search("}text$", node.tag)
        ]

    benchmark = cl.data.from_folder(folder, tasks=2, size=8)
    images = benchmark.tasks[0].train.take(slice(5))[0]
    names = [name for task in benchmark.tasks for name in task.class_names]
    assert set(CLASSES) <= set(texts(plots.image_grid(dict.fromkeys(names, images))))
    assert set(CLASSES) <= set(texts(plots.image_grid({"images": images}, titles=names)))
    result = cl.run("dualgpm", benchmark, epochs=1, device="cpu")
    for figure in (plots.accuracy_matrix(result), plots.curves(result)):
        assert any(folder.name in text for text in texts(figure))
