"""Items' named arrays. The other topics check that they follow their items, since `picture_record` has one."""

from dataclasses import replace

import numpy as np
import pytest

from lookalike_server.api import Backend, StoredArray
from lookalike_server.testing.backend.support import (
    NAME,
    SPEC,
    assert_holds,
    delete,
    ids_of,
    keys_of,
    put,
    random_vectors,
    record,
)

OLD, NEW = StoredArray("1", np.arange(3)), StoredArray("2", np.ones((2, 2), np.float16))


class ArraysContract:
    def test_arrays_keep_their_types_and_shapes(self, backend: Backend) -> None:
        types = "?", "u1", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", ">i2"
        shapes = (), (0,), (3, 0, 2), (2, 3)
        values = {f"{dtype} {shape}": np.ones(shape, dtype) for dtype in types for shape in shapes}
        values |= {"transposed é": random_vectors(3, 4).T, "odd": np.array([np.nan, -0.0, np.inf])}
        records = [replace(record("a"), arrays={name: StoredArray("", each) for name, each in values.items()})]
        # Around the size of a page, and well above it.
        for size in (*range(4060, 4075), 30_000):
            noise = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
            records.append(replace(record(str(size)), arrays={"codes": StoredArray("1", noise)}))
        put(backend, records)
        delete(backend, [each.item.id for each in records[1::3]])
        del records[1::3]
        with backend.view(NAME) as view:
            assert_holds(view, records)

    def test_only_the_named_arrays_are_read(self, backend: Backend) -> None:
        put(backend, [replace(record("a"), arrays={"x": OLD, "y": NEW}), record("b")])
        with backend.view(NAME) as view:
            keys = keys_of(view, ["a", "b", "a"])
            assert [list(each) for each in view.arrays(keys, ["y", "absent"])] == [["y"], [], ["y"]]
            assert view.arrays(keys, []) == [{}, {}, {}]
            assert view.arrays(keys[:0]) == []

    def test_put_arrays_replaces_by_name_and_changes_only_the_revision(self, backend: Backend) -> None:
        a, b = replace(record("a"), arrays={"x": OLD, "y": OLD}), record("b")
        put(backend, [a, b])
        filled = [replace(a, arrays={"x": NEW, "y": OLD}), replace(b, arrays={"z": NEW})]
        with backend.view(NAME) as before:
            with backend.write(NAME) as transaction:
                keys = transaction.find(["a", "b"])
                transaction.put_arrays({keys["a"]: {"x": NEW}, keys["b"]: {"z": NEW}})
                assert_holds(transaction, filled)
            assert_holds(before, [a, b])
            info = before.info
        with backend.view(NAME) as view:
            assert_holds(view, filled)
            assert view.info.revision > info.revision
            assert replace(view.info, revision=info.revision) == info
            assert view.changes(info.revision) == []

    def test_lacking_lists_the_items_without_that_version(self, backend: Backend) -> None:
        def assert_lacking(version: str, expected: str) -> None:
            with backend.view(NAME) as view:
                keys = view.lacking("x", version, 0, 9)
                assert "".join(ids_of(view, keys)) == expected
                assert view.count_lacking("x", version) == len(expected)
                for place, key in enumerate(keys.tolist()):
                    assert view.lacking("x", version, key, 1).tolist() == [key]
                    assert view.lacking("x", version, key + 1, 2).tolist() == keys[place + 1 : place + 3].tolist()

        assert_lacking("2", "")
        held = {"a": {"x": OLD}, "b": {"x": NEW}, "c": {"y": NEW}, "d": {"x": NEW}, "e": {}}
        put(backend, [replace(record(id_), arrays=arrays) for id_, arrays in held.items()])
        assert_lacking("2", "ace")
        with pytest.raises(InterruptedError), backend.write(NAME) as transaction:  # noqa: PT012
            transaction.put_arrays({key: {"x": NEW} for key in transaction.find(["c"]).values()})
            raise InterruptedError
        delete(backend, ["d", "e"])
        put(backend, [record("b")])
        assert_lacking("2", "acb")
        assert_lacking("1", "cb")
        for _ in range(2):
            with backend.write(NAME) as transaction:
                transaction.put_arrays({key: {"x": NEW} for key in transaction.matching(None).tolist()})
            assert_lacking("2", "")
        assert_lacking("1", "acb")

        backend.create("staged", SPEC)
        put(backend, [record("f"), replace(record("g"), arrays={"x": OLD})], "staged")
        backend.switch(NAME, "staged")
        assert_lacking("2", "fg")
        assert_lacking("1", "f")
