"""Folders of images as people have them: find the splits and the classes, and pass over the clutter."""

import mimetypes
import os
import re
import unicodedata
import warnings
from pathlib import Path
from typing import NamedTuple

from cltoolkit.data.labels import as_in_training, natural, some

Listing = dict[str, list[Path]]  # a class's name -> its files

TRAIN_NAMES = ("train", "training", "trainval", "trn")
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "tst", "dev", "eval", "evaluation", "holdout", "heldout")
FILLERS = "sets?|data|images?|imgs?|split|folder|dir"  # words that say nothing in a split's name
CLUTTER_NAMES = ("__macosx", "__pycache__", "@eadir", "icon\r", "lost+found")
CLUTTER_SUFFIXES = (".db", ".ini", ".txt", ".md", ".csv", ".json", ".xml", ".py", ".ipynb")


class _Folder(NamedTuple):
    path: Path
    folders: list["_Folder"]
    files: list[Path]  # at any depth
    images: set[Path]  # those files whose names say so. A broken link may have led to some.

    @property
    def name(self) -> str:
        # macOS stores an accent apart from its letter, and old archives hold names that are not UTF-8.
        return unicodedata.normalize("NFC", os.fsencode(self.path.name).decode(errors="backslashreplace"))

    @property
    def inner(self) -> list["_Folder"]:
        """Its subfolders, looking through the levels that an archive adds, and past folders of notes beside them."""
        full = [folder for folder in self.folders if folder.images or not folder.files] or self.folders
        return full[0].inner if len(full) == 1 and full[0].folders else self.folders

    @property
    def classes(self) -> set[str]:
        return {folder.name.casefold() for folder in self.inner}


def list_classes(root: Path, test: Path | None = None) -> list[Listing]:
    """The files of each class: one listing, or a training and a test listing. It opens no image."""
    for place in filter(None, (root, test)):
        if not place.is_dir():
            raise FileNotFoundError(f"{place} is not a folder. Give one that holds a subfolder of images per class.")
    trees = [_walk(place) for place in filter(None, (root, test))]
    listings = [_by_class(tree) for tree in trees] if test else _find_splits(trees[0])
    used = {file for listing in listings for files in listing.values() for file in files}
    if unused := trees[0].images - used:
        wanted = {parent for file in used for parent in file.parents}
        tops = {next((p for p in reversed(file.parents) if p not in wanted), file) for file in unused}
        shown = some(sorted(top.relative_to(root).as_posix() for top in tops))
        warnings.warn(f"Not used, being outside the class folders that were read: {shown} in {root}.", stacklevel=3)
    spelt = as_in_training(listings[0], listings[-1])
    return [*listings[:-1], {spelt[name]: files for name, files in listings[-1].items()}]


def _walk(path: Path) -> _Folder:
    """It follows links, but none that leads back up or to a folder beside it."""
    folders, files, images = [], [], set()
    for entry in sorted(path.iterdir()):
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER_NAMES:
            continue
        if entry.is_dir():
            way = entry.absolute().parents if entry.is_symlink() else ()
            if not any(step.resolve().is_relative_to(entry.resolve()) for step in way):
                folders.append(_walk(entry))
        elif entry.suffix.lower() not in CLUTTER_SUFFIXES and (entry.is_file() or entry.is_symlink()):
            files.append(entry)
            if not entry.exists() or str(mimetypes.guess_type(entry.name, strict=False)[0]).startswith("image"):
                images.add(entry)
    for folder in {folder.path.resolve(): folder for folder in folders}.values():
        files += folder.files
        images |= folder.images
    return _Folder(path, folders, files, images)


def _find_splits(tree: _Folder) -> list[Listing]:
    folders, names = tree.inner, some([folder.name for folder in tree.inner])
    train, tests = _splits_among(folders)
    inside = [_splits_among(folder.inner) for folder in folders]
    if not (train and tests and train.inner):
        loose = [any(file.parent == folder.path for file in folder.files) for folder in folders]
        set_aside = [any(test.name.lower() in TEST_NAMES for test in found) for _, found in inside]
        if any(all(splits) for splits in inside) or (folders and all(loose) and all(set_aside)):
            return _splits_inside_classes(folders, inside)
    if train and len(train.inner) > (0 if tests else sum(file.parent == train.path for file in train.files)):
        # A competition's test folder has no classes, or one called `unknown`. The next, or none, takes its place.
        labelled = [test for test in tests if test.classes & train.classes] or [t for t in tests if len(t.inner) > 1]
        return [_by_class(split) for split in (train, *labelled[:1])]
    if train and tests and not any(folder.images for folder in folders if folder not in (train, *tests)):
        raise ValueError(
            f"{names} in {tree.path} look like splits, but have no class folders. Put each class's images in a "
            "subfolder of its split, or read the labels yourself and call from_arrays."
        )
    alike = 1 < len(folders) < min(4, len(folders[0].inner)) and all(f.classes == folders[0].classes for f in folders)
    only_tests = len(tests) == len(folders) and len({_role(test)[0] for test in tests}) > 1
    if alike or only_tests or (train and tests and train.name.lower() != "train"):  # a train is a vehicle too
        warnings.warn(
            f"Read {names} as classes, but they look like splits. If they are, give each its class folders, and "
            "rename them train and test or call from_folder(one, test=other).",
            stacklevel=4,
        )
    return [_by_class(tree)]


def _role(folder: _Folder) -> tuple[str, set[str]]:
    """The word of the name that marks a split, or "", and the other words: `seg_TrainSet2` gives train, {seg}."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    words = [re.sub(f"({FILLERS})+$", "", word) for word in re.findall(r"[^\W\d_]+", spaced)]
    role = next((word for word in words if word in TRAIN_NAMES + TEST_NAMES), "")
    return role, set(words) - {role, ""}


def _splits_among(folders: list[_Folder]) -> tuple[_Folder | None, list[_Folder]]:
    """The training folder, and the folders that may be its test split, the likeliest first.

    The rest of their names must agree, or their subfolders. So `bullet_train` and `test_tube` are classes.
    """

    def named(names: tuple[str, ...]) -> list[_Folder]:
        found = [folder for folder in folders if _role(folder)[0] in names]
        return sorted(found, key=lambda folder: (folder.name.lower() not in names[:5], names.index(_role(folder)[0])))

    trains, tests = named(TRAIN_NAMES), named(TEST_NAMES)
    for train in trains:
        if partners := [test for test in tests if _role(test)[1] == _role(train)[1]]:
            return train, partners
    if len(folders) == 2 and trains and tests and len(trains[0].classes & tests[0].classes) > 1:
        return trains[0], tests
    plain = [train for train in trains if train.name.lower() in TRAIN_NAMES]
    return (plain[0] if plain else None), [test for test in tests if not _role(test)[1]]


def _splits_inside_classes(classes: list[_Folder], splits: list[tuple[_Folder | None, list[_Folder]]]) -> list[Listing]:
    if odd := [folder.name for folder, (_, tests) in zip(classes, splits, strict=True) if not tests]:
        raise ValueError(f"Some classes are split into train and test, but {some(odd)} has no test folder. Add one.")
    sides: list[list[_Folder]] = [[], []]
    for folder, (train, tests) in zip(classes, splits, strict=True):
        rest = sorted(set(folder.files).difference(*(test.files for test in tests)))
        sides[0].append(folder._replace(files=train.files if train else rest))
        sides[1].append(folder._replace(files=tests[0].files))
    return [_listing(side) for side in sides]


def _by_class(split: _Folder) -> Listing:
    if not split.inner:
        raise ValueError(f"{split.path} has no class folders. Put each class's images in a subfolder named after it.")
    return _listing(split.inner)


def _listing(classes: list[_Folder]) -> Listing:
    listing: Listing = {}
    for folder in classes:
        listing.setdefault(folder.name, []).extend(folder.files)
    if empty := [name for name, files in listing.items() if not files]:
        raise ValueError(f"Class {some(empty)} in {classes[0].path.parent} has no images. Add some, or remove it.")
    return {name: listing[name] for name in sorted(listing, key=natural)}
