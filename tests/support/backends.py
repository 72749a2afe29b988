from contextlib import contextmanager

import pytest

from lookalike_server.testing.backend import BackendContract
from lookalike_server.testing.backend.support import wait_until_ready


class IndexedContract(BackendContract):
    """The contract with an index for even one item, which is built by the end of each write."""

    def __init_subclass__(cls, backend, **options):
        class AlwaysIndexed(backend):
            def __init__(self):
                super().__init__(backend.Options(index_threshold=1, **options))

            @contextmanager
            def write(self, name):
                with super().write(name) as transaction:
                    yield transaction
                wait_until_ready(self, name)

        cls.backend_class = AlwaysIndexed

    @pytest.fixture(autouse=True)
    def _with_no_shortcut_for_few_items(self, monkeypatch):
        monkeypatch.setattr("lookalike_server.api.exact.FEW_PER_WANTED", 0)
