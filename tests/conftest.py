import itertools
import os
from pathlib import Path

import pytest
from hypothesis import settings

from lookalike._transfer import pages
from lookalike_server import embedded
from tests.support import swatch
from tests.support.processes import Commands

# A developer's own settings must not reach the servers under test.
for _name in [name for name in os.environ if name.startswith("LOOKALIKE_")]:
    if _name not in ("LOOKALIKE_DATASETS", "LOOKALIKE_CACHE"):
        del os.environ[_name]

_numbers = itertools.count()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def datasets():
    """The folder of evaluation photos and format samples."""
    folder = os.environ.get("LOOKALIKE_DATASETS")
    if not folder:
        pytest.skip("LOOKALIKE_DATASETS is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """One real server for the tests that need no settings of their own."""
    with embedded(tmp_path_factory.mktemp("data"), plugins=[swatch]) as client:
        yield client


@pytest.fixture(scope="session")
def create(client):
    return lambda preset, **options: client.create_collection(f"c{next(_numbers)}", preset, **options)


@pytest.fixture
def vectors(create):
    return create("vectors")


@pytest.fixture
def photos(create):
    return create("swatch")


@pytest.fixture
def cli(tmp_path):
    return Commands(tmp_path)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 500)
