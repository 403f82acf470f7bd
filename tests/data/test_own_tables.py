"""A table is read as its owner means it: by its headings, with its labels, and whatever its columns' sizes."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import cltoolkit as cl
from cltoolkit.data import from_arrays, from_tasks, inputs, own, tables

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CENTRES = 3 * np.random.default_rng(0).normal(size=(4, 5))


def rows(seed, count=80, classes=4):
    labels = np.arange(count) % classes
    return CENTRES[labels] + np.random.default_rng(seed).normal(size=(count, 5)), labels


TRAIN, TEST = rows(0), rows(1, 40)
CLEAN = from_arrays(*TRAIN, *TEST, tasks=2)


def seen(benchmark):
    """What a network is given, in an order that no hash decides."""
    splits = [split.take() for task in benchmark.tasks for split in (task.train, task.test)]
    return [torch.cat([x, y[:, None]], dim=1)[x.sum(1).argsort()] for x, y in splits]


def model_of(benchmark, folder):
    cl.run("finetune", benchmark, "quick", device="cpu", epochs=20, checkpoint=folder / "run.ckpt", progress=False)
    return cl.load_model(folder / "run.ckpt", device="cpu")


HEADINGS = [[*"abcde"], range(5), ["a", 1, 2.5, "d", 4], pd.MultiIndex.from_product([["x"], range(5)])]
LABELS = [np.array, np.float32, np.uint8, lambda y: y.astype(str), lambda y: pd.Categorical(10 * y - 7)]


@given(
    st.sampled_from(HEADINGS),
    st.permutations(range(5)),
    st.sampled_from(LABELS),
    st.lists(st.sampled_from([0, 100, -1e4, 1e7, 1.7e9, 1e11]), min_size=5, max_size=5),
)
def test_any_headings_order_of_columns_type_of_label_and_offset_give_the_same_benchmark(names, order, label, offsets):
    train, test = (pd.DataFrame(x + offsets, columns=names) for x, _ in (TRAIN, TEST))
    benchmark = from_arrays(train, label(TRAIN[1]), test.iloc[:, order], label(TEST[1]), tasks=2)
    torch.testing.assert_close(seen(benchmark), seen(CLEAN), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "labels", [TRAIN[1] > 1, TRAIN[1] * 1.0, TRAIN[1] - 2, TRAIN[1].astype(str)], ids=lambda y: y.dtype.kind
)
def test_a_model_gives_back_the_labels_and_takes_the_offsets_and_headings(labels, tmp_path):
    table = pd.DataFrame(TRAIN[0] + 1.7e9, columns=["a", 1, 2, "d", 4])
    model = model_of(from_arrays(table, labels, tasks=1), tmp_path)
    predicted = model.predict(table.iloc[:, ::-1])
    assert predicted.dtype.kind == labels.dtype.kind and (predicted == labels).mean() > 0.9
    assert model.predict(table.iloc[3, ::-1]) == predicted[3]
    assert np.array(model.labels[0])[model(table.to_numpy(), 0).argmax(1)].tolist() == predicted.tolist()


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, "1"), ("1", "1.0"), ("07", 7), (True, "True"), ("cat", "Cat"), ("cat", "cat "), ("é", "e\u0301")],
)
def test_one_class_written_in_two_ways_is_refused_within_a_task_and_between_two(one, other):
    def side(*labels):
        return TRAIN[0], [labels[index % len(labels)] for index in range(80)]

    for tasks in ([(side(one, other, "x"), None)], [(side(one, "x"), None), (side(other, "x"), None)]):
        with pytest.raises(ValueError, match="two ways"):
            from_tasks(tasks)
    assert from_tasks([(side("a", "A", "1.1", "1.10"), None)]).class_counts == (4,)


def test_a_heading_that_is_there_twice_is_refused_only_if_it_has_to_be_matched():
    table = pd.DataFrame(TRAIN[0], columns=[*"abcda"])
    assert from_arrays(table, TRAIN[1], tasks=2).fingerprint == from_arrays(*TRAIN, tasks=2).fingerprint
    with pytest.raises(ValueError, match="'a' is there twice"):
        from_arrays(table, TRAIN[1], table.iloc[:, ::-1], TRAIN[1], tasks=2)


@pytest.mark.parametrize(
    ("dtype", "missing"), [("float64", np.nan), ("float32", np.inf), ("Float64", pd.NA), ("object", None)]
)
def test_a_missing_value_is_named_by_its_row_and_column(dtype, missing):
    table = pd.DataFrame(TRAIN[0], columns=[*"abcde"]).astype(dtype)
    table.loc[77, "d"] = missing
    with pytest.raises(ValueError, match=r"row 77 .*Column 'd'"):
        from_arrays(table, TRAIN[1], tasks=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0.0, 0.3, 1e4 + 0.1])
def test_a_column_that_is_constant_but_for_rounding_says_nothing(dtype, value):
    train, test = TRAIN[0].astype(dtype), TEST[0].astype(dtype)
    train[:, 0], test[:, 0] = value, 1.001 * value + 1e-4
    train[::2, 0] = np.nextafter(train[0, 0], dtype(np.inf)) if value else 0
    task = from_arrays(train, TRAIN[1], test, TEST[1], tasks=1).tasks[0]
    assert not task.train.take()[0][:, 0].any() and not task.test.take()[0][:, 0].any()


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(2, 20))
def test_equal_rows_are_held_out_as_often_as_any_others_in_any_order(seed, categories):
    kinds = np.random.default_rng(seed).integers(0, categories, 2000)
    table, labels = np.eye(20)[kinds], kinds % 2
    task = (benchmark := from_arrays(table, labels, tasks=1)).tasks[0]
    train, test = (split.images.sum(0)[:categories] for split in (task.train, task.test))
    assert ((test / (train + test) - 0.2).abs() < 0.15).all()
    assert from_arrays(table[::-1], labels[::-1], tasks=1).fingerprint == benchmark.fingerprint


def skewed(random, count):
    return np.c_[
        random.lognormal(0, 2, count),
        random.pareto(1, count),
        random.standard_cauchy(count),
        random.poisson(0.1, count),
        random.normal(170, 10, count),
    ]


@given(st.integers(0, 1000), st.sampled_from([10, 60, 500]))
def test_ordinary_skewed_columns_raise_no_alarm_and_are_left_as_they_are(seed, count):
    random = np.random.default_rng(seed)
    train, test = skewed(random, 4 * count), skewed(random, count)
    task = from_arrays(train, np.arange(4 * count) % 2, test, np.arange(count) % 2, tasks=1).tasks[0]
    np.testing.assert_allclose(np.sort(task.test.images, 0), np.sort(test, 0), rtol=1e-6)


@pytest.mark.parametrize(("place", "factor"), [(4, 1 / 2.54), (4, 255), (0, 1000), (1, 0.1), (2, 10), (3, 60)])
def test_a_test_column_in_other_units_is_named(place, factor):
    random = np.random.default_rng(0)
    train, test = (pd.DataFrame(skewed(random, count), columns=[*"abcde"]) for count in (800, 200))
    test.iloc[:, place] *= factor
    with pytest.warns(UserWarning, match=f"Column '{'abcde'[place]}' seems to be in other units"):
        from_arrays(train, np.arange(800) % 2, test, np.arange(200) % 2, tasks=1)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, pd.DataFrame.sparse.from_spmatrix])
def test_sparse_tasks_meet_the_limit_before_more_than_a_row_of_each_is_dense(monkeypatch, form):
    monkeypatch.setattr(own, "MAX_BYTES", 10**5)
    monkeypatch.setattr(own, "read_sides", None)
    monkeypatch.setattr(tables, "_VALUES_AT_ONCE", 100)
    counts = form(sparse.csr_matrix(np.ones((100, 100), int)))
    with pytest.raises(ValueError, match="The limits are"):
        from_tasks([((counts, np.arange(100) % 2), None)] * 3)


def test_later_inputs_are_read_a_batch_at_a_time():
    batches = list(inputs.read_later(sparse.csr_matrix(TRAIN[0].repeat(3, 0)), CLEAN.outline, values_at_once=400))
    assert [len(batch) for batch in batches] == [80] * 3
    np.testing.assert_allclose(torch.cat(batches), TRAIN[0].repeat(3, 0), rtol=1e-6)
