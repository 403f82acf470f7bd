"""The public data sets, on small files in each of their formats, and on the real files where those are present."""

import gzip
import hashlib
import io
import os
import pickle
import shutil
import struct
import tarfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import torch
from PIL import Image

from cltoolkit.data import catalogue, fashion_sample, load, public, sources
from cltoolkit.data.labelled import Labelled
from cltoolkit.data.sources import CIFAR10, CIFAR100, FASHION_MNIST, MINI_IMAGENET, MNIST, NOTMNIST, SVHN

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

REAL_DATA = Path(os.environ.get("CLTOOLKIT_DATA", "no data folder")).absolute()
DEBIAN_DATA = Path("/usr/share/datasets")


def shrunk(dataset, **changes):
    classes = len(dataset.content.class_names)
    changes = {"counts": (2 * classes, classes), "brightness": None, "slack": 0} | changes
    return dataset._replace(content=dataset.content._replace(**changes))


def rows(*splits):
    return sorted((int(label), image.tobytes()) for split in splits for image, label in zip(*split, strict=True))


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def write(folder, files):
    for name, raw in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(raw)


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=0) as archive:
        for name, raw in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(raw)
            archive.addfile(member, io.BytesIO(raw))
    return buffer.getvalue()


def parquet(folder, image="image", label="label", test="test"):
    def files(pair):
        parts = {"train-0": pair[0].subset(slice(3)), "train-1": pair[0].subset(slice(3, None)), f"{test}-0": pair[1]}
        for name, (images, labels) in parts.items():
            buffer = io.BytesIO()
            pq.write_table(pa.table({image: [{"bytes": png(x), "path": ""} for x in images], label: labels}), buffer)
            yield f"{folder}/{name}.parquet", buffer.getvalue()

    return lambda pair: dict(files(pair))


def class_folders(folder, name=str, splits=("train", "test")):
    return lambda pair: {
        f"{folder}/{split}/{name(y)}/{len(data.labels)}-{i}.png": png(x)
        for split, data in zip(splits, pair, strict=True)
        for i, (x, y) in enumerate(zip(*data, strict=True))
    }


def batch(data, key):
    return pickle.dumps({"data": data.images.reshape(-1, 3072), key: data.labels.tolist()}, protocol=2)


def cifar100(pair):
    train, test = (batch(data, "fine_labels") for data in pair)
    return {"cifar-100-python/train": train, "cifar-100-python/test": test, "cifar-100-python/meta": b""}


def cifar10(pair):
    parts = {f"data_batch_{i + 1}": pair[0].subset(slice(i, None, 5)) for i in range(5)} | {"test_batch": pair[1]}
    return {f"cifar-10-batches-py/{name}": batch(data, "labels") for name, data in parts.items()}


def idx(folder, suffixes=(".gz",)):
    def files(pair):
        for split, (images, labels) in zip(("train", "t10k"), pair, strict=True):
            contents = {
                "images-idx3": struct.pack(">4i", 2051, len(images), 28, 28) + images.tobytes(),
                "labels-idx1": struct.pack(">2i", 2049, len(labels)) + bytes(labels.tolist()),
            }
            for kind, raw in contents.items():
                for suffix in suffixes:
                    yield f"{folder}/{split}-{kind}-ubyte{suffix}", gzip.compress(raw) if suffix else raw

    return lambda pair: dict(files(pair))


def svhn(pair):
    files = {}
    for split, (images, labels) in zip(("train", "test"), pair, strict=True):
        buffer = io.BytesIO()
        scipy.io.savemat(buffer, {"X": images.transpose(2, 3, 1, 0), "y": np.where(labels, labels, 10)[:, None]})
        files[f"{split}_32x32.mat"] = buffer.getvalue()
    return files


def notmnist_zip(pair):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for split, (images, labels) in zip(("train", "test"), pair, strict=True):
            archive.writestr(f"notmnist_{split}.pkl", pickle.dumps({"features": images, "labels": list(labels)}, 3))
    return {"notmnist/notmnist.zip": buffer.getvalue()}


def notmnist_tar(pair):
    files = class_folders("notMNIST_small", "ABCDEFGHIJ".__getitem__, (".", "."))(pair)
    return {"notmnist/notMNIST_small.tar.gz": tar(files | {"notMNIST_small/A/empty.png": b""})}


def few_shot(pair):
    images, labels = map(np.concatenate, zip(*pair, strict=True))
    files = {}
    for remainder, part in enumerate(("test", "train", "validation")):
        chosen = labels % 3 == remainder
        classes = {f"n{y:08}": np.flatnonzero(labels[chosen] == y).tolist() for y in labels[chosen]}
        content = {"image_data": images[chosen].transpose(0, 2, 3, 1), "class_dict": classes}
        files[f"mini-imagenet/mini-imagenet-cache-{part}.pkl"] = pickle.dumps(content, protocol=5)
    return files


def adversarial(pair):
    return {
        f"mini-imagenet/{split}.pkl": pickle.dumps({"images": list(x.transpose(0, 2, 3, 1)), "labels": y.tolist()})
        for split, (x, y) in zip(("train", "test"), pair, strict=True)
    }


WITH_A_SPLIT = {
    "CIFAR-100 Parquet": (CIFAR100, parquet("cifar100", "img", "fine_label")),
    "CIFAR-100 unpacked": (CIFAR100, cifar100),
    "CIFAR-100 archive": (CIFAR100, lambda pair: {"cifar-100-python.tar.gz": tar(cifar100(pair))}),
    "CIFAR-100 folders": (CIFAR100, class_folders("cifar100", CIFAR100.content.class_names.__getitem__)),
    "CIFAR-10 Parquet": (CIFAR10, parquet("cifar10/plain_text", "img")),
    "CIFAR-10 unpacked": (CIFAR10, cifar10),
    "CIFAR-10 archive": (CIFAR10, lambda pair: {"cifar-10-python.tar.gz": tar(cifar10(pair))}),
    "MNIST as torchvision leaves it": (MNIST, idx("MNIST/raw", ("", ".gz"))),
    "MNIST unpacked": (MNIST, idx("mnist", ("",))),
    "MNIST Parquet": (MNIST, parquet("mnist")),
    "Fashion-MNIST IDX": (FASHION_MNIST, idx("FashionMNIST/raw")),
    "Fashion-MNIST folders": (FASHION_MNIST, class_folders("fashion-mnist", fashion_sample().class_names.__getitem__)),
    "SVHN MATLAB": (SVHN, svhn),
    "SVHN Parquet": (SVHN, parquet("svhn")),
    "SVHN folders": (SVHN, class_folders("svhn")),
    "notMNIST zip": (NOTMNIST, notmnist_zip),
    "Mini-ImageNet pickles": (MINI_IMAGENET, adversarial),
    "Mini-ImageNet Parquet": (MINI_IMAGENET, parquet("mini-imagenet", test="validation")),
}
WITHOUT_A_SPLIT = {
    "notMNIST archive": (NOTMNIST, notmnist_tar),
    "notMNIST folders": (NOTMNIST, class_folders("notMNIST_small", "ABCDEFGHIJ".__getitem__, (".", "."))),
    "Mini-ImageNet few-shot": (MINI_IMAGENET, few_shot),
    "Mini-ImageNet folders": (MINI_IMAGENET, class_folders("mini-imagenet", "n{:08}".format, (".", "."))),
}


@pytest.mark.parametrize("form", WITH_A_SPLIT | WITHOUT_A_SPLIT)
def test_each_form_gives_back_the_images_written(form, data_folder, noise):
    dataset, files = (WITH_A_SPLIT | WITHOUT_A_SPLIT)[form]
    pair = noise(dataset.content.shape, len(dataset.content.class_names))
    write(data_folder, files(pair))
    before = sorted(data_folder.rglob("*"))
    [((train, test), origin)] = public.fetch(shrunk(dataset))
    assert rows(train, test) == rows(*pair)
    assert rows(test) == rows(pair[1]) if form in WITH_A_SPLIT else set(np.bincount(test.labels)) == {1}
    assert origin.startswith(dataset.title)
    assert sorted(data_folder.rglob("*")) == before  # the folder may be read-only


def test_the_order_of_rows_does_not_depend_on_the_source(data_folder, noise):
    pair = noise((3, 32, 32), 10)
    pair[0].images[:4] = 0  # CIFAR has equal images under different labels
    write(data_folder, cifar10(pair))
    [first] = public.fetch(shrunk(CIFAR10))
    write(data_folder, parquet("cifar10", "img")([data.subset(slice(None, None, -1)) for data in pair]))
    [second] = public.fetch(shrunk(CIFAR10))
    assert (first.origin, second.origin) == ("CIFAR-10 (original files)", "CIFAR-10 (Parquet)")
    np.testing.assert_equal(first.pair, second.pair)


def test_the_decoded_copy_is_used_remade_when_damaged_and_outlives_its_source(data_folder, noise, monkeypatch):
    decode, calls = public._decode, []
    monkeypatch.setattr(public, "_decode", lambda *arguments: calls.append(1) or decode(*arguments))
    write(data_folder, idx("mnist")(noise((1, 28, 28), 10)))
    first = public.fetch(shrunk(MNIST))
    np.testing.assert_equal(public.fetch(shrunk(MNIST)), first)
    assert len(calls) == 1

    [copy] = data_folder.parent.glob("cache/decoded/*")
    raw = bytearray(copy.read_bytes())
    raw[5000] ^= 1
    copy.write_bytes(raw)
    np.testing.assert_equal(public.fetch(shrunk(MNIST)), first)
    shutil.rmtree(data_folder / "mnist")
    np.testing.assert_equal(public.fetch(shrunk(MNIST)), first)
    assert len(calls) == 2


def test_a_cache_that_cannot_be_written_costs_only_a_warning(data_folder, noise):
    pair = noise((1, 28, 28), 10)
    write(data_folder, idx("mnist")(pair))
    (data_folder.parent / "cache").write_text("a file in the way")
    with pytest.warns(UserWarning, match="Could not keep a decoded copy"):
        assert rows(*public.fetch(shrunk(MNIST))[0].pair) == rows(*pair)


def test_a_damaged_source_gives_way_to_the_next_with_a_warning(data_folder, noise):
    pair = noise((3, 32, 32), 10)
    write(data_folder, cifar10(pair) | {name: raw[:-9] for name, raw in parquet("cifar10", "img")(pair).items()})
    with pytest.warns(UserWarning, match=r"cifar10 \(Parquet\): not a readable copy"):
        assert rows(*public.fetch(shrunk(CIFAR10))[0].pair) == rows(*pair)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (x[1:], y[1:]), "a partial copy, with 19 training images and 10 test images .* has 20 and 10"),
        (lambda x, y: (x, y[1:]), "numbers of images and labels differ"),
        (lambda x, y: (x, y + 1), "labels are not Fashion-MNIST's"),
        (lambda x, y: (x // 4, y), "these images are not Fashion-MNIST"),
    ],
)
def test_wrong_content_is_refused_and_not_kept(data_folder, noise, spoil, message):
    train, test = noise((1, 28, 28), 10)
    write(data_folder, idx("fashion-mnist")([Labelled(*spoil(*train)), test]))
    with pytest.raises(FileNotFoundError, match=message):
        public.fetch(shrunk(FASHION_MNIST, brightness=127.5))
    assert not (data_folder.parent / "cache").exists()


def test_a_copy_that_lacks_a_file_is_called_partial(data_folder, noise):
    files = parquet("cifar100", "img", "fine_label")(noise((3, 32, 32), 2))
    write(data_folder, {name: raw for name, raw in files.items() if "train" in name})
    with pytest.raises(FileNotFoundError, match=r"a partial copy, which lacks test-\*.parquet"):
        load("split-cifar100")


def hashed(data, label):
    """The class's different images, in the order of their hashes."""
    return sorted(set(map(bytes, data.images[data.labels == label])), key=lambda raw: hashlib.sha256(raw).digest())


@pytest.mark.parametrize("whole", [True, False])
def test_a_few_images_of_each_class_by_one_rule_from_any_copy(data_folder, noise, whole):
    train, test = noise((1, 28, 28), 10, (6, 3))
    write(data_folder, idx("mnist")([train, test]))
    dataset = shrunk(MNIST, counts=(60, 30) if whole else (600, 100))
    [(pair, origin)] = public.fetch(dataset, per_class=(4, 2))
    assert ("a partial copy" in origin) != whole
    assert all(len(set(turn)) == 10 for side in pair for turn in side.labels.reshape(-1, 10))
    assert rows(pair[0]) == sorted((label, raw) for label in range(10) for raw in hashed(train, label)[-4:])
    assert rows(pair[1]) == sorted((label, raw) for label in range(10) for raw in hashed(test, label)[:2])

    shutil.rmtree(data_folder / "mnist")
    with nullcontext() if whole else pytest.raises(FileNotFoundError):  # a part never stands in for the whole
        public.fetch(dataset)


def test_a_few_images_come_alike_from_unsplit_files_and_from_their_decoded_copy(data_folder, noise):
    write(data_folder, notmnist_tar(noise((1, 32, 32), 10, (6, 3))))
    dataset = shrunk(NOTMNIST, counts=(60, 30))
    from_files = public.fetch(dataset, per_class=(4, 2))
    shutil.rmtree(data_folder.parent / "cache")
    public.fetch(dataset)
    shutil.rmtree(data_folder / "notmnist")
    np.testing.assert_equal(public.fetch(dataset, per_class=(4, 2)), from_files)


def test_a_repeated_image_is_taken_once_and_too_few_are_counted(data_folder, noise):
    train, test = noise((1, 28, 28), 10, (5, 2))
    train.images[np.flatnonzero(train.labels == 7)[:2]] = test.images[test.labels == 7]
    write(data_folder, idx("mnist")([train, test]))
    [(pair, _)] = public.fetch(shrunk(MNIST), per_class=(3, 2))
    assert len({raw for _, raw in rows(*pair)}) == 50
    with pytest.raises(FileNotFoundError, match=r"needs 4 training and 2 test .* '7' gives 3 and 2. 1 of the 10"):
        public.fetch(shrunk(MNIST), per_class=(4, 2))


@pytest.mark.parametrize(("name", "per_class"), [("split-miniimagenet", (150, 20)), ("five-datasets", (300, 50))])
def test_a_small_benchmark_has_the_tasks_of_the_papers(monkeypatch, noise, name, per_class):
    asked = []

    def fetch(*datasets, per_class):
        asked.append({per_class})
        pairs = (noise(d.content.shape, len(d.content.class_names), seed=seed) for seed, d in enumerate(datasets))
        return [public.Loaded(pair, "noise") for pair in pairs]

    monkeypatch.setattr(catalogue, "fetch", fetch)
    full, small = load(name), load(f"{name}-small")
    assert (small.name, asked) == (f"{name}-small", [{None}, {per_class}])
    for theirs, ours in zip(full.tasks, small.tasks, strict=True):
        assert (ours.name, ours.class_names) == (theirs.name, theirs.class_names)
        images, labels = theirs.test.take()
        scaled = torch.nn.functional.avg_pool2d(images, 3 if "imagenet" in name else 1)
        torch.testing.assert_close(ours.test.take(), (scaled, labels), atol=0.5 / 57, rtol=0)  # half a grey level


def test_a_pickle_cannot_call_a_function(data_folder):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(data_folder / "called"),)

    write(data_folder, dict.fromkeys(["mini-imagenet/train.pkl", "mini-imagenet/test.pkl"], pickle.dumps(Call())))
    with pytest.raises(FileNotFoundError, match=r"refused to load \w+\.mkdir"):
        load("split-miniimagenet")
    assert not (data_folder / "called").exists()


def test_the_error_says_where_to_put_each_missing_data_set(data_folder):
    with pytest.raises(FileNotFoundError) as error:
        load("five-datasets")
    for title, folder in [("CIFAR-10", "cifar10"), ("Fashion-MNIST", "FashionMNIST/raw"), ("notMNIST", "notmnist")]:
        assert f"For {title}, put in {data_folder / folder}:" in str(error.value)


def test_downloads_bear_the_names_that_are_looked_for(tmp_path):
    for dataset in [CIFAR100, MINI_IMAGENET, *catalogue.FIVE_DATASETS]:
        mirrors = [source for source in dataset.sources if source.remotes]
        assert len(mirrors) >= 2
        for number, source in enumerate(mirrors):
            folder = tmp_path / dataset.title / str(number)
            write(folder, {remote.name: b"" for remote in source.remotes})
            assert [path.name for path in public._matches(source, folder)] == [remote.name for remote in source.remotes]


def test_addresses_and_checksums_are_torchvisions():
    from torchvision import datasets

    theirs = {(d.filename, d.url, d.tgz_md5) for d in (datasets.CIFAR10, datasets.CIFAR100)}
    theirs |= {(name, url, md5) for url, name, md5 in map(datasets.SVHN.split_list.get, ("train", "test"))}
    for d in (datasets.MNIST, datasets.FashionMNIST):
        theirs |= {(name, mirror + name, md5) for name, md5 in d.resources for mirror in d.mirrors}
    remotes = [r for d in (CIFAR10, CIFAR100, MNIST, FASHION_MNIST, SVHN) for s in d.sources for r in s.remotes]
    ours = {(name, url, checksum[4:]) for name, url, checksum in remotes if checksum and checksum.startswith("md5:")}
    assert len(ours) == 12
    assert ours <= theirs


@pytest.fixture
def serve(monkeypatch):
    """Hands the given pairs to the benchmarks in place of the real data sets."""
    return lambda *pairs: monkeypatch.setattr(
        catalogue, "fetch", lambda *_, **__: [public.Loaded(p, "noise") for p in pairs]
    )


@pytest.mark.parametrize(
    ("name", "tasks", "number", "labels", "white"),
    [
        ("split-cifar100", 20, 3, range(15, 20), (255 - 125.3) / 63),
        ("split-cifar100-10", 10, 9, range(90, 100), (255 - 125.3) / 63),
        ("cifar100-sup", 20, 0, [4, 30, 55, 72, 95], 1),
        ("cifar100-sup", 20, 13, [26, 45, 77, 79, 99], 1),
        ("split-miniimagenet", 20, 0, [61, 49, 86, 78, 5], (1 - 0.485) / 0.229),
    ],
)
def test_a_task_holds_the_classes_of_the_papers(serve, noise, name, tasks, number, labels, white):
    pair = noise((3, 4, 4), 100)
    pair[0].images[:, 0, 0, 0] = 255
    serve(pair)
    with torch.device("meta"):
        benchmark = load(name)
    assert benchmark.class_counts == (100 // tasks,) * tasks
    assert len({name for task in benchmark.tasks for name in task.class_names}) == 100
    task = benchmark.tasks[number]
    for split, data in zip((task.train, task.test), pair, strict=True):
        for local, label in enumerate(labels):
            np.testing.assert_array_equal(split.images[split.labels == local], data.images[data.labels == label])
    assert task.train.take()[0][0, 0, 0, 0].item() == pytest.approx(white)


def test_five_datasets_pads_grey_images_and_refuses_a_data_set_twice(serve, noise):
    pairs = [noise(dataset.content.shape, 10, seed=seed) for seed, dataset in enumerate(catalogue.FIVE_DATASETS)]
    serve(*pairs)
    benchmark = load.__wrapped__("five-datasets")
    assert [task.name for task in benchmark.tasks] == ["CIFAR-10", "MNIST", "SVHN", "Fashion-MNIST", "notMNIST"]
    assert {task.test.images.shape for task in benchmark.tasks} == {(10, 3, 32, 32)}
    expected = np.zeros((20, 3, 32, 32))
    expected[:, :, 2:30, 2:30] = pairs[3][0].images / 255
    np.testing.assert_allclose(benchmark.tasks[3].train.take()[0], (expected - 0.2190) / 0.3318, atol=1e-5)

    serve(*pairs[:3], pairs[1], pairs[4])
    with pytest.raises(ValueError, match="MNIST and Fashion-MNIST hold the same images"):
        load.__wrapped__("five-datasets")


@pytest.mark.skipif(not (DEBIAN_DATA / "fashion-mnist").is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_real_fashion_mnist_holds_the_bundled_sample(monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_DATA", str(DEBIAN_DATA))
    [((_, test), _)] = public.fetch(sources.FASHION_MNIST)
    sample = fashion_sample().test
    assert set(rows(Labelled(sample.images.numpy(), sample.labels.numpy()))) <= set(rows(test))


@pytest.mark.skipif(not any(REAL_DATA.glob("cifar*100*")), reason="needs CIFAR-100 in CLTOOLKIT_DATA")
def test_real_cifar100_has_the_documented_fingerprints(monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_DATA", str(REAL_DATA))
    found = [load(name).fingerprint for name in ("split-cifar100", "split-cifar100-10", "cifar100-sup")]
    assert found == ["5e42e7cdcbffa64c", "7e94f499ccbf563c", "0c96a8e555d07c00"]
