"""Labels follow names, and labels, names and tasks may come in any usual container."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from own_tools import ANIMALS, TEST, TRAIN, content, side, write
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder

from cltoolkit.data import from_arrays, from_datasets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TASKS = [["dog", "ant"], ["bee", "cat"]]
CLEAN = content(from_arrays(*TRAIN, *TEST, tasks=TASKS))
ORDERS = st.permutations(ANIMALS)


class Numbered(list):
    """A data set that numbers its classes in an order of its own."""

    def __init__(self, data, order, attribute="classes"):
        super().__init__((image, order.index(name)) for image, name in zip(*data, strict=True) if name in order)
        self.classes = order if attribute == "classes" else sorted(order)
        if attribute == "class_to_idx":
            self.class_to_idx = {name: order.index(name) for name in self.classes}


@st.composite
def data_sets(draw, data):
    """All of `data`, through Subsets and ConcatDatasets of parts that are numbered differently."""
    order, attribute = draw(ORDERS), draw(st.sampled_from(["classes", "class_to_idx"]))
    cut = draw(st.integers(0, 3))
    whole = Numbered(data, order, attribute)
    if cut:
        whole = ConcatDataset([Numbered(data, part, attribute) for part in (order[:cut], order[cut:])])
    if draw(st.booleans()):
        first, second = random_split(whole, [5, len(whole) - 5], torch.Generator().manual_seed(0))
        whole = Subset(second + first, torch.arange(len(whole)))
    return whole


@given(data_sets(TRAIN), data_sets(TEST))
def test_any_numbering_of_the_classes_gives_the_same_benchmark(train, test):
    assert content(from_datasets(train, test, tasks=TASKS)) == CLEAN


@given(ORDERS, ORDERS)
def test_a_number_of_tasks_follows_the_training_sets_order(first, second):
    sides = Numbered(TRAIN, first), Numbered(TEST, second)
    assert content(from_datasets(*sides, tasks=2)) == content(from_arrays(*TRAIN, *TEST, tasks=[first[:2], first[2:]]))
    renamed = from_datasets(*sides, tasks=2, class_names=[name.upper() for name in first])
    assert (renamed.fingerprint, renamed.tasks[0].class_names[0]) == (
        from_datasets(*sides, 2).fingerprint,
        first[0].upper(),
    )


def test_image_folders_with_different_classes(tmp_path):
    train = ImageFolder(write(write(tmp_path / "train", TRAIN), side(2, 2, ["asp"])))
    test = ImageFolder(write(write(tmp_path / "test", TEST), side(2, 2, ["eel"])))
    with pytest.raises(ValueError, match="only the training set has 'asp' and only the test set has 'eel'"):
        from_datasets(train, test, tasks=2)
    assert content(from_datasets(train, test, tasks=TASKS)) == CLEAN

    test.target_transform = lambda label: (0, 2, 3, 4, 1)[label]  # the user's own repair is not repaired again
    assert content(from_datasets(train, test, tasks=TASKS)) == CLEAN


def test_labels_that_were_numbered_anew_lose_their_old_names(tmp_path):
    merged = ImageFolder(write(tmp_path / "own", TRAIN), target_transform=lambda label: label // 2)
    assert from_datasets(merged, tasks=1).tasks[0].class_names == ("0", "1")
    merged.target_transform = torch.tensor
    assert from_datasets(merged, tasks=1).tasks[0].class_names == ANIMALS


def test_names_that_are_digits_are_not_taken_for_labels():
    train, test = ("1", "2", "5", "7"), ("1", "2", "3", "5", "7")
    with pytest.raises(ValueError, match="only the test set has 3"):
        from_datasets(Numbered(side(2, 0, train), train), Numbered(side(2, 1, test), test), tasks=2)
    assert from_arrays(*side(2, 0, train[:2]), tasks=1, class_names=train).tasks[0].class_names == ("1", "2")
    codes = {"1": "ant", "2": "bee"}
    assert from_arrays(*side(2, 0, train[:2]), tasks=1, class_names=codes).tasks[0].class_names == ("ant", "bee")


def test_an_item_may_carry_more_than_its_image_and_label():
    sides = ([(image, name, 0) for image, name in zip(*data, strict=True)] for data in (TRAIN, TEST))
    assert content(from_datasets(*sides, tasks=TASKS)) == CLEAN


def shuffled_index(values):
    return pd.Series(values, index=np.random.default_rng(0).permutation(len(values)))


ANY_LABELS = [
    iter,
    list,
    np.array,
    shuffled_index,
    pd.Index,
    pd.Categorical,
    lambda values: shuffled_index(values).astype("category").to_frame("label"),
    lambda values: np.array(values)[:, None],
    lambda values: [[value] for value in values],
    lambda values: dict(reversed(list(enumerate(values)))),
]
NUMBERS = [torch.tensor, np.float32, np.uint8, lambda values: pd.array(values, "Int64")]
WORDS = [lambda values: np.array(values, "S"), lambda values: pd.Series(values, dtype="string")]
CLASS_NAMES = [
    tuple,
    iter,
    np.array,
    pd.Index,
    pd.Series,
    lambda names: np.array(names, "S"),
    lambda names: pd.DataFrame({"name": names}).sort_values("name"),
    lambda names: dict(reversed(list(enumerate(names)))),
    lambda names: {str(label): name for label, name in enumerate(names)},
    lambda names: {name: names.index(name) for name in sorted(names)},
]
TASK_LISTS = [
    np.array,
    pd.Series,
    lambda tasks: (tuple(task) for task in tasks),
    lambda tasks: [np.array(task) for task in tasks],
    lambda tasks: [pd.Series(task) for task in tasks],
    lambda tasks: {"summer": tasks[0], "autumn": tasks[1]},
    lambda tasks: {2: tasks[1], 1: tasks[0]},
    lambda tasks: dict(enumerate(tasks)).values(),
    lambda tasks: {name: number for number, task in enumerate(tasks) for name in task},
]


@given(ORDERS, st.data())
def test_any_containers_give_the_same_benchmark(order, data):
    def numbers(names):
        return [order.index(name) for name in names]

    def labels(names):
        if data.draw(st.booleans()):
            return data.draw(st.sampled_from(ANY_LABELS + NUMBERS))(numbers(names))
        return data.draw(st.sampled_from(ANY_LABELS + WORDS))(names)

    images = data.draw(
        st.sampled_from([list, torch.tensor, lambda x: shuffled_index(list(x)), lambda x: dict(enumerate(x))])
    )
    options = {"tasks": data.draw(st.sampled_from(TASK_LISTS))(TASKS)}
    options["class_names"] = data.draw(st.sampled_from(CLASS_NAMES))(order)
    assert content(from_arrays(images(TRAIN[0]), labels(TRAIN[1]), TEST[0], labels(TEST[1]), **options)) == CLEAN


@pytest.mark.parametrize("container", [*TASK_LISTS, torch.tensor, lambda tasks: [set(task) for task in tasks]])
def test_tasks_of_labels_in_each_container(container):
    labels = [10 * ANIMALS.index(name) for name in TRAIN[1]]
    names = dict(zip(range(0, 40, 10), ANIMALS, strict=True))
    benchmark = from_arrays(TRAIN[0], labels, tasks=container([[10, 30], [0, 20]]), class_names=names)
    assert content(benchmark) == content(from_arrays(*TRAIN, tasks=[["bee", "dog"], ["ant", "cat"]]))


def test_a_dict_names_the_tasks_and_a_count_may_be_numpys():
    assert [task.name for task in from_arrays(*TRAIN, tasks={"b": TASKS[0], "a": TASKS[1]}).tasks] == ["b", "a"]
    assert [len(from_arrays(*TRAIN, tasks=count)) for count in (np.int8(2), np.array(2), torch.tensor(2))] == [2] * 3


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (pd.DataFrame({"file": TRAIN[1], "label": TRAIN[1]}), {}, "labels is a table of 2 columns"),
        (pd.Series([None, *TRAIN[1][1:]]), {}, "If it is missing"),
        ({f"{index}.png": name for index, name in enumerate(TRAIN[1])}, {}, "keys are not the images'"),
        (np.arange(20) % 4, {"class_names": set(ANIMALS)}, "list in the labels' order"),
        (np.arange(20) % 4 + 1, {"class_names": ANIMALS}, "none for label 4.*pass a dict"),
        (TRAIN[1], {"tasks": pd.DataFrame(TASKS)}, "rows or columns"),
        (TRAIN[1], {"tasks": np.array(ANIMALS)}, "two or more classes for each task"),
        (TRAIN[1], {"tasks": {}}, "two or more classes for each task"),
    ],
)
def test_containers_that_leave_the_meaning_open(labels, options, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(TRAIN[0], labels, **{"tasks": 2} | options)
