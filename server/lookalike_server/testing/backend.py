"""The backend contract as pytest tests. A backend's author runs them by subclassing `BackendContract`."""

import hashlib
import math
import random
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import ArrayLike

from lookalike_server.api import (
    NO_KEY,
    Arrays,
    Backend,
    Change,
    CollectionSpec,
    Features,
    Filter,
    Floats,
    Indices,
    Item,
    Metadata,
    Metric,
    ModelStamp,
    PictureInfo,
    Pruned,
    Reader,
    Reason,
    Record,
    RefusalError,
    Regions,
    Transaction,
    Value,
    View,
)
from lookalike_server.api.filters import And, Compare, Exists, In, Not, Or

NAME = "photos"
SPEC = CollectionSpec("vectors", "fingerprint", "cosine")
_STAMP = ModelStamp(count=3, turnover=5)
_PATIENCE_S = 30

_ODD_IDS = [
    *("a", "A", "a ", "a\0", "a\0b", "\0", "%_'\"\\/", "é", "e\u0301", "\uffff", "😀"),
    *("p" * 399, "p" * 400, "p" * 401, "p" * 399 + "é", "p" * 399 + "è", "😀" * 1024),
    *("p" * 4095 + last for last in "cab"),
]
_ODD_VALUES: list[Value] = [
    *(True, False, 0, 1, 1.0, 0.1, -1e300, "1", "", "a\0b", "é", "Z"),
    *(2**53, 2**53 + 1, float(2**53), 2**63 - 1, 2**63 - 2, -(2**63)),
    [],
    [1],
    [True],
    [1, "a", 2.5],
    ["a", 1],
]
_FILTERS: list[Filter] = [
    *(In("x", (value,)) for value in _ODD_VALUES),
    *(Compare("x", side, bound) for side in ("$gt", "$gte", "$lt", "$lte") for bound in (1, 2**53, "a", False)),
    *(In("x", ()), In("x", (0, "a")), In("absent", (1,)), Exists("x"), Not(Exists("x")), Not(In("x", (1,)))),
    *(Exists("x", as_list=True), Not(Exists("x", as_list=True))),
    *(
        And(()),
        Or(()),
        And((Compare("x", "$gt", 2), Compare("x", "$lt", 2))),
        Or((In("x", (0,)), Exists("y"))),
    ),
]


def record(id_: str, vector: ArrayLike = (1, 0), **metadata: Value) -> Record:
    digest = hashlib.sha256(id_.encode()).digest()
    return Record(Item(id_, digest, metadata), Features(np.asarray(vector, np.float32)))


def put(backend: Backend, records: Sequence[Record], name: str = NAME) -> None:
    with backend.write(name) as transaction:
        transaction.put(records)


def delete(backend: Backend, ids: Sequence[str], name: str = NAME) -> None:
    with backend.write(name) as transaction:
        transaction.delete(keys_of(transaction, ids))


def wait_until_ready(backend: Backend, name: str = NAME) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not all(backend.refresh(info) for info in backend.collections() if info.name == name):
        assert time.monotonic() < deadline, "The backend's background work does not end."
        time.sleep(0.005)


def keys_of(reader: Reader, ids: Sequence[str]) -> Indices:
    found = reader.find(ids)
    return np.array([found[id_] for id_ in ids], np.int64)


def ids_of(reader: Reader, keys: Indices) -> list[str]:
    return [item.id for item in reader.items(keys)]


def nearest_ids(view: View, probe: ArrayLike, k: int, where: Filter | None = None) -> list[str]:
    (keys,) = view.nearest(np.array([probe], np.float32), k, where, exact=True)
    return ids_of(view, keys)


def literal_nearest(records: Sequence[Record], probe: Floats, k: int, metric: Metric = "cosine") -> list[str]:
    """What `nearest` means, in plain Python."""

    def distance(candidate: Record) -> float:
        a, b = candidate.features.vector.tolist(), probe.tolist()
        if metric == "l2":
            return math.dist(a, b)
        lengths = math.hypot(*a) * math.hypot(*b)
        return -math.fsum(x * y for x, y in zip(a, b, strict=True)) / lengths if lengths else 0.0

    return [id_ for _, id_ in sorted((distance(each), each.item.id) for each in records)[:k]]


@contextmanager
def refused(reason: Reason) -> Iterator[None]:
    with pytest.raises(RefusalError) as caught:
        yield
    assert caught.value.reason == reason


def _vectors(count: int, dimensions: int, seed: int = 0) -> Floats:
    return np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)


def _numbered(vectors: Floats) -> list[Record]:
    """Records whose ids are not in the order of their keys."""
    return [record(f"{n * 7919 % 10007}", vector, n=n) for n, vector in enumerate(vectors)]


def _picture(id_: str, regions: int) -> Record:
    values = _vectors(regions, 3 + 1 + 4, seed=regions)
    item = replace(record(id_, year=2020).item, version="v1", picture=PictureInfo(640, 480, "JPEG", b"\0\xff"))
    features = Features(values[0, :5], Regions(values[:, :3], values[:, 3], values[:, 4:]))
    return Record(item, features, working_copy=values.tobytes() * 300)


def _assert_holds(reader: Reader, records: Sequence[Record]) -> None:
    """The reader has just these records, whole."""
    keys = keys_of(reader, [each.item.id for each in records])
    assert reader.info.count == len(records)
    assert reader.matching(None).tolist() == sorted(keys.tolist())
    assert reader.items(keys) == [each.item for each in records]
    assert reader.vectors(keys).dtype == np.float32
    assert reader.vectors(keys).tolist() == [each.features.vector.tolist() for each in records]
    assert [reader.working_copy(key) for key in keys.tolist()] == [each.working_copy for each in records]
    batch = reader.regions(keys)
    for position, each in enumerate(records):
        if each.features.regions is None:
            assert batch is None
        else:
            assert batch is not None
            assert_array_equal(batch[position].vectors, each.features.regions.vectors)
            assert_array_equal(batch[position].weights, each.features.regions.weights)
            assert_array_equal(batch[position].boxes, each.features.regions.boxes)


def _typed(metadata: Metadata) -> Mapping[str, str]:
    """Tells apart what Python calls equal: True, 1 and 1.0."""
    return {name: repr(value) for name, value in metadata.items()}


class BackendContract:
    """Set `backend_class`, and define a fixture `url` that names a new, empty store."""

    backend_class: ClassVar[type[Backend]]

    @pytest.fixture
    def backend(self, url: str) -> Iterator[Backend]:
        """An open backend with one empty collection."""
        backend = self.backend_class()
        backend.open(url)
        backend.create(NAME, SPEC)
        yield backend
        backend.close()

    # Collections

    def test_a_new_collection_is_empty(self, backend: Backend) -> None:
        spec = CollectionSpec("dino", "other", "l2", keep_copies=False)
        info = backend.create("new", spec)
        assert (info.name, info.spec, info.models) == ("new", spec, {})
        assert (info.dimensions, info.count, info.turnover) == (0, 0, 0)
        with backend.view("new") as view:
            assert view.info == info
            _assert_holds(view, [])
            assert view.find(["a"]) == {}
            assert view.count(None) == len(view.sample(5, 0)) == len(view.scan(None, 5, None)) == 0
            assert [len(keys) for keys in view.nearest(_vectors(2, 3), 5, None)] == [0, 0]

    def test_collections_are_listed_by_name(self, backend: Backend) -> None:
        for name in ("z", "a", "photos2"):
            backend.create(name, SPEC)
        assert [info.name for info in backend.collections()] == ["a", NAME, "photos2", "z"]

    def test_a_taken_name_is_refused(self, backend: Backend) -> None:
        before = backend.collections()
        with refused(Reason.COLLECTION_EXISTS):
            backend.create(NAME, replace(SPEC, metric="l2"))
        assert backend.collections() == before

    @pytest.mark.parametrize("name", ["missing", "", "n" * 1000], ids=["plain", "empty", "long"])
    def test_a_missing_collection_is_refused(self, backend: Backend, name: str) -> None:
        before = backend.collections()
        with refused(Reason.COLLECTION_NOT_FOUND), backend.view(name):
            pass
        with refused(Reason.COLLECTION_NOT_FOUND), backend.write(name):
            pass
        with refused(Reason.COLLECTION_NOT_FOUND):
            backend.drop(name)
        with refused(Reason.COLLECTION_NOT_FOUND):
            backend.switch(NAME, name)
        with refused(Reason.COLLECTION_NOT_FOUND):
            backend.switch(name, NAME)
        assert backend.collections() == before

    def test_collections_keep_apart(self, backend: Backend) -> None:
        backend.create("other", SPEC)
        ours, theirs = [record("a"), record("b")], [_picture("a", 2)]
        put(backend, ours)
        put(backend, theirs, "other")
        with backend.view(NAME) as view:
            _assert_holds(view, ours)
            assert ids_of(view, view.scan(None, 9, None)) == nearest_ids(view, [1, 0], 9) == ["a", "b"]
        backend.drop(NAME)
        with backend.view("other") as view:
            _assert_holds(view, theirs)

    def test_a_dropped_name_starts_afresh(self, backend: Backend) -> None:
        put(backend, [record("old")])
        with backend.view(NAME) as view:
            assert nearest_ids(view, [1, 0], 5) == ["old"]
            uid = view.info.uid
        backend.drop(NAME)
        assert backend.collections() == []
        assert backend.create(NAME, SPEC).uid != uid
        put(backend, [record("new", [1, 2, 3])])
        with backend.view(NAME) as view:
            assert nearest_ids(view, [1, 0, 0], 5) == ["new"]

    @pytest.mark.parametrize("busier", [NAME, "staged"])
    def test_switch_hands_over_the_spec_and_contents(self, backend: Backend, busier: str) -> None:
        spec, new = replace(SPEC, preset="other", metric="l2"), [_picture("new", 2)]
        backend.create("staged", spec)
        for name, records in [(NAME, [record("old")]), ("staged", new)]:
            for _ in range(5 if name == busier else 1):
                put(backend, records, name)
            with backend.write(name) as transaction:
                transaction.put_model(name, {"mean": np.ones(2)}, _STAMP)
        old, staged = backend.collections()
        with backend.view(NAME) as view:
            assert nearest_ids(view, [1, 0], 5) == ["old"]
        backend.switch(NAME, "staged")
        (info,) = backend.collections()
        assert (info.name, info.spec, info.dimensions, info.models) == (NAME, spec, 5, {"staged": _STAMP})
        assert info.uid != old.uid
        assert info.revision > max(old.revision, staged.revision)
        with backend.view(NAME) as view:
            _assert_holds(view, new)
            assert nearest_ids(view, np.ones(5), 5) == ["new"]
            changes = view.changes(old.revision)
            assert changes is None or {change.id for change in changes} == {"old", "new"}
        assert backend.create("staged", SPEC).uid not in (old.uid, info.uid)

    def test_a_switch_takes_the_last_writes_and_holds_off_other_writers(self, backend: Backend) -> None:
        put(backend, [record("early")])
        uid = backend.create("staged", SPEC).uid
        with ThreadPoolExecutor(1) as pool:
            racing = []

            def finish(transaction: Transaction) -> None:
                racing.append(pool.submit(put, backend, [record("late")]))
                assert not wait(racing, timeout=0.2).done
                with backend.view(NAME) as view:
                    transaction.put([record(id_) for id_ in ids_of(view, view.scan(None, 9, None))])

            backend.switch(NAME, "staged", finish)
            racing[0].result(_PATIENCE_S)
        with backend.view(NAME) as view:
            assert view.info.uid == uid
            assert nearest_ids(view, [1, 0], 9) == ["early", "late"]

    def test_a_switch_whose_finish_raises_changes_nothing(self, backend: Backend) -> None:
        def finish(transaction: Transaction) -> None:
            transaction.put([record("a")])
            raise KeyError

        backend.create("staged", SPEC)
        before = backend.collections()
        for name in NAME, "free":
            with pytest.raises(KeyError):
                backend.switch(name, "staged", finish, new=name == "free")
        assert backend.collections() == before

    def test_a_switch_to_a_new_name_needs_it_free(self, backend: Backend) -> None:
        uid = backend.create("staged", SPEC).uid
        put(backend, [record("a")], "staged")
        with pytest.raises(RefusalError) as caught:
            backend.switch(NAME, "staged", new=True)
        assert caught.value.reason == Reason.COLLECTION_EXISTS
        backend.switch("free", "staged", new=True)
        assert [(info.name, info.uid == uid, info.count) for info in backend.collections()] == [
            ("free", True, 1),
            (NAME, False, 0),
        ]

    # Items

    def test_records_come_back_whole_in_the_order_asked(self, backend: Backend) -> None:
        records = [_picture("b", 3), _picture("c", 1), replace(_picture("a", 6), working_copy=None)]
        with backend.write(NAME) as transaction:
            transaction.put(records)
            _assert_holds(transaction, records)
        with backend.view(NAME) as view:
            _assert_holds(view, records[::-1])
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
        stored = _picture("a", 4)
        put(backend, [stored])
        with backend.view(NAME) as view:
            keys = view.matching(None)
            vectors, regions, copy = view.vectors(keys), view.regions(keys), view.working_copy(int(keys[0]))
        for count in range(5, 12):
            put(backend, [_picture("a", count)])
        assert regions is not None
        assert stored.features.regions is not None
        assert_array_equal(vectors[0], stored.features.vector)
        assert_array_equal(regions.vectors, stored.features.regions.vectors)
        assert copy == stored.working_copy

    def test_odd_ids_are_distinct_items(self, backend: Backend) -> None:
        records = [record(id_) for id_ in _ODD_IDS]
        put(backend, records)
        with backend.view(NAME) as view:
            _assert_holds(view, records)
            assert view.find(["", "p" * 4095 + "d"]) == {}
            assert nearest_ids(view, [1, 0], 99) == sorted(_ODD_IDS)
        delete(backend, _ODD_IDS[::2])
        with backend.view(NAME) as view:
            _assert_holds(view, records[1::2])

    def test_metadata_keeps_its_types(self, backend: Backend) -> None:
        metadata = {f"field.{n}": value for n, value in enumerate(_ODD_VALUES)}
        put(backend, [record("a", [1, 0], **metadata)])
        with backend.view(NAME) as view:
            (item,) = view.items(view.matching(None))
        assert _typed(item.metadata) == _typed(metadata)

    def test_filters_mean_what_matches_says(self, backend: Backend) -> None:
        records = [record(f"{n:02}", x=value) for n, value in enumerate(_ODD_VALUES)] + [record("y", y=1)]
        put(backend, records)
        with backend.view(NAME) as view, backend.write(NAME) as transaction:
            for where in _FILTERS:
                expected = [each.item.id for each in records if where.matches(each.item.fields)]
                keys = sorted(keys_of(view, expected).tolist())
                assert ids_of(view, view.scan(None, 99, where)) == expected, where
                assert view.matching(where).tolist() == transaction.matching(where).tolist() == keys, where
                assert view.count(where) == len(expected), where
                assert nearest_ids(view, [1, 0], 99, where) == expected, where

    def test_a_replacement_leaves_nothing_of_the_old_item(self, backend: Backend) -> None:
        old = _picture("a", 2)
        new = Record(Item("a", bytes(32), {"other": 1}), _picture("a", 3).features)
        put(backend, [old])
        put(backend, [new])
        with backend.view(NAME) as view:
            _assert_holds(view, [new])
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
        old = _picture("a", 2)
        item = replace(old.item, metadata={"other": True}, version="v2")
        put(backend, [old])
        with backend.write(NAME) as transaction:
            keys = transaction.matching(Exists("year"))
            transaction.update(int(keys[0]), item)
            assert len(transaction.matching(Exists("year"))) == 0
        with backend.view(NAME) as view:
            _assert_holds(view, [replace(old, item=item)])
            assert view.matching(Exists("other")).tolist() == keys.tolist()

    def test_items_are_renamed_at_once_and_keep_all_else(self, backend: Backend) -> None:
        old = {name: _picture(name, regions) for regions, name in enumerate("abc", 1)}
        new_ids = {"a": "b", "b": "a", "c": "z" * 1000}
        put(backend, list(old.values()))
        with backend.write(NAME) as transaction:
            keys, before = transaction.find(list(old)), transaction.info.revision
            transaction.rename({keys[name]: new for name, new in new_ids.items()})
        with backend.view(NAME) as view:
            _assert_holds(
                view, [replace(old[name], item=replace(old[name].item, id=new)) for name, new in new_ids.items()]
            )
            assert view.find([*old, "z" * 1000]) == {new: keys[name] for name, new in new_ids.items()}
            changed = {(change.key, change.id) for change in view.changes(before) or ()}
            assert changed == {(keys[name], id_) for name, new in new_ids.items() for id_ in (name, new)}

    def test_filters_see_the_facts_of_pictures(self, backend: Backend) -> None:
        put(backend, [_picture("a", 1), replace(_picture("b", 2), item=record("b").item)])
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
            transaction.put_model("model", {"mean": np.ones(2)}, _STAMP)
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
            transaction.put_model("mean", {"mean": _vectors(1, 2)}, _STAMP, revise=False)
        with backend.view(NAME) as view:
            assert (view.info.revision, view.info.models) == (before.revision, {"mean": _STAMP})
            assert_array_equal(view.model("mean")["mean"], _vectors(1, 2))

    def test_pruned_items_are_kept_apart_from_stored_ones(self, backend: Backend) -> None:
        shared, item = bytes(32), _picture("a", 1).item
        pruned = {id_: [Pruned(replace(item, id=id_, digest=shared), heir="x")] for id_ in _ODD_IDS}
        pruned["a"].append(Pruned(item))
        put(backend, [record("a")])
        with backend.write(NAME) as transaction:
            before = transaction.info.revision
            transaction.put_pruned(pruned)
            assert transaction.pruned(["a", "absent"]) == {"a": pruned["a"]}
            assert ids_of(transaction, transaction.matching(Not(Exists("x")))) == ["a"]
        backend.create("other", SPEC)
        with backend.view(NAME) as view, backend.view("other") as other:
            assert view.pruned(_ODD_IDS) == pruned
            assert (view.find_pruned([shared]), view.find_pruned([item.digest, b"x"])) == (set(_ODD_IDS), {"a"})
            first = view.scan_pruned(None, 7)
            assert (len(first), sorted(first + view.scan_pruned(first[-1], 99))) == (7, sorted(_ODD_IDS))
            assert set(view.changes(before) or ()) == {Change(NO_KEY, id_) for id_ in _ODD_IDS}
            assert (view.info.count, nearest_ids(view, (1, 0), 5)) == (1, ["a"])
            assert (other.pruned(["a"]), other.find_pruned([shared]), other.scan_pruned(None, 1)) == ({}, set(), [])
        with backend.write(NAME) as transaction:
            transaction.put_pruned(dict.fromkeys(_ODD_IDS, ()) | {"a": [Pruned(item)]})
        with backend.view(NAME) as view:
            assert (view.scan_pruned(None, 9), view.find_pruned([shared])) == (["a"], set())
            assert view.pruned(_ODD_IDS) == {"a": [Pruned(item)]}

    def test_models_come_back_as_given(self, backend: Backend) -> None:
        arrays: Arrays = {
            "transposed": _vectors(3, 4).T,
            "scalar": np.array(1 / 3),
            "keys": np.array([2**63 - 1]),
            "empty": np.empty((0, 4), np.float32),
        }
        with backend.write(NAME) as transaction:
            transaction.put_model("pca", {"stale": np.ones(1)}, ModelStamp(1, 1))
            transaction.put_model("pca", arrays, _STAMP)
            transaction.put_model("nothing", {}, _STAMP)
        with backend.view(NAME) as view:
            assert view.info.models == {"pca": _STAMP, "nothing": _STAMP}
            assert view.model("nothing") == {}
            model = view.model("pca")
        assert model.keys() == arrays.keys()
        for name, array in arrays.items():
            assert_array_equal(model[name], array, strict=True)

    # Search

    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    @pytest.mark.parametrize("layout", ["plain", "far from the origin", "two far clusters", "any magnitude"])
    def test_exact_search_finds_the_closest(self, backend: Backend, metric: Metric, layout: str) -> None:
        vectors = _vectors(303, 12)
        if layout == "any magnitude":
            vectors *= np.repeat([1e-30, 1e-8, 1e15], 101)[:, None]
        elif layout != "plain":
            vectors += 1e4 if metric == "l2" else 100
        if layout == "two far clusters":
            vectors[::2] *= -1
        records = _numbered(vectors)
        backend.create("search", replace(SPEC, metric=metric))
        put(backend, records, "search")
        probes = vectors[::101] * np.float32(1.0001)
        with backend.view("search") as view:
            for where in (None, Compare("n", "$lt", 250), In("n", tuple(range(0, 303, 11)))):
                passing = [each for each in records if where is None or where.matches(each.item.fields)]
                found = [ids_of(view, keys) for keys in view.nearest(probes, 5, where, exact=True)]
                assert found == [literal_nearest(passing, probe, 5, metric) for probe in probes]

    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    def test_identical_vectors_tie_and_go_by_id(self, backend: Backend, metric: Metric) -> None:
        vectors = _vectors(5, 383)
        records = _numbered(np.tile(vectors, (23, 1)))
        backend.create("ties", replace(SPEC, metric=metric))
        put(backend, records, "ties")
        with backend.view("ties") as view:
            for probe in (vectors[0], *_vectors(2, 383, seed=1)):
                expected = literal_nearest(records, probe, len(records), metric)
                for k in (1, 7, 23, 24, 50, 200):
                    assert nearest_ids(view, probe, k) == expected[:k]

    def test_a_zero_vector_has_cosine_zero(self, backend: Backend) -> None:
        vectors: dict[str, list[float]] = {"d": [1e-30, 0], "c": [0, 1], "b": [0, 0], "a": [-1e15, 0]}
        put(backend, [record(id_, vector) for id_, vector in vectors.items()])
        with backend.view(NAME) as view:
            assert nearest_ids(view, [1, 0], 3) == ["d", "b", "c"]
            assert nearest_ids(view, [0, 0], 3) == ["a", "b", "c"]

    @pytest.mark.parametrize("passing", [0, 3, 150, 600])
    def test_a_search_is_short_only_of_items(self, backend: Backend, passing: int) -> None:
        put(backend, _numbered(_vectors(600, 8)))
        where = Compare("n", "$lt", passing)
        with backend.view(NAME) as view:
            answers = [set(keys.tolist()) for keys in view.nearest(_vectors(2, 8, seed=1), 100, where)]
            assert [len(keys) for keys in answers] == [min(100, passing)] * 2
            assert set.union(*answers) <= set(view.matching(where).tolist())

    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    def test_a_search_that_may_be_approximate_keeps_to_its_snapshot(self, backend: Backend, metric: Metric) -> None:
        records = _numbered(_vectors(900, 8))
        backend.create("search", replace(SPEC, metric=metric))
        put(backend, records[:800], "search")
        wait_until_ready(backend, "search")
        with backend.view("search") as before:
            put(backend, records[800:], "search")
            delete(backend, [each.item.id for each in records[:50]], "search")
            with backend.view("search") as after:
                for view, held in ((after, records[50:]), (before, records[:800])):
                    for where in (None, Not(Compare("n", "$gte", 400))):
                        passing = [each for each in held if where is None or where.matches(each.item.fields)]
                        probes = np.array([each.features.vector for each in records[::30]])
                        for probe, keys in zip(probes, view.nearest(probes, 10, where), strict=True):
                            found = ids_of(view, keys)
                            assert found[0] == literal_nearest(passing, probe, 1, metric)[0]
                            chosen = [each for each in passing if each.item.id in found]
                            assert found == literal_nearest(chosen, probe, 10, metric)
                            assert len(found) == 10

    # Sampling, scanning and changes

    def test_samples_are_seeded_and_uniform(self, backend: Backend) -> None:
        records = _numbered(_vectors(60, 2))
        put(backend, records)
        delete(backend, [each.item.id for each in records[5:45]])
        with backend.view(NAME) as view, backend.view(NAME) as other:
            keys = view.matching(None).tolist()
            assert sorted(view.sample(99, 0).tolist()) == keys
            assert view.sample(5, 7).tolist() == other.sample(5, 7).tolist()
            samples = [view.sample(5, seed).tolist() for seed in range(400)]
        assert {len(set(sample)) for sample in samples} == {5}
        # Each is expected 100 times, with a standard deviation under 9.
        assert all(60 < sum(key in sample for sample in samples) < 140 for key in keys)

    def test_a_scan_resumes_in_one_order_even_past_deleted_ids(self, backend: Backend) -> None:
        put(backend, [record(id_) for id_ in _ODD_IDS])
        with backend.view(NAME) as view:
            order = ids_of(view, view.scan(None, 99, None))
            assert [id_.encode()[:400] for id_ in order] == sorted(id_.encode()[:400] for id_ in _ODD_IDS)
            assert sorted(order) == sorted(_ODD_IDS)
        put(backend, [record(id_) for id_ in reversed(_ODD_IDS)])
        for position, after in enumerate(order, start=1):
            with backend.view(NAME) as view:
                assert ids_of(view, view.scan(after, 3, None)) == order[position : position + 3]
            delete(backend, [after])
            with backend.view(NAME) as view:
                assert ids_of(view, view.scan(after, 3, None)) == order[position : position + 3]

    def test_a_filtered_scan_fills_its_pages(self, backend: Backend) -> None:
        put(backend, [record(f"{n:02}", tens=n % 10 == 0) for n in range(50)])
        with backend.view(NAME) as view:
            assert ids_of(view, view.scan("05", 3, In("tens", (True,)))) == ["10", "20", "30"]

    def test_changes_list_what_happened_in_order(self, backend: Backend) -> None:
        put(backend, [record("a"), record("b"), record("c")])
        with backend.view(NAME) as view:
            since, old = view.info.revision, view.find(["a", "b", "c"])
            assert view.changes(since) == []
        delete(backend, ["c"])
        with backend.write(NAME) as transaction:
            transaction.update(old["b"], record("b", x=1).item)
        put(backend, [record("a")])
        with backend.view(NAME) as view:
            changes, new = view.changes(since), view.find(["a"])
        assert changes is not None
        assert changes[:2] == [Change(old["c"], "c"), Change(old["b"], "b")]
        assert set(changes[2:]) == {Change(old["a"], "a"), Change(new["a"], "a")}

    # Snapshots and transactions

    def test_a_failed_write_leaves_no_trace(self, backend: Backend) -> None:
        records = [_picture("a", 1), _picture("b", 2), _picture("c", 3)]
        put(backend, records)
        (before,) = backend.collections()
        with pytest.raises(InterruptedError), backend.write(NAME) as transaction:  # noqa: PT012
            transaction.put([_picture("a", 4), _picture("d", 5)])
            transaction.delete(keys_of(transaction, ["b"]))
            transaction.update(transaction.find(["c"])["c"], replace(records[2].item, metadata={}))
            transaction.put_model("model", {"mean": np.ones(2)}, _STAMP)
            raise InterruptedError
        with backend.view(NAME) as view:
            assert view.info == before
            assert view.changes(before.revision) == []
            assert sorted(nearest_ids(view, np.ones(5), 9)) == ["a", "b", "c"]
            _assert_holds(view, records)

    def test_writes_are_unseen_until_they_end(self, backend: Backend) -> None:
        with backend.write(NAME) as transaction:
            transaction.put([record("a")])
            with backend.view(NAME) as view:
                assert view.find(["a"]) == {}

    def test_everything_survives_reopening(self, backend: Backend, url: str) -> None:
        records = [_picture("a", 1), _picture("b", 2)]
        with backend.write(NAME) as transaction:
            transaction.put(records)
            transaction.put_model("model", {"mean": np.ones(2)}, _STAMP)
        before = backend.collections()
        backend.close()
        backend.open(url)
        assert backend.collections() == before
        with backend.view(NAME) as view:
            _assert_holds(view, records)
            assert view.model("model")["mean"].tolist() == [1, 1]
            assert nearest_ids(view, records[1].features.vector, 2) == ["b", "a"]

    def test_a_view_outlasts_a_switch_and_a_drop(self, backend: Backend) -> None:
        records = [record("a")]
        put(backend, records)
        backend.create("staged", SPEC)
        with backend.view(NAME) as view:
            backend.switch(NAME, "staged")
            backend.drop(NAME)
            _assert_holds(view, records)
            assert nearest_ids(view, [1, 0], 5) == ["a"]

    @pytest.mark.parametrize("seed", range(4))
    def test_views_of_many_revisions_each_keep_their_own(self, backend: Backend, seed: int) -> None:
        chance = random.Random(seed)
        held: dict[str, Record] = {}
        views: list[tuple[View, list[Record]]] = []
        with ExitStack() as stack:
            for step in range(30):
                ids = [str(n) for n in chance.sample(range(40), chance.choice([1, 5, 40]))]
                fresh = list(map(record, ids, _vectors(len(ids), 200, seed=step)))
                known = [id_ for id_ in ids if id_ in held]
                with backend.write(NAME) as transaction:
                    action = chance.choice(["put", "put", "update", "delete"])
                    if action == "put":
                        transaction.put(fresh)
                        held.update(zip(ids, fresh, strict=True))
                    elif action == "update":
                        for id_, key in transaction.find(known).items():
                            held[id_] = replace(held[id_], item=record(id_, marked=step).item)
                            transaction.update(key, held[id_].item)
                    else:
                        transaction.delete(keys_of(transaction, known))
                        held = {id_: each for id_, each in held.items() if id_ not in known}
                views = [*views[-3:], (stack.enter_context(backend.view(NAME)), list(held.values()))]
                for view, records in chance.sample(views, min(2, len(views))):
                    where = chance.choice([None, None, Not(Exists("marked"))])
                    passing = [each for each in records if where is None or where.matches(each.item.fields)]
                    probe = fresh[0].features.vector
                    assert nearest_ids(view, probe, 8, where) == literal_nearest(passing, probe, 8)
                    _assert_holds(view, records)

    def test_concurrent_writers_take_turns_and_readers_see_whole_commits(self, backend: Backend) -> None:
        ids = list("abcde")
        put(backend, [record(id_, [1, 0], round=0) for id_ in ids])
        finished = threading.Event()

        def advance() -> None:
            for _ in range(15):
                with backend.write(NAME) as transaction:
                    following = int(transaction.vectors(keys_of(transaction, ids))[0, 1]) + 1
                    for id_ in ids:
                        transaction.put([record(id_, [1, following], round=following)])

        def watch() -> None:
            while not finished.is_set():
                with backend.view(NAME) as view:
                    (keys,) = view.nearest(np.ones((1, 2), np.float32), 9, None, exact=True)
                    seen = int(view.vectors(keys)[0, 1])
                    assert view.items(keys) == [record(id_, round=seen).item for id_ in ids]

        with ThreadPoolExecutor(4) as pool:
            readers = [pool.submit(watch) for _ in range(2)]
            try:
                for writer in [pool.submit(advance) for _ in range(2)]:
                    writer.result(_PATIENCE_S)
            finally:
                finished.set()
            for reader in readers:
                reader.result(_PATIENCE_S)
        with backend.view(NAME) as view:
            assert view.count(In("round", (30,))) == len(ids)
