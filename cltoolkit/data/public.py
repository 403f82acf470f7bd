"""Gets a public data set: from a data folder, else from the decoded copy in the cache, else by download."""

import hashlib
import io
import json
import os
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltoolkit.data.formats import Splits
from cltoolkit.data.labelled import Labelled, Pair, canonical, few, hold_out
from cltoolkit.data.sources import HUB, DataSet, Remote, Source
from cltoolkit.progress import progress
from cltoolkit.storage import cache_folder, check_header, header, write_atomically
from cltoolkit.version import __version__

PerClass = tuple[int, int] | None  # how many training and test images of a class are wanted, if not all

KIND, VERSION = "decoded data set", 1
TIMEOUT = 30.0  # seconds without a byte
ATTEMPTS = 3
LONGEST_WAIT = 60  # seconds, whatever a busy host asks for


class Loaded(NamedTuple):
    pair: Pair  # in an order that the pixels decide
    origin: str


def fetch(*datasets: DataSet, per_class: PerClass = None) -> list[Loaded]:
    """The data sets, checked. If one cannot be had, FileNotFoundError says what to do for all that are missing."""
    problems: list[str] = []
    found = {dataset: _on_disk(dataset, per_class, problems) for dataset in datasets}
    for dataset in datasets:
        found[dataset] = found[dataset] or _downloaded(dataset, per_class, problems)
        if found[dataset] is None:
            advice = [line for missing in datasets if found[missing] is None for line in _advice(missing)]
            raise FileNotFoundError(
                "\n".join([f"Could not get {dataset.title}.", *(f"  {problem}" for problem in problems), *advice])
                + "\nTo use another folder, name it in CLTOOLKIT_DATA. The Fashion-MNIST benchmarks need no download."
            )
    for problem in problems:
        warnings.warn(f"Used another source in place of {problem}", stacklevel=2)
    return [loaded for dataset in datasets if (loaded := found[dataset])]


def where_found(dataset: DataSet) -> Path | None:
    """The first place that has files under this data set's names. It reads none of them."""
    found = (place for source, place in _places(dataset) if _matches(source, place))
    return next(found, _copy_path(dataset) if _copy_path(dataset).exists() else None)


def _data_folders() -> list[Path]:
    folders = [cache_folder() / "data"]
    if chosen := os.environ.get("CLTOOLKIT_DATA"):
        folders.insert(0, Path(chosen).expanduser().absolute())
        if not folders[0].is_dir():
            warnings.warn(f"CLTOOLKIT_DATA names {folders[0]}, which is not a folder.", stacklevel=1)
    return folders


def _places(dataset: DataSet) -> list[tuple[Source, Path]]:
    return [(form, root / inner) for root in _data_folders() for form in dataset.sources for inner in form.folders]


def _matches(source: Source, place: Path) -> list[Path]:
    groups = [[path for path in sorted(place.glob(pattern)) if path.name[0] != "."] for pattern in source.patterns]
    return [path for group in groups for path in group] if all(groups) else []


def _on_disk(dataset: DataSet, per_class: PerClass, problems: list[str]) -> Loaded | None:
    for source, place in _places(dataset):
        try:
            if files := _matches(source, place):
                copy = next(_copies(dataset, stamp := _stamp(files)), None)
                return _cut(dataset, per_class, *copy) if copy else _decode(dataset, per_class, source, files, stamp)
            if 0 < len(absent := [p for p in source.patterns if not any(place.glob(p))]) < len(source.patterns):
                raise ValueError(f"a partial copy, which lacks {' and '.join(absent)}")
        except Exception as error:  # each format's library has errors of its own
            problems.append(f"{place} ({source.label}): {error}")
    for copy in _copies(dataset):  # its files may be gone
        with suppress(ValueError):
            return _cut(dataset, per_class, *copy)
    return None


def _downloaded(dataset: DataSet, per_class: PerClass, problems: list[str]) -> Loaded | None:
    if os.environ.get("CLTOOLKIT_OFFLINE", "0") not in ("", "0"):
        problems.append("No usable copy was found, and CLTOOLKIT_OFFLINE forbids downloads.")
        return None
    for number, source in enumerate(source for source in dataset.sources if source.remotes):
        if number:
            print(f"The first source of {dataset.title} failed. Trying {source.remotes[0].url}, which may be slow.")
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            # Only the checked, decoded copy outlives this folder, so a bad download cannot be found later.
            with tempfile.TemporaryDirectory(".partial", "download-", cache_folder()) as folder:
                for remote in source.remotes:
                    _download(remote, folder)
                return _decode(dataset, per_class, source, _matches(source, Path(folder)), stamp="downloaded")
        except Exception as error:
            problems.append(f"{source.remotes[0].url}: {error}")
    return None


def _download(remote: Remote, folder: str) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")  # below that, it gives advice meant for programmers
    url = remote.url.replace(HUB, (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/"))
    downloader = partial(pooch.HTTPDownloader, timeout=TIMEOUT, headers={"User-Agent": f"cltoolkit/{__version__}"})
    for attempt in range(1, ATTEMPTS + 1):
        try:
            with progress(remote.name, total=1, unit="B", unit_scale=True) as bar:  # pooch sets the total
                pooch.retrieve(url, remote.checksum, remote.name, folder, downloader=downloader(bar, 2**14))
            return
        except requests.RequestException as error:
            reply = error.response  # None if the connection failed
            if attempt == ATTEMPTS or (reply is not None and reply.status_code < 500 and reply.status_code != 429):
                raise
            asked = "" if reply is None else reply.headers.get("Retry-After", "")
            time.sleep(min(int(asked), LONGEST_WAIT) if asked.isdigit() else 2 * attempt)


def _advice(dataset: DataSet) -> list[str]:
    lines: list[str] = []
    for source in (source for source in dataset.sources if source.remotes):
        lines.append(f"{'Or' if lines else f'For {dataset.title},'} put in {_data_folders()[0] / source.folders[0]}:")
        lines += [f"  {remote.name} from {remote.url}" for remote in source.remotes]
    return lines


def _decode(dataset: DataSet, per_class: PerClass, source: Source, files: list[Path], stamp: str) -> Loaded:
    """Read the files, and if they hold what is wanted, keep a decoded copy of them."""
    try:
        splits = source.read(dataset.content, *files)
    except Exception as error:
        raise ValueError(f"not a readable copy of {dataset.title} ({type(error).__name__}: {error})") from error
    if any(len(split.images) != len(split.labels) for split in splits):
        raise ValueError("the numbers of images and labels differ")
    splits = [canonical(splits.pop(0)) for _ in range(len(splits))]  # frees each unsorted copy in turn
    whole = _is_whole(dataset, splits)
    origin = f"{dataset.title} ({source.label if whole else f'{source.label}; a partial copy'})"
    loaded, buffer = _cut(dataset, per_class, splits, origin), io.BytesIO()
    about = json.dumps(header(KIND, VERSION) | {"origin": origin, "stamp": stamp})
    np.savez(buffer, *(array for split in splits for array in split), about=about)
    try:
        write_atomically(_copy_path(dataset, whole), buffer.getvalue())
    except OSError as error:
        warnings.warn(f"Could not keep a decoded copy ({error}). Name another CLTOOLKIT_CACHE.", stacklevel=1)
    return loaded


def _cut(dataset: DataSet, per_class: PerClass, splits: Splits, origin: str) -> Loaded:
    """The wanted images of a copy, once it has been shown to be this data set and to have enough of them."""
    title, content, classes = dataset.title, dataset.content, len(dataset.content.class_names)
    for images, labels in splits:
        if images.dtype != np.uint8 or images.shape[1:] != content.shape:
            raise ValueError(f"found {images.dtype} {images.shape[1:]} where {title} has uint8 {content.shape}")
        if not np.array_equal(np.unique(labels), range(classes)):
            raise ValueError(f"the labels are not {title}'s, which run from 0 to {classes - 1}")
    pair = splits[0], splits[-1]
    if per_class:
        pair = few(*pair, per_class)
    elif len(splits) == 1:
        pair = hold_out(splits[0], content.counts[1] / sum(content.counts))
    counts = np.array([np.bincount(labels, minlength=classes) for _, labels in pair])  # (2, classes)
    if per_class and (short := (per_class - counts.T).sum(1)).any():
        worst = short.argmax()
        raise ValueError(
            f"too few images: each class needs {per_class[0]} training and {per_class[1]} test images, all different, "
            f"but {content.class_names[worst]!r} gives {counts[0, worst]} and {counts[1, worst]}. "
            f"{np.count_nonzero(short)} of the {classes} classes fall short"
        )
    if not per_class and abs((found := counts.sum(1)) - content.counts).max() > content.slack:
        raise ValueError(
            f"{'another split or version' if _is_whole(dataset, splits) else 'a partial copy'}, with {found[0]:,} "
            f"training images and {found[1]:,} test images where {title} has {content.counts[0]:,} and "
            f"{content.counts[1]:,}"
        )
    tolerance = 15 if per_class else 2  # grey levels. A part strays further, but MNIST and Fashion-MNIST are 40 apart.
    if content.brightness is not None and abs((mean := pair[0].images.mean()) - content.brightness) > tolerance:
        raise ValueError(f"these images are not {title}: their mean pixel is {mean:.1f}, not {content.brightness}")
    return Loaded(pair, origin)


def _is_whole(dataset: DataSet, splits: Splits) -> bool:
    return sum(len(split.labels) for split in splits) >= sum(dataset.content.counts) - dataset.content.slack


def _stamp(files: list[Path]) -> str:
    """Changes when a file is replaced, or a class folder gains or loses an image."""
    paths = files + [inner for path in files if path.is_dir() for inner in sorted(path.glob("*/"))]
    facts = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _copy_path(dataset: DataSet, whole: bool = True) -> Path:
    return cache_folder() / "decoded" / (dataset.title.lower() + (".npz" if whole else "-partial.npz"))


def _copies(dataset: DataSet, stamp: str | None = None) -> Iterator[tuple[Splits, str]]:
    """The splits and the origin of each sound decoded copy; with `stamp`, only of those made from such files."""
    for whole in (True, False):
        try:
            with _copy_path(dataset, whole).open("rb") as file, np.load(file) as stored:
                about = json.loads(stored["about"].item())
                check_header(about, KIND, VERSION, file.name)
                if stamp not in (None, about["stamp"]):
                    continue
                arrays = [stored[f"arr_{index}"] for index in range(len(stored) - 1)]  # reading checks the CRC
        except Exception:  # absent or damaged: it is made again
            continue
        yield list(map(Labelled, arrays[::2], arrays[1::2])), about["origin"]
