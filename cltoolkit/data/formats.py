"""Readers for the files in which the public data sets come. Nothing is unpacked to disk; pickles are restricted."""

import codecs
import collections
import gzip
import io
import pickle
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from cltoolkit.data import layout
from cltoolkit.data.inputs import Decoder, read_sides
from cltoolkit.data.labelled import Labelled
from cltoolkit.data.labels import check_same_classes, some


class Content(NamedTuple):
    """What a data set holds. Readers follow it, and what they return is checked against it."""

    shape: tuple[int, int, int]
    class_names: tuple[str, ...]
    counts: tuple[int, int]  # training and test images
    brightness: float | None = None  # the mean training pixel, 0..255: it tells MNIST from Fashion-MNIST
    slack: int = 0  # by how many images the counts differ between copies


# Each reader takes the Content and then its files, and returns [training, test], or [all] if the files have no split.
Splits = list[Labelled]


def parquet(content: Content, *files: Path) -> Splits:
    """Hugging Face's shards: train-*.parquet, and the others as the test split."""
    import pyarrow.parquet as pq

    sides: list[list[tuple[IO[bytes], int]]] = [[], []]
    for path in files:
        sides[not path.name.startswith("train")] += [
            (io.BytesIO(_column(row, "img", "image")["bytes"]), _column(row, "fine_label", "label"))
            for row in pq.read_table(path).to_pylist()
        ]
    return _decoded(content, sides)


def class_folders(content: Content, *files: Path) -> Splits:
    """One folder per class, named by its label or its name. `files` are the folders in the data set's own."""
    listings = layout.list_classes(files[0].parent)
    check_same_classes(listings[0], listings[-1])
    names = list(listings[0])
    if len(names) != len(content.class_names):
        raise ValueError(f"there are {len(names)} class folders, not {len(content.class_names)}")
    if set(names) == set(content.class_names):
        names = list(content.class_names)
    elif not all(name.lstrip("n").isdigit() for name in names):  # labels, or ImageNet's n01532829
        raise ValueError(f"the class folders must be named by their labels, or {some(content.class_names)}")
    return _decoded(content, [[(path, n) for n, name in enumerate(names) for path in side[name]] for side in listings])


def cifar_batches(content: Content, *files: Path) -> Splits:
    """CIFAR's pickles, loose or in their archive. A row is three colour planes, not interleaved RGB."""
    members = _members(files[0]) if len(files) == 1 else ((path, path.read_bytes()) for path in files)
    parts: dict[str, Splits] = {"train": [], "test": []}
    for path, raw in members:
        if path.name.startswith(("train", "data_batch", "test")):
            batch = _unpickle(io.BytesIO(raw))
            part = _labelled(batch["data"].reshape(-1, *content.shape), _column(batch, "fine_labels", "labels"))
            parts["test" if path.name.startswith("test") else "train"].append(part)
    return [_joined(found) for found in parts.values()]


def idx(content: Content, *files: Path) -> Splits:
    """MNIST's four files, gzipped or not: training images and labels, then test images and labels."""
    arrays = []
    for path in {path.name.removesuffix(".gz"): path for path in files}.values():
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if raw[:3] != b"\0\0\x08":
            raise ValueError(f"{path.name} is not an IDX file")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        arrays.append(np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape))
    return [_labelled(images[:, None], labels) for images, labels in (arrays[:2], arrays[2:])]


def svhn_matlab(content: Content, *files: Path) -> Splits:
    from scipy.io import loadmat

    parts = (loadmat(path) for path in files)
    return [_labelled(part["X"].transpose(3, 2, 0, 1), part["y"].ravel() % 10) for part in parts]  # 10 is digit 0


def notmnist_pickles(content: Content, archive: Path) -> Splits:
    members = {path.name: raw for path, raw in _members(archive)}
    parts = (_unpickle(io.BytesIO(members[f"notmnist_{split}.pkl"])) for split in ("train", "test"))
    return [_labelled(part["features"], part["labels"]) for part in parts]


def notmnist_archive(content: Content, archive: Path) -> Splits:
    # The original holds two empty files. The count of what is left is checked.
    files = [(path, raw) for path, raw in _members(archive) if path.suffix == ".png" and raw]
    return _decoded(content, [[(io.BytesIO(raw), content.class_names.index(path.parent.name)) for path, raw in files]])


def few_shot_pickles(content: Content, *files: Path) -> Splits:
    """Mini-ImageNet as made for few-shot learning, where each file has classes of its own."""
    classes: dict[str, np.ndarray] = {}
    for part in map(_unpickle_file, files):
        classes |= {name: part["image_data"][list(rows)] for name, rows in part["class_dict"].items()}
    ordered = (classes[name].transpose(0, 3, 1, 2) for name in sorted(classes))
    return [_joined([_labelled(images, [label] * len(images)) for label, images in enumerate(ordered)])]


def split_pickles(content: Content, *files: Path) -> Splits:
    """Mini-ImageNet as split for Adversarial Continual Learning."""
    parts = map(_unpickle_file, files)
    return [_labelled(np.asarray(part["images"]).transpose(0, 3, 1, 2), part["labels"]) for part in parts]


def _decoded(content: Content, sides: list[Any]) -> Splits:
    """From the (file, label) of each side's images."""
    return [_labelled(*side) for side in read_sides(sides, Decoder(content.shape[1:], content.shape[0]))]


def _labelled(images: Any, labels: Any) -> Labelled:
    return Labelled(np.asarray(images), np.asarray(labels, dtype=np.int64).ravel())


def _joined(parts: Splits) -> Labelled:
    return Labelled(*map(np.concatenate, zip(*parts, strict=True)))


def _column(row: dict[str, Any], *names: str) -> Any:
    for name in names:
        if name in row:
            return row[name]
    raise ValueError(f"there is no column {' or '.join(names)}")


def _members(archive: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            yield from ((PurePosixPath(name), zipped.read(name)) for name in zipped.namelist())
    else:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield PurePosixPath(member.name), file.read()


class _ArraysOnly(pickle.Unpickler):
    """Builds arrays and plain containers. Any other name in the file is refused, and nothing is imported."""

    def find_class(self, module: str, name: str) -> Any:
        example = np.zeros(1)
        allowed = {  # NumPy has moved these between releases, so we ask an array where they are now
            ("numpy", "_reconstruct"): example.__reduce__()[0],
            ("numpy", "_frombuffer"): example.__reduce_ex__(5)[0],
            ("numpy", "scalar"): example[0].__reduce__()[0],
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("_codecs", "encode"): codecs.encode,
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("collections", "defaultdict"): collections.defaultdict,
            ("builtins", "list"): list,
            ("__builtin__", "list"): list,
        }
        if (key := (module.partition(".")[0], name)) not in allowed:
            raise pickle.UnpicklingError(f"refused to load {module}.{name}: a data file should hold only arrays")
        return allowed[key]


def _unpickle(file: IO[bytes]) -> Any:
    return _ArraysOnly(file, encoding="latin1").load()  # the encoding reads Python 2's files


def _unpickle_file(path: Path) -> Any:
    with path.open("rb") as file:
        return _unpickle(file)
