"""What snapshots and transactions isolate, and what outlasts reopening."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from lookalike_server.api import Backend, Record, View
from lookalike_server.api.filters import Exists, In, Not
from lookalike_server.testing.backend.support import (
    NAME,
    PATIENCE_S,
    SPEC,
    STAMP,
    assert_holds,
    keys_of,
    literal_nearest,
    nearest_ids,
    picture_record,
    put,
    random_vectors,
    record,
)


class SnapshotsContract:
    def test_a_failed_write_leaves_no_trace(self, backend: Backend) -> None:
        records = [picture_record("a", 1), picture_record("b", 2), picture_record("c", 3)]
        put(backend, records)
        (before,) = backend.collections()
        with pytest.raises(InterruptedError), backend.write(NAME) as transaction:  # noqa: PT012
            transaction.put([picture_record("a", 4), picture_record("d", 5)])
            transaction.delete(keys_of(transaction, ["b"]))
            transaction.update(transaction.find(["c"])["c"], replace(records[2].item, metadata={}))
            transaction.put_model("model", {"mean": np.ones(2)}, STAMP)
            raise InterruptedError
        with backend.view(NAME) as view:
            assert view.info == before
            assert view.changes(before.revision) == []
            assert sorted(nearest_ids(view, np.ones(5), 9)) == ["a", "b", "c"]
            assert_holds(view, records)

    def test_writes_are_unseen_until_they_end(self, backend: Backend) -> None:
        with backend.write(NAME) as transaction:
            transaction.put([record("a")])
            with backend.view(NAME) as view:
                assert view.find(["a"]) == {}

    def test_everything_survives_reopening(self, backend: Backend, url: str) -> None:
        records = [picture_record("a", 1), picture_record("b", 2)]
        with backend.write(NAME) as transaction:
            transaction.put(records)
            transaction.put_model("model", {"mean": np.ones(2)}, STAMP)
        before = backend.collections()
        backend.close()
        backend.open(url)
        assert backend.collections() == before
        with backend.view(NAME) as view:
            assert_holds(view, records)
            assert view.model("model")["mean"].tolist() == [1, 1]
            assert nearest_ids(view, records[1].features.vector, 2) == ["b", "a"]

    def test_a_view_outlasts_a_switch_and_a_drop(self, backend: Backend) -> None:
        records = [record("a")]
        put(backend, records)
        backend.create("staged", SPEC)
        with backend.view(NAME) as view:
            backend.switch(NAME, "staged")
            backend.drop(NAME)
            assert_holds(view, records)
            assert nearest_ids(view, [1, 0], 5) == ["a"]

    @pytest.mark.parametrize("seed", range(4))
    def test_views_of_many_revisions_each_keep_their_own(self, backend: Backend, seed: int) -> None:
        chance = random.Random(seed)
        held: dict[str, Record] = {}
        views: list[tuple[View, list[Record]]] = []
        with ExitStack() as stack:
            for step in range(30):
                ids = [str(n) for n in chance.sample(range(40), chance.choice([1, 5, 40]))]
                fresh = list(map(record, ids, random_vectors(len(ids), 200, seed=step)))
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
                    assert_holds(view, records)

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
                    keys = view.nearest(np.ones((1, 2), np.float32), 9, None, exact=True)[0].keys
                    seen = int(view.vectors(keys)[0, 1])
                    assert view.items(keys) == [record(id_, round=seen).item for id_ in ids]

        with ThreadPoolExecutor(4) as pool:
            readers = [pool.submit(watch) for _ in range(2)]
            try:
                for writer in [pool.submit(advance) for _ in range(2)]:
                    writer.result(PATIENCE_S)
            finally:
                finished.set()
            for reader in readers:
                reader.result(PATIENCE_S)
        with backend.view(NAME) as view:
            assert view.count(In("round", (30,))) == len(ids)
