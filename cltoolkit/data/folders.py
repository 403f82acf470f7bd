"""Folders of images as people have them: find the splits and the classes, pass over the clutter, read the rest."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cltoolkit.data.labelled import Labelled
from cltoolkit.data.pixels import Size, read_image
from cltoolkit.data.progress import progress

Listing = dict[str, list[Path]]  # class name -> its files

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # the first that exists is used
CLUTTER_NAMES = ("__macosx", "__pycache__", "@eadir", "icon\r")
CLUTTER_SUFFIXES = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".xml", ".py", ".ipynb")


def list_classes(root: Path) -> list[Listing]:
    """The files of each class: one listing, or two if `root` has a training and a test folder. Opens no image."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. Give a folder that holds one subfolder of images per class.")
    splits = _find_splits(root)
    listings = [_list_split(split) for split in splits]
    if len(listings) == 2:
        check_same_classes(listings[0], listings[1], str(splits[0]), str(splits[1]))
    return listings


def read_classes(listings: Sequence[Listing], names: Sequence[str], size: Size, channels: int = 3) -> list[Labelled]:
    """Decode the classes in `names`, labelled by their place there. Unreadable files are counted in one warning."""
    splits, skipped = [], []
    for listing in listings:
        files = [(path, label) for label, name in enumerate(names) for path in listing[name]]
        images = np.empty((len(files), channels, *size), dtype=np.uint8)
        labels: list[int] = []
        for path, label in progress("Reading images", files):
            try:
                images[len(labels)] = read_image(path, size, channels)
                labels.append(label)
            except Exception:  # Pillow's decoders share no type of error
                skipped.append(f"{path.parent.name}/{path.name}")
        if lost := [names[label] for label in sorted(set(range(len(names))) - set(labels))]:
            raise ValueError(
                f"No file of class {some(lost)} is a readable image, {listing[lost[0]][0]} for one. "
                "Convert the files to PNG or JPEG, or remove the class."
            )
        splits.append(Labelled(images[: len(labels)], np.array(labels, dtype=np.int64)))
    if skipped:
        warnings.warn(
            f"Skipped {len(skipped)} file(s) that could not be read as images: {some(skipped)}.", stacklevel=3
        )
    return splits


def check_same_classes(train: Iterable[object], test: Iterable[object], first: str, second: str) -> None:
    one, other = set(train), set(test)
    sides = ((first, one - other), (second, other - one))
    if gaps := [f"only {place} has {some(sorted(extra, key=natural))}" for place, extra in sides if extra]:
        raise ValueError(f"Training and test images must have the same classes, but {' and '.join(gaps)}.")


def natural(name: object) -> tuple[list[object], str]:
    """A sort key that ignores case and puts 2 before 10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def some(names: Sequence[object], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def _find_splits(root: Path) -> list[Path]:
    folders, files = _entries(root)
    train, test = (_named(folders, names) for names in (TRAIN_NAMES, TEST_NAMES))
    if train and _holds_classes(train, has_partner=test is not None):
        splits = [train, test] if test else [train]
        _warn_unused([path for path in folders + files if path not in splits], root)
        return splits
    if len(folders) == 1 and _holds_classes(folders[0]):
        return _find_splits(folders[0])  # unpacking an archive often adds a level
    return [root]


def _holds_classes(folder: Path, has_partner: bool = False) -> bool:
    # A folder called "train" that holds pictures is a class, like "car" beside it.
    folders, files = _entries(folder)
    return bool(folders) and (has_partner or len(files) < len(folders))


def _named(folders: list[Path], names: Sequence[str]) -> Path | None:
    return next((folder for name in names for folder in folders if folder.name.lower() == name), None)


def _list_split(split: Path) -> Listing:
    folders, files = _entries(split)
    if not folders:
        raise ValueError(f"{split} has no class folders. Put each class's images in a subfolder named after it.")
    _warn_unused(files, split)
    listing: Listing = {}
    for folder in folders:
        # macOS stores an accent apart from its letter, and old archives hold names that are not UTF-8.
        name = unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))
        listing.setdefault(name, []).extend(_files_under(folder))
    if empty := [name for name, found in listing.items() if not found]:
        raise ValueError(f"Class {some(empty)} in {split} has no images. Add some, or remove the folder.")
    return {name: listing[name] for name in sorted(listing, key=natural)}


def _files_under(folder: Path) -> list[Path]:
    folders, files = _entries(folder)
    return files + [path for inner in folders if not inner.is_symlink() for path in _files_under(inner)]


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files that are not clutter."""
    folders, files = [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in CLUTTER_NAMES:
            continue
        if path.is_dir():
            folders.append(path)
        elif path.suffix.lower() not in CLUTTER_SUFFIXES and (path.is_file() or path.is_symlink()):
            files.append(path)
    return folders, files


def _warn_unused(paths: list[Path], place: Path) -> None:
    if paths:
        names = some([path.name for path in paths])
        warnings.warn(f"Not used, being outside the class folders that were read: {names} in {place}.", stacklevel=2)
