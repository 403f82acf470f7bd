import numpy as np
import pytest

from cltoolkit.data import load
from cltoolkit.data.labelled import Labelled


@pytest.fixture(autouse=True)
def data_folder(tmp_path, monkeypatch):
    """An empty data folder and an empty cache, with downloads forbidden."""
    folder = tmp_path / "data"
    folder.mkdir()
    monkeypatch.setenv("CLTOOLKIT_DATA", str(folder))
    monkeypatch.setenv("CLTOOLKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CLTOOLKIT_OFFLINE", "1")
    load.cache_clear()
    yield folder
    load.cache_clear()


@pytest.fixture
def noise():
    """Makes random training and test images, `counts` of each class, in shuffled order."""

    def make(shape, classes, counts=(2, 1), seed=0):
        rng = np.random.default_rng(seed)
        return [
            Labelled(rng.integers(0, 256, (classes * n, *shape), np.uint8), rng.permutation(classes * n) % classes)
            for n in counts
        ]

    return make
