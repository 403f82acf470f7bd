"""Bit depths, scales and channels; and images that are repeated."""

import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from own_tools import ANIMALS, TEST, TRAIN, assert_alike_to_a_network, content, side, write
from PIL import Image
from torchvision.datasets import ImageFolder

from cltoolkit.data import fashion_sample, from_arrays, from_datasets, from_folder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = from_arrays(*TRAIN, *TEST, tasks=2)
GREY = side(5, 0, shape=(8, 8)), side(3, 1, shape=(8, 8))
TYPES = st.sampled_from(["uint8", "int16", "uint16", ">u2", "int32", "int64", "float16", "float32", "float64"])


def arrays(train, test, **options):
    return from_arrays(train, TRAIN[1], test, TEST[1], tasks=2, **options)


@given(TYPES, TYPES, st.booleans())
def test_any_types_give_the_same_benchmark(first, second, as_tensor):
    train, test = TRAIN[0].astype(first), TEST[0].astype(second)
    benchmark = arrays(torch.from_numpy(train) if as_tensor and first != ">u2" else train, test)
    assert_alike_to_a_network(benchmark, CLEAN)
    kept = "uint8" if first == "uint8" else "float32"  # the fingerprint is of the stored bytes
    assert content(benchmark) == content(arrays(TRAIN[0].astype(kept), TEST[0].astype(kept)))


@given(st.sampled_from([1 / 255, 1e-6, 16, 257]), st.sampled_from([0, -128, -1000]))
def test_any_scale_that_both_sides_share_is_normalised_away(factor, shift):
    assert_alike_to_a_network(arrays(*((x + np.float64(shift)) * factor for x in (TRAIN[0], TEST[0]))), CLEAN, 1e-3)


def test_grey_pictures_on_one_side_and_tensors_on_the_other():
    pictures = [[(Image.fromarray(x), y) for x, y in zip(*data, strict=True)] for data in GREY]
    tensors = [[(torch.tensor(x[None] / 255), y) for x, y in zip(*data, strict=True)] for data in GREY]
    for sides in ((pictures[0], tensors[1]), (tensors[0], pictures[1])):
        assert_alike_to_a_network(from_datasets(*sides, 2), from_datasets(*pictures, 2))
    with pytest.raises(ValueError, match=r"test set.*\(1, 8, 8\).*\(3, 8, 8\)"):
        arrays(TRAIN[0], GREY[1][0])


def test_masks_of_true_and_false():
    masks = [images % 2 == 0 for images in (TRAIN[0], TEST[0])]
    assert_alike_to_a_network(arrays(*masks), arrays(*(np.uint8(255) * mask for mask in masks)))


@pytest.mark.parametrize("other", [np.uint8, np.float32])
def test_a_side_that_alone_was_divided_by_255_is_put_right(other):
    assert_alike_to_a_network(arrays(TRAIN[0] / 255, other(TEST[0])), CLEAN)
    assert_alike_to_a_network(arrays(other(TRAIN[0]), TEST[0] / 255), CLEAN)


@pytest.mark.parametrize(
    "change", [lambda x: 2 * x - 1, lambda x: (x - 0.45) / 0.22, lambda x: x - 0.5, lambda x: 16 * x]
)
def test_sides_on_other_scales_are_named(change):
    with pytest.warns(UserWarning, match="different scales: training values range from"):
        arrays(change(TRAIN[0] / 255), TEST[0] / 255)
    with pytest.raises(ValueError, match="different scales"):
        arrays(TRAIN[0], change(TEST[0] / 255) - 500)


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([1, 2, 8]), st.integers(0, 1000))
def test_a_few_real_or_random_images_raise_no_alarm(train, test, size, seed):
    rng, sample = np.random.default_rng(seed), fashion_sample().train
    labels = [0, 1] * (train + test)
    garments = [sample.images[sample.labels == label][seed // 2 + index] for index, label in enumerate(labels)]
    for images in (garments, rng.normal(size=(len(labels), size, size))):
        benchmark = from_arrays(images[: 2 * train], labels[: 2 * train], images[2 * train :], labels[2 * train :], 1)
        stored = np.sort(benchmark.tasks[0].test.images, None)
        np.testing.assert_allclose(stored, np.sort(np.stack(images[2 * train :]), None), rtol=1e-6)


@given(st.sampled_from([1, 2, 3, 5, 6, 13, 40]), st.sampled_from([(8, 8), (16, 16), (80, 96)]), st.booleans())
def test_any_number_of_channels_first_or_last(channels, size, last):
    images, labels = side(2, 0, ANIMALS[:2], (channels, *size))
    benchmark = from_arrays(images.transpose(0, 2, 3, 1) if last else images, labels, tasks=1)
    assert benchmark.input_shape == (channels, *size)
    assert content(benchmark) == content(from_arrays(images, labels, tasks=1, channels="first"))


@pytest.mark.parametrize("shape", [(8, 8, 8), (8, 10, 13), (64, 4, 4)])
def test_a_shape_that_leaves_the_channels_open_needs_the_argument(shape):
    data = side(2, 0, shape=shape)
    with pytest.raises(ValueError, match="channels="):
        from_arrays(*data, tasks=2)
    assert from_arrays(*data, tasks=2, channels="first").input_shape == shape
    assert from_arrays(*data, tasks=2, channels="last").input_shape == (shape[2], *shape[:2])
    with pytest.raises(ValueError, match="Choose from: first, last"):
        from_arrays(*data, tasks=2, channels=3)


def deep_benchmarks(root, convert, size=8):
    """From files, and from PIL images."""
    for name, data in zip(("train", "test"), GREY, strict=True):
        write(root / name, data, convert=convert, suffix="tif")
    pictures = ([(Image.fromarray(convert(x)), y) for x, y in zip(*data, strict=True)] for data in GREY)
    return from_folder(root, 2, size), from_datasets(*pictures, 2, size)


@pytest.mark.parametrize("size", [8, 5])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("uint16", f) for f in (1, 4, 16, 4095 / 255, 64, 257)] + [("int32", 16), ("float32", 1), ("float32", 1 / 255)],
)
def test_files_of_any_depth_give_the_8_bit_benchmark(tmp_path, dtype, factor, size):
    for benchmark in deep_benchmarks(tmp_path / "own", lambda x: (x * float(factor)).astype(dtype), size):
        assert content(benchmark) == content(from_arrays(*GREY[0], *GREY[1], 2, size))


@pytest.mark.parametrize(
    ("dtype", "factor", "shift"),
    [("int32", 8, -1024), ("uint16", 3, 30000), ("int32", 1e5, 0), ("float32", 1e-5, 0), ("float32", 0.01, -1)],
)
def test_files_of_any_range_keep_their_detail_on_one_scale(tmp_path, dtype, factor, shift):
    for benchmark in deep_benchmarks(tmp_path / "own", lambda x: (x * float(factor) + shift).astype(dtype)):
        assert_alike_to_a_network(benchmark, from_arrays(*GREY[0], *GREY[1], 2), 0.03)  # a level is 0.017


def test_a_hot_pixel_does_not_cost_the_detail(tmp_path):
    def hot(image):
        return np.where(np.arange(64).reshape(8, 8) == 9, 65535, 16.0 * image).astype(np.uint16)

    with pytest.warns(UserWarning, match="range from 0 to 65535, but nearly all"):
        benchmark = from_folder(write(tmp_path / "own", GREY[0], convert=hot), 1, 8)
    assert len(benchmark.tasks[0].train.images.unique()) > 200


@pytest.mark.parametrize("factor", [16, 257])
def test_16_bit_colour_is_read_by_its_top_bits_and_refused_if_few_are_used(tmp_path, factor):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    for path in write(tmp_path / "own", TRAIN).rglob("*.png"):  # Pillow cannot write these
        rows = b"".join(b"\0" + row.tobytes() for row in (TRAIN[0][int(path.stem)].astype(int) * factor).astype(">u2"))
        bodies = b"IHDR" + struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies)))
    if factor == 257:
        assert content(from_folder(tmp_path / "own", 2, 8)) == content(from_arrays(*TRAIN, tasks=2))
    else:
        with pytest.raises(ValueError, match=r"leave 15 levels of 256.*from_arrays"):
            from_folder(tmp_path / "own", 2, 8)


def test_what_image_folder_clips_is_named(tmp_path):
    root = write(tmp_path / "own", GREY[0], convert=lambda x: 300 + 16 * x.astype(np.uint16))
    with pytest.raises(ValueError, match="from_folder"):
        from_datasets(ImageFolder(root), tasks=2)
    with pytest.warns(UserWarning, match="All the images are identical"):
        from_datasets(list(ImageFolder(root)), tasks=2)


@pytest.mark.parametrize(
    ("copies", "message"), [([0, 1, 2, 3], "4 of the 12 .* 'ant', 'bee'"), (range(12), "12 of the 12")]
)
def test_test_images_that_were_trained_on(copies, message):
    test = TEST[0].copy()
    test[copies] = TRAIN[0].reshape(4, 5, 8, 8, 3)[:, :3].reshape(test.shape)[copies]
    with pytest.warns(UserWarning, match=message):
        arrays(TRAIN[0], test)


def test_one_class_among_many_that_is_tested_on_its_training_images():
    names = [f"class {number}" for number in range(30)]
    train, test = side(3, 0, names), side(3, 1, names)
    test[0][:3] = train[0][:3]
    with pytest.warns(UserWarning, match="3 of the 90 .* class 'class 0'"):
        from_arrays(*train, *test)


def test_two_tasks_with_the_same_images_unless_one_is_left_out():
    images = np.concatenate([TRAIN[0][:10], TRAIN[0][:10][::-1]])
    with pytest.warns(
        UserWarning, match=r"'ant' \(task 1\) and 'dog' \(task 2\)|'bee' \(task 1\) and 'cat' \(task 2\)"
    ):
        from_arrays(images, TRAIN[1], tasks=2)
    assert len(from_arrays(images, TRAIN[1], tasks=[["cat", "dog"]])) == 1


def test_a_few_copies_and_plain_colours_raise_no_alarm():
    train, test = TRAIN[0].copy(), TEST[0].copy()
    test[0], test[3], train[19] = train[0], train[5], train[1]
    assert len(arrays(train, test).tasks[0].test) == 6
    plain = [np.stack([np.full((8, 8), ord(name[0]), np.uint8) for name in names]) for _, names in (TRAIN, TEST)]
    assert len(arrays(*plain).tasks[0].test) == 6


def test_fingerprints_stay_as_released():
    """Checkpoints and sweep folders hold these. NumPy's generators may change, so the pixels come from a formula."""
    images, labels = (np.arange(20 * 192) ** 2 % 251).astype(np.uint8).reshape(20, 8, 8, 3), np.arange(20) % 4
    deep = [(Image.fromarray(x[..., 0].astype(np.uint16) * 250), y) for x, y in zip(images, labels, strict=True)]
    benchmarks = [from_arrays(x, labels, tasks=2) for x in (images, images.astype(np.int16), images / 255)]
    found = [benchmark.fingerprint for benchmark in [*benchmarks, from_datasets(deep, tasks=2)]]
    assert found == ["0e1a2169927a3179", "f0a39b23057d9ffc", "020b4c66ec578428", "58f17b4651d8f6a9"]
