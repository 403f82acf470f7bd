"""Mistakes that users make, and what they are told."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from core_tools import job, run

import cltoolkit as cl
from cltoolkit.trainers import Trainer

FASHION = "rotated-fashion"


@pytest.fixture(autouse=True)
def _refused_before_any_training(monkeypatch, tmp_path):
    monkeypatch.setattr(Trainer, "learn_task", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a-folder").mkdir()
    (tmp_path / "a-file").write_text("mine")
    yield
    assert (tmp_path / "a-file").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("dualgmp", FASHION), {}, "Unknown method 'dualgmp'. Did you mean 'dualgpm'"),
        (("API", FASHION), {}, "Did you mean 'api'"),
        ((cl.DualGPM, FASHION), {}, "a subclass of cl.Method"),
        (("gpm", "rotated_fashion"), {}, "Unknown benchmark.*Did you mean 'rotated-fashion'"),
        (("gpm", np.zeros((2, 2))), {}, "Unknown benchmark"),
        (("gpm", "a-folder"), {}, r"cl.data.from_folder\('a-folder'\)"),
        (("gpm", FASHION, "papr"), {}, "Did you mean 'paper'"),
        (("gpm", FASHION, "paper"), {}, "no 'paper' scale. Use scale='quick'"),
        (("gpm", FASHION), {"epsilom": 0.9}, "Unknown setting 'epsilom'. Did you mean 'epsilon'"),
        (("gpm", FASHION), {"eps": 0.9}, "Did you mean 'epsilon'"),
        (("gpm", FASHION), {"learning_rate": 0.1}, "Did you mean 'lr'"),
        (("api", FASHION), {"k": 5}, "Did you mean 'K'"),
        (("gpm", FASHION), {"rho": 0.5}, "no setting 'rho'. It belongs to api"),
        (("gpm", FASHION), {"seeds": [0, 1]}, "an argument of cl.grid"),
        (("gpm", FASHION), {"seed": -1}, "seed must be a whole number"),
        (("gpm", FASHION), {"device": "gpu"}, "Did you mean 'cuda'"),
        (("gpm", FASHION), {"tasks": 21}, "from 1 to 20"),
        (("gpm", FASHION), {"network": "alexnet"}, "too small for 'alexnet'"),
        (("gpm", FASHION), {"checkpoint": 1}, "path of a file, True or False"),
        (("gpm", FASHION), {"checkpoint": "a-folder"}, "a-folder is a folder"),
        (("gpm", FASHION), {"checkpoint": "a-file/run.ckpt"}, "a file is in the way"),
        (("gpm", FASHION), {"checkpoint": "a-file"}, "not a checkpoint"),
    ],
)
def test_run_names_the_cause_and_the_fix(arguments, settings, message):
    with pytest.raises((ValueError, OSError), match=message):
        cl.run(*arguments, **settings)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        *(("dualgpm", {"epsilon": value}, r"epsilon.*\(0, 1\]") for value in (0, 1.01, 97, float("nan"), "0.9", [0.9])),
        ("api", {"K": -1}, r"K must be a number in \[0,"),
        ("api", {"rho": -0.1}, r"rho must be a number in \[0, 1\]"),
        ("api", {"rho": 1.5}, r"rho must be a number in \[0, 1\]"),
        ("api-equal", {"C": 1.5}, "C must be a whole number"),
        ("gpm", {"zeta": 2}, "zeta must be"),
        ("gpm+sd", {"angle": 90}, "angle, in degrees"),
        ("gpm+sd", {"epsilon_residual": 0}, "epsilon_residual"),
        ("gpm+sd", {"soften": "no"}, "True or False"),
        ("trgp", {"trust_threshold": 2}, "trust_threshold"),
        ("adam-nscl", {"cutoff": 0.5}, "cutoff"),
        ("adam-nscl", {"optimizer": "sgd"}, "needs optimizer='adam'"),
        ("gpm", {"measure": "interference"}, "needs an SD method"),
        ("gpm", {"layer_samples": [1]}, "needs 2 counts"),
        ("gpm", {"epochs": 0}, "epochs must be a whole number"),
        ("gpm", {"lr": 0}, "lr must be a number above 0"),
        ("gpm", {"widths": 64}, "widths must be a list"),
        ("gpm", {"dropout": [0.5]}, "Only 'alexnet' has dropout"),
        ("gpm", {"network": "convnet", "widths": [3]}, "takes 3 values"),
        ("gpm", {"network": "convnet", "batch_size": 1}, "batch_size must be at least 2"),
        ("gpm", {"optimizer": "adam", "momentum": 0.9}, "Adam would ignore it"),
        ("gpm", {"patience": 3, "validation": 0}, "validation is 0"),
    ],
)
def test_a_bad_setting_is_refused(method, settings, message):
    with pytest.raises(ValueError, match=message):
        run(method, **settings)


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ([], {}, "methods must be a list of at least one"),
        ("gpm", {"seeds": 3}, "seeds must be a list"),
        ("gpm", {"seed": 3}, "cl.grid takes seeds"),
        ("gpm", {"device": "cpu"}, "cl.sweep"),
        ("gpm", {"vary": ["epsilon"]}, "vary must be a dict"),
        ("gpm", {"vary": {"epsilon": 0.9}}, "epsilon must be a list"),
        ("gpm", {"vary": {"epsilon": [0.9, 9]}}, "but it is 9"),
        ("gpm", {"vary": {"seeds": [1, 2]}}, "seeds is not a setting"),
        ("gpm", {"vary": {"network": ["mlp", "resnet"]}}, "Did you mean 'resnet18'"),
        (["gpm", "finetune"], {"epsilon": 0.9}, "'finetune' has no setting 'epsilon'"),
        ("gpm", {"seeds": range(1000), "vary": {"lr": range(1, 1001)}}, "1,000,000 runs, and the limit is 100,000"),
    ],
)
def test_a_bad_grid_is_refused_at_once(methods, options, message):
    with pytest.raises(ValueError, match=message):
        cl.grid(methods, FASHION, **options)


@pytest.mark.parametrize("values", [np.array([0.5, 0.75], dtype=np.float32), torch.tensor([0.5, 0.75])])
def test_a_grid_takes_arrays_and_tensors(values):
    jobs = cl.grid({"gpm"}, FASHION, seeds=np.arange(1), vary={"epsilon": values})
    assert [each.name for each in jobs] == [
        each.name for each in cl.grid("gpm", FASHION, vary={"epsilon": [0.5, 0.75]})
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": "gpm", "out": FASHION}, r"cl.sweep\(cl.grid"),
        ({"out": "a-file"}, "a file is in the way"),
        ({"workers": 0}, "workers must be a whole number"),
        ({"device": "cdua"}, "Did you mean 'cuda'"),
        ({"executor": ThreadPoolExecutor}, r"such as ThreadPoolExecutor\(2\)"),
        ({"executor": ThreadPoolExecutor(1), "scheduler": "unused"}, "not both"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(options, message):
    with pytest.raises((ValueError, OSError), match=message):
        cl.sweep(**{"jobs": [job("gpm")], "out": "runs"} | options)
