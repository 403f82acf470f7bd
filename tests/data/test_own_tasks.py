"""A data set for each task, and feature vectors."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse
from torch.utils.data import DataLoader, TensorDataset

import cltoolkit as cl
from cltoolkit.data import from_arrays, from_tasks


def side(labels, count=12, shape=(5,), seed=0):
    return np.random.default_rng(seed).normal(size=(count, *shape)).astype(np.float32), np.resize(labels, count)


def task(labels, seed=0, **options):
    return side(labels, seed=seed, **options), side(labels, seed=seed + 100, **options)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(-3, 6), min_size=2, max_size=4), min_size=1, max_size=3), st.integers(8, 20))
def test_each_row_stays_in_its_task_with_its_label(label_sets, count):
    tasks = [task(sorted(labels), seed, count=count + seed) for seed, labels in enumerate(label_sets)]
    benchmark = from_tasks(tasks, normalise=False)
    for given_task, made in zip(tasks, benchmark.tasks, strict=True):
        for (rows, labels), split in zip(given_task, (made.train, made.test), strict=True):
            found = zip(split.take()[0].tolist(), np.array(made.labels)[split.labels].tolist(), strict=True)
            assert sorted(found) == sorted(zip(rows.tolist(), labels.tolist(), strict=True))


def as_table(rows, labels, order=slice(None)):
    return pd.DataFrame(rows, columns=[*"abcde"]).iloc[:, order], pd.Series(labels, index=range(50, 50 + len(labels)))


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: TensorDataset(torch.tensor(x), torch.tensor(y)),
        lambda x, y: list(zip(x, y, strict=True)),
        lambda x, y: [x.tolist(), y.tolist()],
        lambda x, y: (x.astype(float), y[:, None].astype(float)),
        lambda x, y: (sparse.csr_matrix(x), y),
        as_table,
    ],
)
def test_every_form_gives_the_same_benchmark(form):
    tasks = [task([0, 1]), task([2, 3], 1)]
    assert from_tasks([[form(*each) for each in pair] for pair in tasks]).fingerprint == from_tasks(tasks).fingerprint


def test_renumbering_or_not_normalising_makes_another_benchmark():
    first = task([0, 1])
    made = [
        from_tasks([first, task(labels, 1)], normalise=flag) for labels in ([0, 1], [2, 3]) for flag in (True, False)
    ]
    assert len({benchmark.fingerprint for benchmark in made}) == 4


def test_columns_are_matched_by_heading():
    train, test = task([0, 1])
    turned = [(as_table(*train), as_table(*test, slice(None, None, -1)))]
    assert from_tasks(turned).fingerprint == from_tasks([(train, test)]).fingerprint


@pytest.mark.parametrize("shape", [(5,), (6, 6), (6, 6, 3)])
def test_it_agrees_with_cutting_one_set_by_class(shape):
    tasks = [task([0, 1], shape=shape), task([2, 3], 1, shape=shape)]
    arrays = [np.concatenate([pair[which][part] for pair in tasks]) for which in (0, 1) for part in (0, 1)]
    cut, given_tasks = from_arrays(*arrays, tasks=2), from_tasks(tasks)
    torch.testing.assert_close(cut.tasks[1].test.take(), given_tasks.tasks[1].test.take())


def test_features_are_standardised_one_by_one_and_get_the_mlp():
    rows, labels = side([0, 1], 40)
    benchmark = from_arrays(rows * [1, 10, 100, 0, 1e-3] + 1, labels, tasks=1)
    features = benchmark.tasks[0].train.take()[0].numpy()
    np.testing.assert_allclose([features.mean(0), features.std(0)], [[0] * 5, [1, 1, 1, 0, 1]], atol=1e-3)
    for scale in ("quick", "laptop", "paper"):
        assert cl.Job("adam-nscl", benchmark, scale).prepare("cpu").settings.network == "mlp"
    for setting, message in (({"augment": True}, "augment=False"), ({"network": "resnet18"}, "use 'mlp'")):
        with pytest.raises(ValueError, match=message):
            cl.prepare("api", benchmark, **setting)


def test_tasks_may_be_named_lack_a_test_set_or_mix_grey_and_colour():
    def pictures(mode, seed):
        arrays = np.random.default_rng(seed).integers(0, 256, (10, 6, 6, 3), dtype=np.uint8)
        return [(Image.fromarray(each).convert(mode), index % 2) for index, each in enumerate(arrays)]

    benchmark = from_tasks({"night": (pictures("L", 0), None), "day": (pictures("RGB", 1), pictures("RGB", 2)[:1])})
    assert [(each.name, len(each.train), len(each.test)) for each in benchmark.tasks] == [
        ("night", 8, 2),
        ("day", 10, 1),
    ]
    assert benchmark.input_shape == (3, 6, 6)


def test_tasks_that_each_number_their_classes_from_0_are_told_apart_by_name():
    def named(arrays, classes):
        dataset = TensorDataset(*map(torch.tensor, arrays))
        dataset.classes = classes
        return dataset

    names = (["cat", "dog"], ["car", "van"])
    benchmark = from_tasks([[named(each, own) for each in task([0, 1], n)] for n, own in enumerate(names)])
    assert [each.own_labels for each in benchmark.tasks] == [("cat", "dog"), ("car", "van")]
    mixed = from_tasks([[named(each, names[0]) for each in task([0, 1])], task([0, 1], 1)])
    assert [each.own_labels for each in mixed.tasks] == [(0, 1), (0, 1)]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (task([0, 1], shape=(6,)), r"shape \(6,\), but the first have \(5,\)"),
        (task([0, 1], shape=(5, 5)), "the first have"),
        (side([0, 1]), "lone ndarray"),
        ((*side([0, 1]), *side([0, 1])), "is a pair"),
        ((side([0, 1]), side([0, 2], seed=1)), "only the test set has 2"),
        (task([0]), "Too few classes"),
        ((DataLoader(range(4)), None), r"\.dataset"),
        (((np.full((4, 5), np.nan), [0, 1, 0, 1]), None), "Column 0 holds nan"),
        (((pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), [0, 1]), None), "numbers alone"),
    ],
)
def test_a_fault_names_its_task(second, message):
    with pytest.raises(ValueError, match=f"In task 2.*{message}"):
        from_tasks([task([0, 1]), second])
