import pytest

from lookalike_plugins.backends.lmdb import LmdbBackend
from lookalike_server.testing.backend.support import NAME, SPEC


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data 100% #é?"


@pytest.fixture
def url(folder):
    return folder.as_uri().replace("file:", "lmdb:", 1)


@pytest.fixture
def open_backend(url):
    """Opens the folder with the given options, and closes it after the test."""
    opened = []

    def open_backend(**options):
        opened.append(LmdbBackend(LmdbBackend.Options(**options)))
        opened[-1].open(url)
        return opened[-1]

    yield open_backend
    for backend in opened:
        backend.close()


@pytest.fixture
def backend(open_backend):
    backend = open_backend()
    backend.create(NAME, SPEC)
    return backend
