from lookalike_plugins.backends.lmdb import LmdbBackend
from lookalike_server.testing.backend import BackendContract
from tests.support.backends import IndexedContract


class TestLmdbBackend(BackendContract):
    backend_class = LmdbBackend


class TestWithTheIndexForcedOn(IndexedContract, backend=LmdbBackend):
    pass
