import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated_from_the_user(tmp_path_factory):
    """No test downloads anything, or writes to the user's cache."""
    os.environ["CLTOOLKIT_OFFLINE"] = "1"
    os.environ["CLTOOLKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
