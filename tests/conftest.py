import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def datasets():
    """The folder of evaluation photos and format samples."""
    folder = os.environ.get("LOOKALIKE_DATASETS")
    if not folder:
        pytest.skip("LOOKALIKE_DATASETS is not set")
    return Path(folder).resolve()
