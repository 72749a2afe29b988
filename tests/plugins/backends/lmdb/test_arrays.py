from dataclasses import replace

import numpy as np
import pytest

from lookalike_server.api import StoredArray
from lookalike_server.testing.backend.support import NAME, put, record


@pytest.mark.parametrize("size", [2200, 5600, 29_000])
def test_arrays_take_little_more_room_than_their_bytes(backend, size):
    def bytes_in_use():
        with backend._environment.read() as tables:
            return tables.bytes_in_use()

    arrays = {"codes": StoredArray("1", np.ones(size, np.uint8))}
    put(backend, [record(str(n)) for n in range(200)])
    before = bytes_in_use()
    with backend.write(NAME) as transaction:
        transaction.put_arrays(dict.fromkeys(range(200), arrays))
    assert (bytes_in_use() - before) / 200 < size + 700


def test_no_table_is_read_to_learn_that_no_item_lacks_an_array(backend, monkeypatch):
    put(backend, [replace(record("a"), arrays={"codes": StoredArray("1", np.ones(2))})])
    with backend.view(NAME) as view:
        monkeypatch.delattr("lookalike_plugins.backends.lmdb.store.tables.Table.keys")
        assert len(view.lacking("codes", "1", 0, 9)) == view.count_lacking("codes", "1") == 0
