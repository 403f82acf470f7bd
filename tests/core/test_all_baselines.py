"""What holds for every comparison method."""

import ast
from pathlib import Path

import numpy as np
import pytest
from core_tools import IMAGE_SIZES, TINY_NETWORKS, run, tiny_benchmark

import cltoolkit as cl
from cltoolkit.experiments.presets import PROTOCOLS
from cltoolkit.experiments.registry import BASELINES
from cltoolkit.settings import settings_of


@pytest.mark.parametrize("method", BASELINES)
def test_it_runs_on_every_network_and_counts_what_it_keeps(method):
    for network in TINY_NETWORKS:
        result = run(method, network, tiny_benchmark(IMAGE_SIZES.get(network, 6), tasks=2, train=9))
        assert np.isfinite(result.series("loss")[0]) and result.memory.all()
        assert result.stored_images.any() == (method in ("joint", "er", "gem", "a-gem", "fs-dgpm"))


@pytest.mark.parametrize("method", BASELINES)
def test_it_runs_under_the_papers_protocol(method):
    benchmark = tiny_benchmark(tasks=2)
    wanted = cl.Job(method, "split-cifar100", "paper").all_settings | {"epochs": 2, "validation": 0.25}
    small = wanted | {"network": "convnet", "widths": (3, 4, 10)}
    assert len(cl.run(method, benchmark, "paper", device="cpu", checkpoint=False, **small).tasks) == 2


@pytest.mark.parametrize("method", BASELINES)
def test_every_preset_is_valid_and_sets_only_what_the_method_has(method):
    for benchmark in cl.data.BENCHMARKS:
        for scale in PROTOCOLS[benchmark]:
            own = cl.experiments.baseline_presets.baseline_preset(method, benchmark, scale)
            assert own.items() <= cl.Job(method, benchmark, scale).all_settings.items()


@pytest.mark.parametrize("method", BASELINES)
def test_a_bad_value_of_any_setting_is_refused_by_name(method):
    for name in settings_of(BASELINES[method]):
        with pytest.raises(ValueError, match="measure" if name == "measure" else name):
            cl.Job(method, "rotated-fashion", settings={name: -1})


def test_only_the_table_of_names_imports_a_baseline():
    package = Path(cl.__file__).parent
    users = set()
    for path in set(package.rglob("*.py")) - set(package.glob("methods/baselines/*.py")):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        if any("methods" in line and "baselines" in line for line in imports):
            users.add(path.name)
    assert users == {"registry.py"}
