import subprocess
import sys

import numpy as np
import pytest
import torch

from cltoolkit.data import describe, fashion_sample, load, permuted_fashion, rotated_fashion


def halved(images):
    blocks = images.numpy().reshape(-1, 1, 14, 2, 14, 2).astype(int).sum((3, 5))
    return (blocks + 2) // 4


@pytest.mark.parametrize(
    ("name", "classes", "shape", "counts"),
    [
        ("rotated-fashion", (10,) * 20, (1, 14, 14), (2000, 1000)),
        ("permuted-fashion", (10,) * 20, (1, 14, 14), (2000, 1000)),
        ("split-fashion", (2,) * 5, (1, 28, 28), (1200, 400)),
    ],
)
def test_sizes_even_with_meta_as_the_default_device(name, classes, shape, counts):
    with torch.device("meta"):
        benchmark = load(name)
        task = benchmark.tasks[-1]
        assert (len(benchmark), benchmark.input_shape) == (len(classes), shape)
        assert (len(task.train), len(task.test)) == counts
        assert task.train.labels.unique().tolist() == list(range(classes[-1]))
        assert task.train.sample(3)[0].device.type == "cpu"


def test_the_sample_is_balanced_and_roughly_standardised():
    sample = fashion_sample()
    assert sample.train.labels.bincount().tolist() == [600] * 10
    assert sample.test.labels.bincount().tolist() == [200] * 10
    images, _ = sample.train.take()
    assert (images.mean().item(), images.std().item()) == pytest.approx((0, 1), abs=0.02)


def test_rotation_by_nothing_and_by_a_right_angle():
    sample, benchmark = fashion_sample().train, rotated_fashion(length=2)
    assert [task.name for task in benchmark.tasks] == ["0°", "90°"]
    np.testing.assert_array_equal(benchmark.tasks[0].train.images, halved(sample.images[:2000]))
    turned = np.rot90(halved(sample.images[2000:4000]), axes=(2, 3))
    np.testing.assert_array_equal(benchmark.tasks[1].train.images, turned)
    assert torch.equal(benchmark.tasks[1].train.labels, sample.labels[2000:4000])


def test_a_task_permutes_training_and_test_images_alike_and_unlike_other_tasks():
    def permutation(split, original):  # a pixel is known by its values across the images
        places = {column.tobytes(): i for i, column in enumerate(halved(original).reshape(-1, 196).T)}
        return [places[column.tobytes()] for column in split.images.numpy().astype(int).reshape(-1, 196).T]

    sample, (first, second) = fashion_sample(), permuted_fashion(length=2).tasks
    order = permutation(first.train, sample.train.images[:2000])
    assert order != sorted(order) == list(range(196))
    assert order == permutation(first.test, sample.test.images[:1000])
    assert order != permutation(second.train, sample.train.images[2000:4000])


def test_split_fashion_pairs_the_classes_in_order():
    sample, task = fashion_sample().test, load("split-fashion").tasks[3]
    assert task.class_names == ("shirt", "sneaker")
    assert torch.equal(task.test.images[task.test.labels == 1], sample.images[sample.labels == 7])
    assert "   4    1200     400  shirt (600), sneaker (600)" in describe("split-fashion").splitlines()


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'split-cifar100'"):
        load("split_cifar100")


def test_importing_loads_no_library_for_reading_or_downloading():
    heavy = {"pooch", "pyarrow", "requests", "scipy", "torchvision"}
    code = "import sys, cltoolkit.data; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not heavy & set(modules.split())
