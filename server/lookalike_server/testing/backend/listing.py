"""Samples, scans and the change log."""

from lookalike_server.api import Backend, Change
from lookalike_server.api.filters import In
from lookalike_server.testing.backend.support import (
    NAME,
    ODD_IDS,
    delete,
    ids_of,
    numbered_records,
    put,
    random_vectors,
    record,
)


class ListingContract:
    def test_samples_are_seeded_and_uniform(self, backend: Backend) -> None:
        records = numbered_records(random_vectors(60, 2))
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
        put(backend, [record(id_) for id_ in ODD_IDS])
        with backend.view(NAME) as view:
            order = ids_of(view, view.scan(None, 99, None))
            assert [id_.encode()[:400] for id_ in order] == sorted(id_.encode()[:400] for id_ in ODD_IDS)
            assert sorted(order) == sorted(ODD_IDS)
        put(backend, [record(id_) for id_ in reversed(ODD_IDS)])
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
