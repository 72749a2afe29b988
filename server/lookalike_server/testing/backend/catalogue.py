"""Creating, listing, dropping and switching collections."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
import pytest

from lookalike_server.api import Backend, CollectionSpec, Reason, Transaction
from lookalike_server.testing.backend.support import (
    NAME,
    PATIENCE_S,
    SPEC,
    STAMP,
    assert_holds,
    ids_of,
    nearest_ids,
    picture_record,
    put,
    random_vectors,
    record,
    refused,
)


class CatalogueContract:
    def test_a_new_collection_is_empty(self, backend: Backend) -> None:
        spec = CollectionSpec("dino", "other", "l2", keep_copies=False)
        info = backend.create("new", spec)
        assert (info.name, info.spec, info.models) == ("new", spec, {})
        assert (info.dimensions, info.count, info.turnover) == (0, 0, 0)
        with backend.view("new") as view:
            assert view.info == info
            assert_holds(view, [])
            assert view.find(["a"]) == {}
            assert view.count(None) == len(view.sample(5, 0)) == len(view.scan(None, 5, None)) == 0
            assert [len(keys) for keys in view.nearest(random_vectors(2, 3), 5, None)] == [0, 0]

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
        ours, theirs = [record("a"), record("b")], [picture_record("a", 2)]
        put(backend, ours)
        put(backend, theirs, "other")
        with backend.view(NAME) as view:
            assert_holds(view, ours)
            assert ids_of(view, view.scan(None, 9, None)) == nearest_ids(view, [1, 0], 9) == ["a", "b"]
        backend.drop(NAME)
        with backend.view("other") as view:
            assert_holds(view, theirs)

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
        spec, new = replace(SPEC, preset="other", metric="l2"), [picture_record("new", 2)]
        backend.create("staged", spec)
        for name, records in [(NAME, [record("old")]), ("staged", new)]:
            for _ in range(5 if name == busier else 1):
                put(backend, records, name)
            with backend.write(name) as transaction:
                transaction.put_model(name, {"mean": np.ones(2)}, STAMP)
        old, staged = backend.collections()
        with backend.view(NAME) as view:
            assert nearest_ids(view, [1, 0], 5) == ["old"]
        backend.switch(NAME, "staged")
        (info,) = backend.collections()
        assert (info.name, info.spec, info.dimensions, info.models) == (NAME, spec, 5, {"staged": STAMP})
        assert info.uid != old.uid
        assert info.revision > max(old.revision, staged.revision)
        with backend.view(NAME) as view:
            assert_holds(view, new)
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
            racing[0].result(PATIENCE_S)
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

    def test_a_collection_cannot_replace_itself(self, backend: Backend) -> None:
        before = backend.collections()
        with refused(Reason.INVALID_ARGUMENT):
            backend.switch(NAME, NAME)
        assert backend.collections() == before

    def test_a_switch_to_a_new_name_needs_it_free(self, backend: Backend) -> None:
        uid = backend.create("staged", SPEC).uid
        put(backend, [record("a")], "staged")
        with refused(Reason.COLLECTION_EXISTS):
            backend.switch(NAME, "staged", new=True)
        backend.switch("free", "staged", new=True)
        assert [(info.name, info.uid == uid, info.count) for info in backend.collections()] == [
            ("free", True, 1),
            (NAME, False, 0),
        ]
