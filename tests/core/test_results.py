"""Results, their files, and the recorded runs."""

import json
import shlex
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from core_tools import measured, run, tiny_benchmark
from hypothesis import given, settings
from hypothesis import strategies as st

import cltoolkit as cl
from cltoolkit.cli import main
from cltoolkit.experiments import records, studies


@cache
def a_result():
    return run("api", rho=0.9, validation=0.25)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("results") / "result.json"


@given(st.integers(1, 5).flatmap(lambda T: st.tuples(*(st.tuples(*[st.floats(0, 100)] * t) for t in range(1, T + 1)))))
def test_acc_and_bwt_are_api_eq_12_and_survive_saving(path, rows):
    replace(a_result(), tasks=[{"accuracy": list(row)} for row in rows]).save(path)
    result, T = cl.load_result(path), len(rows)
    assert result.acc == pytest.approx(sum(rows[-1]) / T)
    assert result.bwt == pytest.approx(sum(rows[-1][i] - rows[i][i] for i in range(T - 1)) / max(T - 1, 1), abs=1e-9)
    assert np.array_equal(np.isnan(result.accuracy), np.triu(np.ones((T, T)), 1))


def test_a_saved_result_is_equal_and_says_that_it_was_saved(path):
    a_result().save(path)
    loaded = cl.load_result(path)
    assert loaded == a_result()
    assert (a_result().origin, loaded.origin) == ("live", "saved")


def test_a_result_holds_what_it_takes_to_repeat_and_to_plot_the_run():
    result = a_result()
    assert {"commit", "cltoolkit", "python", "numpy", "hardware", "threads", "date"} <= result.provenance.keys()
    facts = [result.provenance[name] for name in ("torch", "device", "fingerprint")]
    assert facts == [torch.__version__, "cpu", tiny_benchmark().fingerprint]
    assert result.layers == ["fc1", "fc2"]
    assert result.ranks.shape == result.stored.shape == result.grr.shape == (3, 2)
    assert result.agrr.shape == result.memory.shape == result.series("gradient_norm").shape == (3,)
    assert result.seconds > 0
    assert 0 <= result.validation_acc <= 100
    again = cl.run(result.method, tiny_benchmark(), result.scale, result.seed, "cpu", **result.settings)
    assert measured(again) == measured(result)


def test_a_method_without_a_memory_has_ranks_of_zero_and_no_grr():
    result = run("finetune")
    assert result.ranks.tolist() == [[0, 0]] * 3
    with pytest.raises(ValueError, match="Unknown measurement of this finetune run 'grr'"):
        result.series("grr")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "Update cltoolkit"),
        ({"version": "1"}, "damaged"),
        ({"format": "cltoolkit-memory"}, "not a cltoolkit result"),
        ({"seed": None}, "'seed' is missing"),
        ({"tasks": [{"accuracy": [1, 2]}]}, "task 1"),
        ({"tasks": [{"accuracy": [1], "validation": ["high"]}]}, "task 1"),
    ],
)
def test_a_damaged_foreign_or_newer_result_is_refused(path, changes, message):
    path.write_text(json.dumps(a_result().to_dict() | changes))
    with pytest.raises(cl.FileFormatError, match=rf"result\.json.*{message}"):
        cl.load_result(path)


@given(st.binary() | st.integers(0, 1000))
def test_noise_or_a_cut_file_is_refused(path, damage):
    path.write_bytes(damage if isinstance(damage, bytes) else json.dumps(a_result().to_dict()).encode()[:damage])
    with pytest.raises(cl.FileFormatError):
        cl.load_result(path)


def test_a_file_nested_too_deeply_is_refused(path):
    path.write_text("[" * 100_000)
    with pytest.raises(cl.FileFormatError):
        cl.load_result(path)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.floats() | st.text("ab1"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.data(), json_values)
def test_a_file_with_any_value_replaced_is_refused_or_usable(data, value):
    content = json.loads(json.dumps(a_result().to_dict()))
    place = data.draw(st.sampled_from([content, content["settings"], *content["tasks"]]))
    place[data.draw(st.sampled_from(sorted(place)))] = value
    try:
        result = cl.Result.from_dict(content)
    except cl.FileFormatError:
        return
    assert "ACC" in repr(result) or not result.tasks
    assert result.validation_accuracy.shape == result.accuracy.shape
    for name in result.measurements:
        try:
            assert len(result.series(name)) == len(result.tasks)
        except ValueError as error:  # a method may record what it likes, so this is no reason to refuse the file
            assert "not a table of numbers" in str(error)


SHORT = {"tasks": 2, "epochs": 1}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    jobs = cl.grid("gpm", "rotated-fashion", seeds=(2, 0), epsilon=0.81, **SHORT)
    jobs += cl.grid(["gpm", "gpm+sd"], "rotated-fashion", epsilon=0.82, measure=("spectrum",), **SHORT)
    for job in jobs:
        result = cl.run(job.method, job.benchmark, job.scale, job.seed, "cpu", **job.settings)
        result.save(folder / f"{job.name}.json")
    return folder


@pytest.fixture
def _shelved(shelf, monkeypatch):
    monkeypatch.setattr(records, "RECORDS", shelf)


@pytest.mark.usefixtures("_shelved")
class TestRecords:
    def test_recorded_gives_one_result_for_each_seed(self):
        found = cl.recorded("gpm", "rotated-fashion", epsilon=0.81, **SHORT)
        assert [(result.seed, result.origin) for result in found] == [(0, "recorded"), (2, "recorded")]
        assert {result.settings["epsilon"] for result in found} == {0.81}

    def test_a_run_that_measured_more_will_do_but_not_one_that_measured_less(self):
        assert [result.method for result in cl.recorded("gpm", "rotated-fashion", epsilon=0.82, **SHORT)] == ["gpm"]
        with pytest.raises(LookupError):
            cl.recorded("gpm", "rotated-fashion", epsilon=0.81, measure="spectrum", **SHORT)

    def test_a_missing_run_says_how_to_make_it_and_what_there_is(self):
        with pytest.raises(LookupError, match=r"cltoolkit run gpm rotated-fashion .*epsilon=0.81.*0\.82"):
            cl.recorded("gpm", "rotated-fashion", epsilon=0.81, epochs=1)

    def test_the_command_of_a_record_makes_it_again(self, tmp_path):
        (record,) = cl.recorded("gpm+sd", "rotated-fashion", epsilon=0.82, **SHORT)
        words = shlex.split(cl.command_for(record))[1:]
        assert main([*words, "--device", "cpu", "--out", str(tmp_path / "again.json")]) == 0
        assert measured(cl.load_result(tmp_path / "again.json")) == measured(record)

    def test_a_study_comes_in_its_own_order_and_whole_or_not_at_all(self, monkeypatch):
        def study_of(*seeds):
            return lambda benchmark: cl.grid("gpm", benchmark, seeds=seeds, epsilon=0.81, **SHORT)

        monkeypatch.setitem(studies.STUDIES, "whole", study_of(2, 0))
        monkeypatch.setitem(studies.STUDIES, "partial", study_of(0, 1))
        assert [result.seed for result in cl.study("whole", "rotated-fashion")] == [2, 0]
        with pytest.raises(LookupError, match="cltoolkit study partial --benchmark rotated-fashion"):
            cl.study("partial", "rotated-fashion")
