from lookalike_server.storage import LmdbBackend
from lookalike_server.testing.backend import BackendContract


class TestLmdbBackend(BackendContract):
    backend_class = LmdbBackend
