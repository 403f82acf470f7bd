"""Gets a public data set: from a data folder, else from the decoded copy in the cache, else by download."""

import hashlib
import io
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltoolkit.data.content import check_copy
from cltoolkit.data.download import download
from cltoolkit.data.labelled import Labelled, Pair, canonical, few, hold_out
from cltoolkit.data.sources import DataSet, Source
from cltoolkit.files import cache_folder, check_header, header, write_atomically

KIND, VERSION = "decoded data set", 1


class Loaded(NamedTuple):
    pair: Pair  # in an order that the pixels decide
    origin: str


def fetch(*datasets: DataSet) -> list[Loaded]:
    """The data sets, checked. If one cannot be had, FileNotFoundError says what to do for all that are missing."""
    problems: list[str] = []
    folders = _data_folders()
    found = {dataset: _on_disk(dataset, folders, problems) for dataset in datasets}
    for dataset in datasets:
        found[dataset] = found[dataset] or _downloaded(dataset, problems)
        if found[dataset] is None:
            advice = [line for missing in datasets if found[missing] is None for line in _advice(missing, folders[0])]
            raise FileNotFoundError(
                "\n".join([f"Could not get {dataset.title}.", *(f"  {problem}" for problem in problems), *advice])
                + "\nTo use another folder, name it in CLTOOLKIT_DATA. The Fashion-MNIST benchmarks need no download."
            )
    for problem in problems:
        warnings.warn(f"Used another source in place of {problem}", stacklevel=2)
    return [loaded for dataset in datasets if (loaded := found[dataset])]


def where_found(dataset: DataSet) -> Path | None:
    """The first place that has files under this data set's names. It reads none of them."""
    found = (place for source, place in _places(dataset, _data_folders()) if _matches(source, place))
    return next(found, _copy_path(dataset) if _copy_path(dataset).exists() else None)


def _places(dataset: DataSet, folders: list[Path]) -> list[tuple[Source, Path]]:
    return [(source, root / inner) for root in folders for source in dataset.sources for inner in source.folders]


def _data_folders() -> list[Path]:
    folders = [cache_folder() / "data"]
    if chosen := os.environ.get("CLTOOLKIT_DATA"):
        folders.insert(0, Path(chosen).expanduser().absolute())
        if not folders[0].is_dir():
            warnings.warn(f"CLTOOLKIT_DATA names {folders[0]}, which is not a folder.", stacklevel=3)
    return folders


def _on_disk(dataset: DataSet, folders: list[Path], problems: list[str]) -> Loaded | None:
    for source, place in _places(dataset, folders):
        try:
            if files := _matches(source, place):
                stamp = _stamp(files)
                return _read_copy(dataset, stamp) or _decode(dataset, source, files, stamp)
            if 0 < len(absent := [p for p in source.patterns if not any(place.glob(p))]) < len(source.patterns):
                raise ValueError(f"a partial copy, which lacks {' and '.join(absent)}")
        except Exception as error:  # each format's library has errors of its own
            problems.append(f"{place} ({source.label}): {error}")
    return _read_copy(dataset, stamp=None) or _wanted_part(dataset, _read_copy(_whole(dataset), stamp=None))


def _downloaded(dataset: DataSet, problems: list[str]) -> Loaded | None:
    if os.environ.get("CLTOOLKIT_OFFLINE", "0") not in ("", "0"):
        problems.append("No usable copy was found, and CLTOOLKIT_OFFLINE forbids downloads.")
        return None
    for source in (source for source in dataset.sources if source.remotes):
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            # Only the checked, decoded copy outlives this folder, so a bad download cannot be found later.
            with tempfile.TemporaryDirectory(".partial", "download-", cache_folder()) as folder:
                for remote in source.remotes:
                    download(remote.url, Path(folder, remote.name), remote.checksum)
                files = _matches(source, Path(folder))
                return _wanted_part(dataset, _decode(_whole(dataset), source, files, stamp="downloaded"))
        except Exception as error:
            problems.append(f"{source.remotes[0].url}: {error}")
    return None


def _advice(dataset: DataSet, folder: Path) -> list[str]:
    lines: list[str] = []
    for source in (source for source in dataset.sources if source.remotes):
        lines.append(f"{'Or' if lines else f'For {dataset.title},'} put in {folder / source.folders[0]}:")
        lines += [f"  {remote.name} from {remote.url}" for remote in source.remotes]
    return lines


def _matches(source: Source, place: Path) -> list[Path]:
    groups = [[path for path in sorted(place.glob(pattern)) if path.name[0] != "."] for pattern in source.patterns]
    return [path for group in groups for path in group] if all(groups) else []


def _stamp(files: list[Path]) -> str:
    """Changes when a file is replaced, or a class folder gains or loses an image."""
    paths = files + [inner for path in files if path.is_dir() for inner in sorted(path.glob("*/"))]
    facts = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _decode(dataset: DataSet, source: Source, files: list[Path], stamp: str) -> Loaded:
    content = dataset.content
    try:
        splits = source.read(content, *files)
    except Exception as error:
        raise ValueError(f"not a readable copy of {dataset.title} ({type(error).__name__}: {error})") from error
    if any(len(split.images) != len(split.labels) for split in splits):
        raise ValueError("the numbers of images and labels differ")
    splits = [canonical(splits.pop(0)) for _ in range(len(splits))]  # frees each unsorted copy in turn
    origin = f"{dataset.title} ({source.label})"
    if dataset.per_class:
        if sum(len(split.labels) for split in splits) < sum(content.counts) - content.slack:
            origin = f"{dataset.title} ({source.label}; a partial copy)"
        pair = few(splits[0], splits[-1], dataset.per_class)
    elif len(splits) == 1:
        pair = hold_out(splits.pop(), content.counts[1] / sum(content.counts))
    else:
        pair = splits[0], splits[1]
    check_copy(pair, dataset)
    loaded = Loaded(pair, origin)
    _write_copy(dataset, loaded, stamp)
    return loaded


def _whole(dataset: DataSet) -> DataSet:
    return dataset._replace(per_class=None)


def _wanted_part(dataset: DataSet, whole: Loaded | None) -> Loaded | None:
    if whole is None or dataset.per_class is None:
        return whole
    pair = few(*whole.pair, dataset.per_class)
    check_copy(pair, dataset)
    return Loaded(pair, whole.origin)


def _copy_path(dataset: DataSet) -> Path:
    part = "-{}+{}".format(*dataset.per_class) if dataset.per_class else ""
    return cache_folder() / "decoded" / f"{dataset.title.lower()}{part}.npz"


def _write_copy(dataset: DataSet, loaded: Loaded, stamp: str) -> None:
    about = json.dumps(header(KIND, VERSION) | {"origin": loaded.origin, "stamp": stamp})
    buffer = io.BytesIO()
    np.savez(buffer, *loaded.pair[0], *loaded.pair[1], about=about)
    try:
        write_atomically(_copy_path(dataset), buffer.getvalue())
    except OSError as error:
        warnings.warn(
            f"Could not keep a decoded copy ({error}). Set CLTOOLKIT_CACHE to a folder with room.", stacklevel=2
        )


def _read_copy(dataset: DataSet, stamp: str | None) -> Loaded | None:
    """The decoded copy, if it is sound and was made from files with this stamp. None accepts any stamp."""
    try:
        with _copy_path(dataset).open("rb") as file, np.load(file) as stored:
            about = json.loads(stored["about"].item())
            check_header(about, KIND, VERSION, file.name)
            if stamp not in (None, about["stamp"]):
                return None
            arrays = [stored[f"arr_{index}"] for index in range(4)]  # reading checks the archive's CRC
    except Exception:  # absent or damaged: it is made again
        return None
    return Loaded((Labelled(*arrays[:2]), Labelled(*arrays[2:])), about["origin"])
