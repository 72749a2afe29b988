import pytest

from lookalike_plugins.backends.postgres import PostgresBackend
from lookalike_server.testing.backend import BackendContract
from tests.support.backends import IndexedContract

pytestmark = pytest.mark.slow


class TestPostgresBackend(BackendContract):
    backend_class = PostgresBackend


class TestWithTheIndexForcedOnAndNoCache(IndexedContract, backend=PostgresBackend, cache_bytes=0):
    pass
