"""However a folder is laid out, it gives the benchmark of its images, or says why not."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_tools import ANIMALS, TEST, TRAIN, content, side, write
from PIL import Image

from cltoolkit.data import from_arrays, from_folder, public
from cltoolkit.data.sources import MNIST

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SPLIT, POOLED = content(from_arrays(*TRAIN, *TEST, tasks=2)), content(from_arrays(*TRAIN, tasks=2))


def read(root, **options):
    return content(from_folder(root, **{"tasks": 2, "size": 8} | options))


@settings(max_examples=40)
@given(
    train=st.sampled_from(["train", "training", "trainval"]),
    test=st.sampled_from(["test", "testing", "val", "valid", "validation", "dev", "eval", "holdout"]),
    spelling=st.sampled_from(["{}", "{}_set", "{}set", "seg_{}", "{}2017", "{} data", "pets-{}-v2", "{}Images"]),
    case=st.sampled_from([str, str.upper, str.capitalize]),
    layout=st.sampled_from(["{0}/{{}}", "{{}}/{0}", "{0}/images/{{}}", "{0}/{0}/{{}}", "{0}/{{}}/a/b", "{{}}/raw/{0}"]),
    wrapper=st.sampled_from(["", "pets", "archive/pets"]),
)
def test_any_spelling_and_place_of_the_splits(tmp_path_factory, train, test, spelling, case, layout, wrapper):
    root = tmp_path_factory.mktemp("own")
    for word, data in ((train, TRAIN), (test, TEST)):
        write(root / wrapper, data, layout.format(spelling.format(case(word))))
    for name in ("LICENSE", "paper.pdf", "pets.zip"):
        (root / wrapper / name).write_text("not an image")
    assert read(root) == SPLIT


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_cropped/{}", "test_raw/{}"),
        ("train/{}", "Test_set/{}"),
        ("{}", "{}/test"),
        ("{0}/{0}_train", "{0}/{0}_test"),
    ],
)
def test_splits_whose_names_differ_in_more_than_one_word(tmp_path, train, test):
    assert read(write(write(tmp_path / "own", TRAIN, train), TEST, test)) == SPLIT


def test_splits_with_names_of_their_own_are_noticed_and_can_be_named(tmp_path, monkeypatch):
    root = write(write(tmp_path / "own", TRAIN, "fit/{}"), TEST, "check/{}")
    with pytest.warns(UserWarning, match="'check', 'fit' as classes.*test=other"):
        read(root, tasks=1)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert read("~/own/fit", test="~/own/check") == SPLIT


@pytest.mark.parametrize("names", [("val", "test"), ("train_images", "test_images", "sample")])
def test_classes_that_may_well_be_splits_are_read_with_a_warning(tmp_path, names):
    with pytest.warns(UserWarning, match="as classes, but they look like splits"):
        assert set(read(write(tmp_path / "own", side(3, 0, names)), tasks=1)[1][0]) == set(names)


def test_the_data_folder_and_the_cache_may_start_with_a_tilde(tmp_path, monkeypatch):
    for variable, value in {"HOME": tmp_path, "USERPROFILE": tmp_path}.items():
        monkeypatch.setenv(variable, str(value))
    monkeypatch.setenv("CLTOOLKIT_DATA", "~/data")
    monkeypatch.setenv("CLTOOLKIT_CACHE", "~/kept")
    for place, inner in ((tmp_path / "kept/data/mnist", "0"), (tmp_path / "data/mnist", "1")):
        (place / inner).mkdir(parents=True)
        assert public.where_found(MNIST) == place


@pytest.mark.parametrize("pattern", ["{}", "{}/day/more", "{0}/{0}", "{}/test_1"])
@pytest.mark.parametrize(
    "names", [("bullet_train", "test_tube"), ("contest", "restrain"), ("invalid", "valid"), ("test_1", "test_2")]
)
def test_classes_that_only_sound_like_splits(tmp_path, names, pattern):
    data = side(5, 0, names)
    assert read(write(tmp_path / "own", data, pattern), tasks=1) == content(from_arrays(*data, tasks=1))


@pytest.mark.parametrize("pattern", ["{1}/{0}", "{0}/{1}"])
def test_a_class_called_train_has_splits_too(tmp_path, pattern):
    train, test = (side(count, count, ("car", "train")) for count in (5, 3))
    root = write(write(tmp_path / "own", train, pattern.format("{}", "train")), test, pattern.format("{}", "test"))
    assert read(root, tasks=1) == content(from_arrays(*train, *test, tasks=1))


@pytest.mark.parametrize("unlabelled", ["test", "test/unknown", "test/test"])
def test_an_unlabelled_test_folder_gives_way(tmp_path, unlabelled):
    root = write(write(tmp_path / "own", TRAIN, "train/{}"), side(2, 2), unlabelled)
    with pytest.warns(UserWarning, match="Not used.*'test'"):
        assert read(root) == POOLED
    with pytest.warns(UserWarning, match="Not used.*'test'"):
        assert read(write(root, TEST, "val/{}")) == SPLIT


def test_a_folder_of_notes_beside_the_images_is_passed_over(tmp_path):
    root = write(tmp_path / "own", TRAIN, "images/{}")
    (root / "meta").mkdir()
    (root / "meta" / "boxes.mat").write_text("notes")
    assert read(root) == POOLED


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (("train", "test"), "look like splits, but have no class folders"),
        (("images/train2017", "images/val2017"), "look like splits"),
        (("{}/train", "ant/test"), "'bee', 'cat', 'dog' has no test folder"),
    ],
)
def test_splits_that_cannot_be_read(tmp_path, patterns, message):
    with pytest.raises(ValueError, match=message):
        read(write(write(tmp_path / "own", TRAIN, patterns[0]), TEST, patterns[1]), tasks=1)


def test_classes_match_whatever_their_case_and_need_both_sides_only_if_used(tmp_path):
    root = write(tmp_path / "own", TRAIN, "train/{}")
    write(root, (TEST[0], [name.upper() for name in TEST[1]]), "test/{}")
    assert read(root) == SPLIT
    write(write(root, side(2, 2, ["eel"]), "train/{}"), side(2, 2, ["fox"]), "test/{}")
    with pytest.raises(ValueError, match=r"training set has 'eel' and only the test set has 'fox'.*in tasks"):
        read(root)
    assert read(root, tasks=[ANIMALS[:2], ANIMALS[2:]]) == SPLIT


def test_links_are_followed_once_and_never_in_a_circle(tmp_path):
    root = write(tmp_path / "own", TRAIN, "{}/summer")
    for moved in (root / "ant", root / "bee" / "summer"):
        moved.symlink_to(shutil.move(moved, tmp_path / f"elsewhere {moved.name}"))
    loops = {"again": root, "up": tmp_path, "cat/latest": root / "cat/summer", "cat/all": root}
    for name, target in (loops | {"bee/summer/back": root / "bee", "dog/summer/here": "."}).items():
        (root / name).symlink_to(target)
    assert read(root) == POOLED


@pytest.mark.parametrize(("name", "message"), [("eel", "Not used.*'eel'"), ("cat/more", "Skipped 1.*cat/more")])
@pytest.mark.parametrize("circular", [False, True])
def test_a_broken_link_is_named(tmp_path, name, message, circular):
    root = write(tmp_path / "own", TRAIN)
    (root / name).symlink_to(root / name if circular else tmp_path / "unplugged")
    with pytest.warns(UserWarning, match=message):
        assert read(root) == POOLED


def test_a_file_with_missing_values_is_named_with_the_cause(tmp_path):
    root = write(tmp_path / "own", TRAIN)
    Image.fromarray(np.full((8, 8), np.nan, np.float32)).save(root / "cat" / "gap.tif")
    with pytest.warns(UserWarning, match=r"cat/gap.tif \(NaN\)"):
        assert read(root) == POOLED
