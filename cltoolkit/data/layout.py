"""Folders of images as people have them: find the splits and the classes, and pass over the clutter."""

import mimetypes
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

from cltoolkit.data.classes import as_in_training, natural, some

Listing = dict[str, list[Path]]  # class name -> its files

TRAIN_NAMES = ("train", "training", "trainval", "trn")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "tst", "dev", "eval", "evaluation", "holdout", "heldout")
FILLERS = "sets?|data|images?|imgs?|split|folder|dir"  # words that say nothing in a split's name
CLUTTER_NAMES = ("__macosx", "__pycache__", "@eadir", "icon\r", "lost+found")
CLUTTER_SUFFIXES = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".xml", ".py", ".ipynb")


def list_classes(root: Path, test: Path | None = None) -> list[Listing]:
    """The files of each class: one listing, or a training and a test listing. Opens no image."""
    for folder in filter(None, (root, test)):
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} is not a folder. Give one that holds a subfolder of images per class.")
    listings = [_list_split(root), _list_split(test)] if test else _find_splits(_unwrapped(root))
    spelt = as_in_training(listings[0], listings[-1])
    return [*listings[:-1], {spelt[name]: files for name, files in listings[-1].items()}]


def _find_splits(root: Path) -> list[Listing]:
    folders, files = _entries(root)
    train, tests = _splits_among(folders)
    if train and tests and _class_names(train):
        return _list_splits(train, tests, folders + files)
    inner = {folder: _splits_among(_entries(_unwrapped(folder))[0]) for folder in folders}
    if any(all(splits) for splits in inner.values()) or (folders and all(map(_sets_some_aside, folders))):
        _warn_unused(files)
        return _splits_inside_classes(inner)
    if train and tests and not any(_has_images(folder) for folder in folders if folder not in (train, *tests)):
        raise ValueError(
            f"{some([folder.name for folder in folders])} in {root} look like splits, but have no class folders. Put "
            "each class's images in a subfolder of its split, or read the labels yourself and call from_arrays."
        )
    # A folder called "train" that holds pictures is a class, like "car" beside it.
    if train and len(_class_names(train)) > len(_entries(_unwrapped(train))[1]):
        return _list_splits(train, [], folders + files)
    if _may_be_splits(folders, train, tests):
        warnings.warn(
            f"Read {some([folder.name for folder in folders])} as classes, but they look like splits. If they are, "
            "give each its class folders, and rename them train and test or call from_folder(one, test=other).",
            stacklevel=4,
        )
    return [_list_split(root)]


def _may_be_splits(folders: list[Path], train: Path | None, tests: list[Path]) -> bool:
    if train and tests:
        return train.name.lower() != "train"  # which is a vehicle too
    if len(tests) == len(folders) and len({_role(test)[0] for test in tests}) > 1:
        return True
    held = [_class_names(folder) for folder in folders[:4]]
    return 1 < len(held) < min(4, len(held[0])) and all(names == held[0] for names in held)


def _sets_some_aside(folder: Path) -> bool:
    """Does this class keep a `test` folder among its images?"""
    inner, files = _entries(folder)
    return bool(files) and any(path.name.lower() in TEST_NAMES for path in inner)


def _role(folder: Path) -> tuple[str, set[str]]:
    """The word of the name that marks a split, or "", and the other words: `seg_TrainSet2` gives train, {seg}."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    words = [re.sub(f"({FILLERS})+$", "", word) for word in re.findall(r"[^\W\d_]+", spaced)]
    role = next((word for word in words if word in TRAIN_NAMES + TEST_NAMES), "")
    return role, set(words) - {role, ""}


def _splits_among(folders: list[Path]) -> tuple[Path | None, list[Path]]:
    """The training folder, and the folders that may be its test split, the likeliest first.

    The rest of their names must agree, or their subfolders. So `bullet_train` and `test_tube` are classes.
    """

    def named(names: tuple[str, ...]) -> list[Path]:
        found = [folder for name in names for folder in folders if _role(folder)[0] == name]
        return sorted(found, key=lambda folder: folder.name.lower() not in names[:5])  # the plainest names first

    trains, tests = named(TRAIN_NAMES), named(TEST_NAMES)
    for train in trains:
        if partners := [test for test in tests if _role(test)[1] == _role(train)[1]]:
            return train, partners
    if len(folders) == 2 and trains and tests and len(_class_names(trains[0]) & _class_names(tests[0])) > 1:
        return trains[0], tests
    plain = [train for train in trains if train.name.lower() in TRAIN_NAMES]
    return (plain[0] if plain else None), [test for test in tests if not _role(test)[1]]


def _list_splits(train: Path, tests: list[Path], beside: list[Path]) -> list[Listing]:
    """A competition's test folder has no classes, or one called `unknown`. The next, or none, takes its place."""
    names = _class_names(train)
    labelled = [test for test in tests if _class_names(test) & names]
    splits = [train, *(labelled or [test for test in tests if len(_class_names(test)) > 1])[:1]]
    _warn_unused([path for path in beside if path not in splits])
    return [_list_split(split) for split in splits]


def _splits_inside_classes(classes: dict[Path, tuple[Path | None, list[Path]]]) -> list[Listing]:
    if odd := [folder.name for folder, (_, tests) in classes.items() if not tests]:
        raise ValueError(f"Some classes are split into train and test, but {some(odd)} has no test folder. Add one.")
    sides: list[list[tuple[Path, list[Path]]]] = [[], []]
    unused = []
    for folder, (train, tests) in classes.items():
        others = [path for paths in _entries(_unwrapped(folder)) for path in paths if path not in (train, *tests)]
        sides[0].append((folder, [train] if train else others))
        sides[1].append((folder, tests[:1]))
        unused += tests[1:] + (others if train else [])
    _warn_unused(unused)
    return [_listing(side) for side in sides]


def _list_split(split: Path) -> Listing:
    folders, files = _entries(_unwrapped(split))
    if not folders:
        raise ValueError(f"{split} has no class folders. Put each class's images in a subfolder named after it.")
    _warn_unused(files)
    return _listing([(folder, [folder]) for folder in folders])


def _listing(classes: list[tuple[Path, list[Path]]]) -> Listing:
    """From each class's folder, and the places in it to take files from."""
    listing: Listing = {}
    for folder, places in classes:
        listing.setdefault(_class_name(folder), []).extend(_files_under(places))
    if empty := [name for name, found in listing.items() if not found]:
        raise ValueError(f"Class {some(empty)} in {folder.parent} has no images. Add some, or remove the folder.")
    return {name: listing[name] for name in sorted(listing, key=natural)}


def _class_name(folder: Path) -> str:
    # macOS stores an accent apart from its letter, and old archives hold names that are not UTF-8.
    return unicodedata.normalize("NFC", os.fsencode(folder.name).decode(errors="backslashreplace"))


def _class_names(split: Path) -> set[str]:
    return {_class_name(folder).casefold() for folder in _entries(_unwrapped(split))[0]}


def _unwrapped(folder: Path) -> Path:
    """Looks through the levels that an archive adds, and past folders of notes beside them."""
    inner = _entries(folder)[0]
    if len(inner) > 1:
        inner = [path for path in inner if _has_images(path) or not any(path.iterdir())]
    return _unwrapped(inner[0]) if len(inner) == 1 and _entries(inner[0])[0] else folder


def _files_under(places: list[Path]) -> Iterator[Path]:
    """Follows links, and enters no folder twice."""
    waiting, seen = places[::-1], set()
    while waiting:
        if not (path := waiting.pop()).is_dir():
            yield path
        elif path.resolve() not in seen:
            seen.add(path.resolve())
            folders, files = _entries(path)
            yield from files
            waiting += folders[::-1]


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subfolders and the files that are not clutter. A link that leads back up is clutter."""
    folders, files = [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.lower() in CLUTTER_NAMES:
            continue
        if path.is_dir():
            way = path.absolute().parents if path.is_symlink() else ()
            if not any(step.resolve().is_relative_to(path.resolve()) for step in way):
                folders.append(path)
        elif path.suffix.lower() not in CLUTTER_SUFFIXES and (path.is_file() or path.is_symlink()):
            files.append(path)
    return folders, files


def _has_images(place: Path) -> bool:
    """Judged by the files' names. A broken link may have led to some."""
    kinds = (
        mimetypes.guess_type(path.name, strict=False)[0] if path.exists() else "image" for path in _files_under([place])
    )
    return any(kind and kind.startswith("image") for kind in kinds)


def _warn_unused(paths: list[Path]) -> None:
    if unused := [path for path in paths if _has_images(path)]:
        names = some([path.name for path in unused if path.parent == unused[0].parent])
        others = " and beside it" if unused[-1].parent != unused[0].parent else ""
        warnings.warn(
            f"Not used, being outside the class folders that were read: {names} in {unused[0].parent}{others}.",
            stacklevel=2,
        )
