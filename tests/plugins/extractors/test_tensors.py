import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save

from lookalike_plugins.extractors.vit.hub import Span
from lookalike_plugins.extractors.vit.tensors import Tensors, fetch_tensors
from lookalike_server.api import Reason, RefusalError
from tests.support.hub import stand_in_hub

TABLE = np.arange(50_000, dtype=np.float32).reshape(500, 100)
FLOATS = {"bias": np.arange(3, dtype=np.float32), "scale": np.array(2, np.float32), "table": TABLE}
FILE = save(FLOATS | {"steps": np.arange(3)}, metadata={"format": "pt"})
HEADER = FILE[: 8 + int.from_bytes(FILE[:8], "little")]
TABLE_START = len(HEADER) + json.loads(HEADER[8:])["table"]["data_offsets"][0]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(FILE)
    return tmp_path / "file"


@pytest.fixture
def tensors(path):
    return Tensors(HEADER, Span(path, 0, len(FILE)), 0)


def test_the_float_tensors_are_read_as_saved(tensors):
    assert tensors.keys() == FLOATS.keys()
    assert "steps" not in tensors
    for name, array in FLOATS.items():
        np.testing.assert_array_equal(tensors[name], array, strict=True)


def test_a_span_holds_only_the_tensors_that_lie_wholly_in_it(path):
    def within(start, size):
        return Tensors(HEADER, Span(path, start, size), start)

    np.testing.assert_equal(dict(within(TABLE_START - 1, TABLE.nbytes + 1)), {"table": TABLE})
    assert not within(TABLE_START + 1, TABLE.nbytes)
    assert not within(TABLE_START, TABLE.nbytes - 1)


def test_parts_are_fetched_with_their_header(monkeypatch, tmp_path):
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        hub.files["file"] = FILE
        cuts = [(0, len(HEADER)), (TABLE_START, None), (len(HEADER), TABLE_START)]
        table, others = fetch_tensors(*(hub.part("file", *cut) for cut in cuts))
    assert list(table) == ["table"]
    np.testing.assert_equal({**table, **others}, FLOATS)


def test_threads_read_rows_together(tensors):
    batches = np.random.default_rng(0).integers(len(TABLE), size=(40, 64), dtype=np.int16)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda indices: tensors.rows("table", indices), batches))
    np.testing.assert_array_equal(rows, TABLE[batches], strict=True)


@pytest.mark.parametrize("index", [-1, len(TABLE)])
def test_a_row_outside_the_tensor_is_an_error(tensors, index):
    with pytest.raises(IndexError):
        tensors.rows("table", [index])


def test_rows_are_read_after_the_file_is_deleted(tensors, path):
    path.unlink()
    np.testing.assert_array_equal(tensors.rows("table", [499, 0]), TABLE[[499, 0]])


@pytest.mark.parametrize("read", [lambda tensors: tensors["table"], lambda tensors: tensors.rows("table", [499])])
def test_a_truncated_file_is_refused(tensors, path, read):
    os.truncate(path, len(FILE) - 1)
    with pytest.raises(RefusalError, match="truncated") as raised:
        read(tensors)
    assert raised.value.reason == Reason.MODEL_UNAVAILABLE
    assert str(path.parent) not in raised.value.message
