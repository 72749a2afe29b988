from contextlib import contextmanager

import pytest

from lookalike_plugins.backends.lmdb import LmdbBackend
from lookalike_server.testing.backend import BackendContract
from lookalike_server.testing.backend.support import wait_until_ready


class TestLmdbBackend(BackendContract):
    backend_class = LmdbBackend


class AlwaysIndexed(LmdbBackend):
    """Indexes even one item, and has done so by the end of each write."""

    class Options(LmdbBackend.Options):
        index_threshold: int = 1

    @contextmanager
    def write(self, name):
        with super().write(name) as transaction:
            yield transaction
        wait_until_ready(self, name)


class TestWithTheIndexForcedOn(BackendContract):
    backend_class = AlwaysIndexed

    @pytest.fixture(autouse=True)
    def _with_no_shortcut_for_few_items(self, monkeypatch):
        monkeypatch.setattr("lookalike_plugins.backends.lmdb.view._FEW_PER_WANTED", 0)
