from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cltoolkit.data import Benchmark, Split, Task


def numbered(count):
    """Image i is filled with i, and is labelled i."""
    images = torch.arange(count, dtype=torch.uint8).view(-1, 1, 1, 1).repeat(1, 2, 3, 3)
    return Split(
        images, torch.arange(count), torch.tensor([10.0, 0]).view(2, 1, 1), torch.tensor([2.0, 1]).view(2, 1, 1)
    )


def test_take_normalises_each_channel_and_leaves_the_split_alone():
    split = numbered(5)
    images, labels = split.take(torch.tensor([4, 0]))
    assert images.dtype == torch.float32
    assert images[:, :, 0, 0].tolist() == [[-3, 4], [-5, 0]]
    assert labels.tolist() == [4, 0]
    assert torch.equal(split.images, numbered(5).images)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(count=st.integers(2, 40), size=st.integers(2, 12), shuffle=st.booleans())
def test_batches_give_each_image_once_and_never_one_alone(count, size, shuffle):
    batches = list(numbered(count).batches(size, shuffle))
    images, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    assert (sorted(labels.tolist()) if shuffle else labels.tolist()) == list(range(count))
    assert images[:, 1, 0, 0].tolist() == labels.tolist()
    assert all(len(y) == size for _, y in batches[:-1])
    assert 2 <= len(batches[-1][1]) <= size + 1


def test_samples_follow_the_seed_and_do_not_repeat_an_image():
    def draw(seed, count):
        torch.manual_seed(seed)
        return numbered(30).sample(count)[1].tolist()

    assert draw(0, 10) == draw(0, 10) != draw(1, 10)
    assert len(draw(0, 10)) == 10
    assert sorted(draw(0, 99)) == list(range(30))


@pytest.mark.parametrize("part", ["train", "test"])
def test_the_fingerprint_follows_pixels_labels_and_order(part):
    def fingerprint(split):
        task = replace(Task("t", ("a", "b"), numbered(4), numbered(4)), **{part: split})
        return Benchmark("b", [task]).fingerprint

    pixel, label = numbered(4), numbered(4)
    pixel.images[3, 1, 2, 2] += 1
    label.labels[0] = 1
    variants = [numbered(4), pixel, label, numbered(4).subset(torch.from_numpy(np.array([1, 0, 2, 3])))]
    assert len({fingerprint(split) for split in variants}) == 4
    assert fingerprint(numbered(4)) == fingerprint(variants[0])
