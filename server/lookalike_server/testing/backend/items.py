"""Storing and reading items, filters, pruned items and models."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from lookalike_server.api import NO_KEY, Arrays, Backend, Change, Item, ModelStamp, Pruned, Record
from lookalike_server.api.filters import Exists, Not
from lookalike_server.testing.backend.support import (
    FILTERS,
    NAME,
    ODD_IDS,
    ODD_VALUES,
    SPEC,
    STAMP,
    assert_holds,
    delete,
    ids_of,
    keys_of,
    nearest_ids,
    picture_record,
    put,
    random_vectors,
    record,
    typed,
)


class ItemsContract:
    def test_records_come_back_whole_in_the_order_asked(self, backend: Backend) -> None:
        records = [picture_record("b", 3), picture_record("c", 1), replace(picture_record("a", 6), working_copy=None)]
        with backend.write(NAME) as transaction:
            transaction.put(records)
            assert_holds(transaction, records)
        with backend.view(NAME) as view:
            assert_holds(view, records[::-1])
            assert view.info.dimensions == 5
            assert view.find(["missing", "a", "a"]).keys() == {"a"}
            twice = keys_of(view, ["a", "b", "a"])
            assert ids_of(view, twice) == ["a", "b", "a"]
            assert_array_equal(view.vectors(twice)[2], records[2].features.vector)
            assert view.items(twice[:0]) == []
            assert view.vectors(twice[:0]).shape == (0, 5)

    def test_vectors_keep_every_bit(self, backend: Backend) -> None:
        odd = record("a", [-0.0, 1e-42, 1e-30, 1e15, 1 / 3])
        put(backend, [odd])
        with backend.view(NAME) as view:
            for _ in range(2):
                assert view.vectors(view.matching(None)).tobytes() == odd.features.vector.tobytes()
                assert nearest_ids(view, np.ones(5), 1) == ["a"]

    def test_what_is_read_outlives_its_reader(self, backend: Backend) -> None:
        stored = picture_record("a", 4)
        put(backend, [stored])
        with backend.view(NAME) as view:
            keys = view.matching(None)
            vectors, regions, copy = view.vectors(keys), view.regions(keys), view.working_copy(int(keys[0]))
        for count in range(5, 12):
            put(backend, [picture_record("a", count)])
        assert regions is not None
        assert stored.features.regions is not None
        assert_array_equal(vectors[0], stored.features.vector)
        assert_array_equal(regions.vectors, stored.features.regions.vectors)
        assert copy == stored.working_copy

    def test_odd_ids_are_distinct_items(self, backend: Backend) -> None:
        records = [record(id_) for id_ in ODD_IDS]
        put(backend, records)
        with backend.view(NAME) as view:
            assert_holds(view, records)
            assert view.find(["", "p" * 4095 + "d"]) == {}
            assert nearest_ids(view, [1, 0], 99) == sorted(ODD_IDS)
        delete(backend, ODD_IDS[::2])
        with backend.view(NAME) as view:
            assert_holds(view, records[1::2])

    def test_metadata_keeps_its_types(self, backend: Backend) -> None:
        metadata = {f"field.{n}": value for n, value in enumerate(ODD_VALUES)}
        put(backend, [record("a", [1, 0], **metadata)])
        with backend.view(NAME) as view:
            (item,) = view.items(view.matching(None))
        assert typed(item.metadata) == typed(metadata)

    def test_filters_mean_what_matches_says(self, backend: Backend) -> None:
        records = [record(f"{n:02}", x=value) for n, value in enumerate(ODD_VALUES)] + [record("y", y=1)]
        put(backend, records)
        with backend.view(NAME) as view, backend.write(NAME) as transaction:
            for where in FILTERS:
                expected = [each.item.id for each in records if where.matches(each.item.fields)]
                keys = sorted(keys_of(view, expected).tolist())
                assert ids_of(view, view.scan(None, 99, where)) == expected, where
                assert view.matching(where).tolist() == transaction.matching(where).tolist() == keys, where
                assert view.count(where) == len(expected), where
                assert nearest_ids(view, [1, 0], 99, where) == expected, where

    def test_a_replacement_leaves_nothing_of_the_old_item(self, backend: Backend) -> None:
        old = picture_record("a", 2)
        new = Record(Item("a", bytes(32), {"other": 1}), picture_record("a", 3).features)
        put(backend, [old])
        put(backend, [new])
        with backend.view(NAME) as view:
            assert_holds(view, [new])
            assert len(view.find_digest(old.item.digest, 5)) == 0

    def test_new_features_get_a_higher_key(self, backend: Backend, url: str) -> None:
        keys = []
        for step in range(4):
            put(backend, [record("a")])
            with backend.view(NAME) as view:
                keys.append(view.find(["a"])["a"])
            if step:
                delete(backend, ["a"])
            if step == 2:
                backend.close()
                backend.open(url)
        assert keys == sorted(set(keys))

    def test_update_changes_only_metadata_and_version(self, backend: Backend) -> None:
        old = picture_record("a", 2)
        item = replace(old.item, metadata={"other": True}, version="v2")
        put(backend, [old])
        with backend.write(NAME) as transaction:
            keys = transaction.matching(Exists("year"))
            transaction.update(int(keys[0]), item)
            assert len(transaction.matching(Exists("year"))) == 0
        with backend.view(NAME) as view:
            assert_holds(view, [replace(old, item=item)])
            assert view.matching(Exists("other")).tolist() == keys.tolist()

    def test_items_are_renamed_at_once_and_keep_all_else(self, backend: Backend) -> None:
        old = {name: picture_record(name, regions) for regions, name in enumerate("abc", 1)}
        new_ids = {"a": "b", "b": "a", "c": "z" * 1000}
        put(backend, list(old.values()))
        with backend.write(NAME) as transaction:
            keys, before = transaction.find(list(old)), transaction.info.revision
            transaction.rename({keys[name]: new for name, new in new_ids.items()})
        with backend.view(NAME) as view:
            assert_holds(
                view, [replace(old[name], item=replace(old[name].item, id=new)) for name, new in new_ids.items()]
            )
            assert view.find([*old, "z" * 1000]) == {new: keys[name] for name, new in new_ids.items()}
            changed = {(change.key, change.id) for change in view.changes(before) or ()}
            assert changed == {(keys[name], id_) for name, new in new_ids.items() for id_ in (name, new)}

    def test_filters_see_the_facts_of_pictures(self, backend: Backend) -> None:
        put(backend, [picture_record("a", 1), replace(picture_record("b", 2), item=record("b").item)])
        with backend.view(NAME) as view:
            assert view.matching(Exists("picture.width")).tolist() == [view.find(["a"])["a"]]

    def test_items_are_found_by_digest(self, backend: Backend) -> None:
        twins = [replace(record(id_), item=Item(id_, bytes(32))) for id_ in "cabd"]
        put(backend, [*twins, record("other")])
        delete(backend, ["d"])
        with backend.view(NAME) as view:
            keys = sorted(view.find(["a", "b", "c"]).values())
            assert view.find_digest(bytes(32), 9).tolist() == keys
            some = view.find_digest(bytes(32), 2).tolist()
            assert len(some) == 2
            assert some == sorted(set(some) & set(keys))
            assert len(view.find_digest(bytes(31) + b"\1", 9)) == 0

    def test_the_counters_follow_every_change(self, backend: Backend) -> None:
        history = backend.collections()
        for records in ([record("a"), record("b")], [record("a")]):
            put(backend, records)
            history += backend.collections()
        with backend.write(NAME) as transaction:
            transaction.update(transaction.find(["a"])["a"], record("a", x=1).item)
        history += backend.collections()
        with backend.write(NAME) as transaction:
            transaction.put_model("model", {"mean": np.ones(2)}, STAMP)
        history += backend.collections()
        delete(backend, ["b", "a"])
        history += backend.collections()
        assert [info.count for info in history] == [0, 2, 2, 2, 2, 0]
        assert [info.turnover for info in history] == [0, 2, 4, 4, 4, 6]
        assert [info.dimensions for info in history] == [0, 2, 2, 2, 2, 2]
        assert [info.revision for info in history] == sorted({info.revision for info in history})
        assert len({info.uid for info in history}) == 1

    def test_a_fingerprint_can_be_replaced(self, backend: Backend) -> None:
        (before,) = backend.collections()
        with backend.write(NAME) as transaction:
            transaction.set_fingerprint("longer")
        (after,) = backend.collections()
        assert (after.uid, after.spec) == (before.uid, replace(SPEC, fingerprint="longer"))
        assert after.revision > before.revision

    def test_a_model_can_be_stored_under_the_same_revision(self, backend: Backend) -> None:
        (before,) = backend.collections()
        with backend.write(NAME) as transaction:
            transaction.put_model("mean", {"mean": random_vectors(1, 2)}, STAMP, revise=False)
        with backend.view(NAME) as view:
            assert (view.info.revision, view.info.models) == (before.revision, {"mean": STAMP})
            assert_array_equal(view.model("mean")["mean"], random_vectors(1, 2))

    def test_pruned_items_are_kept_apart_from_stored_ones(self, backend: Backend) -> None:
        shared, item = bytes(32), picture_record("a", 1).item
        pruned = {id_: [Pruned(replace(item, id=id_, digest=shared), heir="x")] for id_ in ODD_IDS}
        pruned["a"].append(Pruned(item))
        put(backend, [record("a")])
        with backend.write(NAME) as transaction:
            before = transaction.info.revision
            transaction.put_pruned(pruned)
            assert transaction.pruned(["a", "absent"]) == {"a": pruned["a"]}
            assert ids_of(transaction, transaction.matching(Not(Exists("x")))) == ["a"]
        backend.create("other", SPEC)
        with backend.view(NAME) as view, backend.view("other") as other:
            assert view.pruned(ODD_IDS) == pruned
            assert (view.find_pruned([shared]), view.find_pruned([item.digest, b"x"])) == (set(ODD_IDS), {"a"})
            first = view.scan_pruned(None, 7)
            assert (len(first), sorted(first + view.scan_pruned(first[-1], 99))) == (7, sorted(ODD_IDS))
            assert set(view.changes(before) or ()) == {Change(NO_KEY, id_) for id_ in ODD_IDS}
            assert (view.info.count, nearest_ids(view, (1, 0), 5)) == (1, ["a"])
            assert (other.pruned(["a"]), other.find_pruned([shared]), other.scan_pruned(None, 1)) == ({}, set(), [])
        with backend.write(NAME) as transaction:
            transaction.put_pruned(dict.fromkeys(ODD_IDS, ()) | {"a": [Pruned(item)]})
        with backend.view(NAME) as view:
            assert (view.scan_pruned(None, 9), view.find_pruned([shared])) == (["a"], set())
            assert view.pruned(ODD_IDS) == {"a": [Pruned(item)]}

    def test_models_come_back_as_given(self, backend: Backend) -> None:
        arrays: Arrays = {
            "transposed": random_vectors(3, 4).T,
            "scalar": np.array(1 / 3),
            "keys": np.array([2**63 - 1]),
            "empty": np.empty((0, 4), np.float32),
        }
        with backend.write(NAME) as transaction:
            transaction.put_model("pca", {"stale": np.ones(1)}, ModelStamp(1, 1))
            transaction.put_model("pca", arrays, STAMP)
            transaction.put_model("nothing", {}, STAMP)
        with backend.view(NAME) as view:
            assert view.info.models == {"pca": STAMP, "nothing": STAMP}
            assert view.model("nothing") == {}
            model = view.model("pca")
        assert model.keys() == arrays.keys()
        for name, array in arrays.items():
            assert_array_equal(model[name], array, strict=True)
