from contextlib import contextmanager

import pytest

from lookalike_plugins.backends.postgres import PostgresBackend
from lookalike_server.testing.backend import BackendContract
from lookalike_server.testing.backend.support import wait_until_ready

pytestmark = pytest.mark.slow


class TestPostgresBackend(BackendContract):
    backend_class = PostgresBackend


class AlwaysIndexed(PostgresBackend):
    """Indexes even one item, and has done so by the end of each write. It caches nothing."""

    class Options(PostgresBackend.Options):
        index_threshold: int = 1
        cache_bytes: int = 0

    @contextmanager
    def write(self, name):
        with super().write(name) as transaction:
            yield transaction
        wait_until_ready(self, name)


class TestWithTheIndexForcedOn(BackendContract):
    backend_class = AlwaysIndexed

    @pytest.fixture(autouse=True)
    def _with_no_shortcut_for_few_items(self, postgres, monkeypatch):
        monkeypatch.setattr("lookalike_plugins.backends.postgres.view._FEW_PER_WANTED", 0)
