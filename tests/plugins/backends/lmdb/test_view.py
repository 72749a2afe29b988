import numpy as np
import pytest

from lookalike_plugins.backends.lmdb.store.vector_blocks import VectorBlocks
from lookalike_server.testing.backend.support import NAME, delete, keys_of, literal_nearest, nearest_ids, put, record


def numbered(count, dimensions=8, seed=0):
    vectors = np.random.default_rng(seed).standard_normal((count, dimensions))
    return [record(f"{n:04}", vector, n=n) for n, vector in enumerate(vectors)]


def assert_searches(backend, records):
    probe = records[-1].features.vector
    with backend.view(NAME) as view:
        assert nearest_ids(view, probe, 10) == literal_nearest(records, probe, 10)


def matrix_of(backend):
    (caches,) = backend._caches.values()
    return caches.exact._matrix


@pytest.mark.parametrize("dimensions", [1, 384, 9000])
def test_vectors_of_any_length_survive_their_neighbours_deletion(backend, dimensions):
    records = numbered(300 if dimensions < 1000 else 9, dimensions)
    put(backend, records[:4])
    put(backend, records[4:])
    delete(backend, [each.item.id for each in records[::-3]])
    kept = [each for each in records if each not in records[::-3]][::-1]
    with backend.view(NAME) as view:
        vectors = view.vectors(keys_of(view, [each.item.id for each in kept]))
    np.testing.assert_array_equal(vectors, [each.features.vector for each in kept])


def test_the_index_takes_in_a_write_without_starting_over(backend, monkeypatch):
    records = numbered(2001)
    put(backend, records[:2000])
    assert_searches(backend, records[:2000])
    before, starts, batches = matrix_of(backend), [], VectorBlocks.batches
    monkeypatch.setattr(VectorBlocks, "batches", lambda self, key: starts.append(key) or batches(self, key))
    monkeypatch.delattr("lookalike_plugins.backends.lmdb.store.tables.Table.numbers")
    put(backend, records[2000:])
    delete(backend, ["0000"])
    assert_searches(backend, records[1:])
    assert starts == [2000]
    assert matrix_of(backend).vectors is before.vectors


def test_the_index_is_built_on_need_shrinks_and_is_freed(backend):
    records = numbered(200)
    put(backend, records)
    with backend.view(NAME) as old:
        assert matrix_of(backend) is None
        assert_searches(backend, records)
        delete(backend, [each.item.id for each in records[:180]])
        assert_searches(backend, records[180:])
        assert len(matrix_of(backend).vectors) < 50
        probe = records[0].features.vector
        assert nearest_ids(old, probe, 50) == literal_nearest(records, probe, 50)
    backend.drop(NAME)
    assert not backend._caches


def test_search_stays_right_when_the_log_has_forgotten(backend, monkeypatch):
    monkeypatch.setattr("lookalike_plugins.backends.lmdb.store.change_log.LOG_BYTES", 100)
    records = numbered(100)
    put(backend, records)
    assert_searches(backend, records)
    since = backend.collections()[0].revision
    delete(backend, ["0000"])
    with backend.view(NAME) as between:
        for each in records[1:30]:
            delete(backend, [each.item.id])
        with backend.view(NAME) as view:
            assert view.changes(since) is None
            assert [change.id for change in view.changes(view.info.revision - 2)] == ["0028", "0029"]
        assert_searches(backend, records[30:])
        probe = records[0].features.vector
        assert nearest_ids(between, probe, 200) == literal_nearest(records[1:], probe, 200)
