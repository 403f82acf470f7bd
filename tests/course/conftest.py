import pytest


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path_factory, monkeypatch):
    """An explorer keeps its runs in the current folder."""
    monkeypatch.chdir(tmp_path_factory.mktemp("here"))
