import unicodedata
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from cltoolkit.data import describe, from_arrays, from_datasets, from_folder, own

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = ["$x$ = <b>", "café crème", "Dog 2", "dog 10"]  # in the order expected
ORIENTATION = 0x0112  # the EXIF tag


def picture(seed, grey=False):
    values = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    values[:2] = 255  # a white band, which transparency can stand in for
    return values[..., :1].repeat(3, axis=2) if grey else values


def save_png(values, path):
    Image.fromarray(values).save(path.with_suffix(".png"))


def make(root, save=save_png, names=NAMES, count=5, grey=False, seed=0):
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for index in range(count):
            save(picture(seed + 10 * label + index, grey), root / name / f"image {index}")
    return root


def make_split(root, train="train", test="test"):
    make(root / train)
    make(root / test, count=2, seed=5)
    return root


def content(benchmark):
    return benchmark.fingerprint, [(task.class_names, task.train.mean.tolist()) for task in benchmark.tasks]


def read(root, **options):
    return content(from_folder(root, **{"tasks": 2, "size": 8} | options))


def test_a_clean_folder_keeps_every_pixel_and_label(tmp_path):
    with torch.device("meta"):
        benchmark = from_folder(make(tmp_path / "pets"), tasks=2, size=8)
    assert (benchmark.name, benchmark.input_shape) == ("pets", (3, 8, 8))
    assert [task.class_names for task in benchmark.tasks] == [tuple(NAMES[:2]), tuple(NAMES[2:])]
    for label in range(4):
        task = benchmark.tasks[label // 2]
        train, test = (split.images[split.labels == label % 2] for split in (task.train, task.test))
        assert (len(train), len(test)) == (4, 1)
        found = {image.permute(1, 2, 0).numpy().tobytes() for image in [*train, *test]}
        assert found == {picture(10 * label + index).tobytes() for index in range(5)}
    images = torch.cat([task.train.take()[0] for task in benchmark.tasks])
    np.testing.assert_allclose(images.mean((0, 2, 3)), 0, atol=1e-5)
    np.testing.assert_allclose(images.std((0, 2, 3), correction=0), 1, atol=1e-5)
    assert "   1       8       2  $x$ = <b> (4), café crème (4)" in describe(benchmark)
    assert str(tmp_path) not in describe(benchmark)


def save_with_alpha(values, path, mode="RGBA"):
    image = Image.fromarray(values).convert(mode)
    image.paste(0, (0, 0, 8, 2))  # transparent black
    image.save(path.with_suffix(".png"))


def save_palette(values, path):
    colours, index = np.unique(values.reshape(-1, 3), axis=0, return_inverse=True)
    colours[-1] = 0  # white's entry, now transparent black
    image = Image.fromarray(index.reshape(8, 8).astype(np.uint8))
    image.putpalette(colours.tobytes())
    image.save(path.with_suffix(".png"), transparency=len(colours) - 1)


def save_turned(values, path, suffix=".png", **options):
    exif = Image.Exif()
    exif[ORIENTATION] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.rot90(values)).save(path.with_suffix(suffix), exif=exif, **options)


def save_cmyk(values, path):
    inks = np.dstack([255 - values, np.zeros((8, 8), np.uint8)])
    Image.frombytes("CMYK", (8, 8), inks.tobytes()).save(path.with_suffix(".tif"))


def save_nested(values, path):
    (path / "holiday").mkdir(parents=True)
    save_png(values, path / "holiday" / "é")


def save_grey(convert, suffix):
    return lambda values, path: Image.fromarray(convert(values[..., 0])).save(path.with_suffix(suffix))


COLOUR = {
    "upper-case extension": lambda values, path: Image.fromarray(values).save(path.with_suffix(".BMP")),
    "wrong extension": lambda values, path: Image.fromarray(values).save(path.with_suffix(".jpg"), "PNG"),
    "other file names": lambda values, path: save_png(values, path.with_name(f"ü {values.sum()}")),
    "nested": save_nested,
    "RGBA": save_with_alpha,
    "palette": save_palette,
    "CMYK": save_cmyk,
    "EXIF": save_turned,
    "EXIF in TIFF": lambda values, path: save_turned(values, path, ".tif"),
}
GREY = {
    "8-bit": save_grey(lambda plane: plane, ".png"),
    "with alpha": lambda values, path: save_with_alpha(values, path, "LA"),
    "16-bit PNG": save_grey(lambda plane: plane.astype(np.uint16) * 257, ".png"),
    "16-bit big-endian TIFF": save_grey(lambda plane: (plane.astype(np.uint16) * 257).astype(">u2"), ".tif"),
    "float TIFF": save_grey(lambda plane: plane.astype(np.float32) / 255, ".tif"),
}


@pytest.mark.parametrize("kind", COLOUR | GREY)
def test_each_kind_of_file_gives_the_pixels_of_a_clean_one(tmp_path, kind):
    clean = make(tmp_path / "clean", grey=kind in GREY)
    assert read(make(tmp_path / "messy", (COLOUR | GREY)[kind], grey=kind in GREY)) == read(clean)


def test_one_channel_only_if_no_image_has_colour(tmp_path):
    root = make(tmp_path / "grey", GREY["8-bit"], grey=True)
    assert from_folder(root, 2).input_shape == (1, 32, 32)
    save_png(picture(99), root / NAMES[0] / "colour")
    assert from_folder(root, 2).input_shape == (3, 32, 32)


def test_mixed_sizes_are_cropped_about_the_centre_and_scaled(tmp_path):
    upright = np.zeros((600, 300, 3), np.uint8)  # black ends, which cropping drops
    for shade, name in enumerate("ab"):
        upright[100:300], upright[300:500] = (200, 40, 40), (40, 40, 200)
        upright[290:310] = 255 * shade  # so that the classes differ
        (tmp_path / "own" / name).mkdir(parents=True)
        save_turned(upright, tmp_path / "own" / name / "phone", ".jpg", quality=95)
        Image.fromarray(upright).convert("CMYK").save(tmp_path / "own" / name / "print.jpeg", quality=95)
        save_png(upright[150:450:10, ::10], tmp_path / "own" / name / "small")
    task = from_folder(tmp_path / "own", tasks=1, size=16).tasks[0]
    images = torch.cat([task.train.images, task.test.images]).permute(0, 2, 3, 1).int()
    assert images.shape == (6, 16, 16, 3)
    assert (images[:, :5] - torch.tensor([200, 40, 40])).abs().max() <= 4
    assert (images[:, 11:] - torch.tensor([40, 40, 200])).abs().max() <= 4
    assert from_folder(tmp_path / "own", tasks=1, size=(6, 10)).input_shape == (3, 6, 10)


def test_clutter_and_an_extra_level_change_nothing(tmp_path):
    messy = make_split(tmp_path / "messy" / "unpacked")
    for place in [messy.parent, messy, messy / "train", messy / "test" / NAMES[1]]:
        for folder in (".ipynb_checkpoints", "__MACOSX"):
            (place / folder).mkdir()
            save_png(picture(77), place / folder / "copy")
        for name in (".DS_Store", "._image 0.png", "Thumbs.db", "desktop.ini", "README.txt"):
            (place / name).write_bytes(b"clutter")
    (messy / "test" / NAMES[1]).rename(messy / "test" / unicodedata.normalize("NFD", NAMES[1]))
    assert read(messy.parent) == read(make_split(tmp_path / "clean"))


@pytest.mark.parametrize(("train", "test"), [("Train", "TEST"), ("train", "val"), ("Training", "Validation")])
def test_split_folders_by_any_usual_name(tmp_path, train, test):
    benchmark = from_folder(make_split(tmp_path / "messy", train, test), 2, 8)
    assert (len(benchmark.tasks[1].train), len(benchmark.tasks[1].test)) == (10, 4)
    assert content(benchmark) == read(make_split(tmp_path / "clean"))


def test_a_training_folder_alone_is_split_and_a_class_may_be_called_train(tmp_path):
    assert read(make(tmp_path / "alone" / "train").parent) == read(make(tmp_path / "flat"))
    vehicles = from_folder(make(tmp_path / "vehicles", names=["train", "car", "test"]), tasks=1)
    assert vehicles.tasks[0].class_names == ("car", "test", "train")


def test_test_wins_over_val_with_a_warning(tmp_path):
    root = make(make_split(tmp_path / "three") / "val", seed=100).parent
    with pytest.warns(UserWarning, match="Not used.*'val'"):
        assert read(root) == read(make_split(tmp_path / "two"))


def test_unreadable_files_are_skipped_and_counted(tmp_path):
    folder = make(tmp_path / "messy") / NAMES[2]
    (folder / "empty.png").touch()
    (folder / "cut.png").write_bytes((folder / "image 0.png").read_bytes()[:100])
    (folder / "page.jpg").write_text("<html>Not found</html>")
    with pytest.warns(UserWarning, match=r"Skipped 3 file.*Dog 2/cut\.png") as caught:
        assert read(folder.parent) == read(make(tmp_path / "clean"))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "train" / "emu").mkdir(), "Class 'emu' in .*train has no images"),
        (lambda root: make(root / "test", names=["emu"]), "only the test set has 'emu'"),
        (
            lambda root: (root / "test" / "Dog 2").rename(root / "test" / "x"),
            "training set has 'Dog 2' and only .* has 'x'",
        ),
        (lambda root: [path.write_text("?") for path in root.glob("test/Dog 2/*")], "No file of class 'Dog 2'"),
    ],
)
def test_a_faulty_class_is_named(tmp_path, spoil, message):
    spoil(make_split(tmp_path / "own"))
    with pytest.raises(ValueError, match=message):
        read(tmp_path / "own")


def test_folders_that_cannot_make_a_benchmark(tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        read(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"Class '\$x\$ = <b>', .* has one image"):
        read(make(tmp_path / "own", count=1))
    with pytest.raises(ValueError, match="has no class folders"):
        read(tmp_path / "own" / NAMES[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": 3}, r"Too few classes: 3 task\(s\) need 6.*found 4.*'Dog 2'.*at most 2"),
        ({"tasks": 0}, "tasks must be a whole number"),
        ({"tasks": [["Dog 2"]]}, "two or more classes"),
        ({"tasks": [["Dog 2", "dog 1"]]}, "Did you mean 'dog 10'"),
        ({"tasks": [NAMES[:2], NAMES[1:]]}, "'café crème' is listed 2 times"),
        ({"size": 0}, "image size"),
        ({"size": 5000}, "from 1 to 1024"),
        ({"size": 1000}, r"20 inputs of shape \(3, 1000, 1000\).* 0.1 GB"),
    ],
)
def test_bad_options_are_refused_before_an_image_is_opened(tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(own, "MAX_BYTES", 10**7)
    folder = make(tmp_path / "own")
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("opened an image"))
    with pytest.raises(ValueError, match=message):
        read(folder, **options)


def arrays():
    return np.stack([picture(10 * label + i) for label in range(4) for i in range(5)]), np.arange(4).repeat(5)


@pytest.mark.parametrize("size", [8, 5])
def test_arrays_and_data_sets_agree_with_the_folder(tmp_path, size):
    images, labels = arrays()
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(labels)
    named = {"tasks": 2, "size": size, "class_names": NAMES}
    with torch.device("meta"):
        benchmarks = [
            from_arrays(images, labels, **named),
            from_arrays(images[::-1], [NAMES[label] for label in labels[::-1]], tasks=2, size=size),
            from_arrays(*tensors, **named),
            from_datasets(TensorDataset(*tensors), **named),
            from_datasets([(Image.fromarray(x), y) for x, y in zip(images, labels, strict=True)], **named),
        ]
    assert [content(benchmark) for benchmark in benchmarks] == [read(make(tmp_path / "own"), size=size)] * 5


def test_floats_keep_their_values_and_labels_need_not_be_consecutive():
    images = np.random.default_rng(0).normal(size=(10, 6, 7))
    labels = np.array([-1, 3, 10, 20, 100] * 2)
    benchmark = from_arrays(images[:5], labels[:5], images[5:], labels[5:], tasks=2)
    assert [task.class_names for task in benchmark.tasks] == [("-1", "3", "10"), ("20", "100")]
    test = benchmark.tasks[1].test
    np.testing.assert_allclose(test.images[test.labels == 1][0, 0], images[9], rtol=1e-6)


def test_tasks_may_list_classes_by_name_or_label():
    benchmark = from_arrays(*arrays(), tasks=[[3, "café crème"]], class_names=NAMES)
    assert benchmark.tasks[0].class_names == ("dog 10", "café crème")
    test = benchmark.tasks[0].test
    assert test.images[test.labels == 0][0].permute(1, 2, 0).tolist() in arrays()[0][15:].tolist()


def test_a_constant_channel_normalises_to_zero():
    images, labels = arrays()
    images[..., 2] = 7
    with warnings.catch_warnings(action="error"):
        assert from_arrays(images, labels, tasks=2).tasks[0].train.take()[0][:, 2].eq(0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: from_arrays(x, y[1:]), "20 images but 19 labels"),
        (lambda x, y: from_arrays(x, y, x), "both test_images and test_labels"),
        (lambda x, y: from_arrays(x, y, x[:15], y[:15]), "only the training set has 3"),
        (lambda x, y: from_arrays(x[:, 0, 0, 0], y), r"uint8 of shape \(\)"),
        (lambda x, y: from_arrays(x * np.nan, y), "NaN"),
        (lambda x, y: from_arrays(x, np.eye(4)[y]), "argmax"),
        (lambda x, y: from_arrays(x, y, class_names=["a", "b"]), "none for label 2, 3"),
        (lambda x, y: from_arrays(x, y, class_names=list("abca")), "Several classes are called 'a'"),
        (lambda x, y: from_arrays([x[0], x[1, :6]], [0, 1]), "pass size=32"),
        (lambda x, y: from_arrays(np.broadcast_to(x[0, 0, 0, 0], (3000, 999, 999)), [0] * 3000), "3.0 GB"),
        (lambda x, y: from_datasets([]), "at least one item"),
        (lambda x, y: from_datasets(torch.utils.data.DataLoader([(x[0], 0)])), "for an index"),
        (lambda x, y: from_datasets([{"image": x[0], "label": 0}]), "must be a pair"),
    ],
)
def test_bad_arrays_and_data_sets(call, message):
    with pytest.raises(ValueError, match=message):
        call(*arrays())
