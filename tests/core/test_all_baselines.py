"""What holds for every comparison method."""

import ast
import fnmatch
import itertools
from pathlib import Path

import numpy as np
import pytest
from core_tools import IMAGE_SIZES, TINY_NETWORKS, run, tiny_benchmark

import cltoolkit as cl
from cltoolkit.experiments.presets import BASELINES, PRESETS, PROTOCOLS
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


def test_every_row_of_the_presets_is_valid_and_sets_only_what_its_methods_have():
    places = [(benchmark, scale) for benchmark in cl.data.BENCHMARKS for scale in PROTOCOLS[benchmark]]
    for methods, benchmarks, scales, values in PRESETS:
        named = [fnmatch.filter(cl.METHODS, pattern) for pattern in methods.split()]
        offered = [(b, s) for b, s in places if (benchmarks == "*" or b in benchmarks.split()) and s in scales.split()]
        assert all(named) and offered, (methods, benchmarks, scales)
        for method in itertools.chain(*named):
            assert values.keys() <= cl.Job(method, *offered[0]).all_settings.keys()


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
    assert users == {"presets.py"}
