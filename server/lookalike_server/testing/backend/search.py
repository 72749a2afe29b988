"""Nearest neighbours, exact and approximate."""

from dataclasses import replace

import numpy as np
import pytest

from lookalike_server.api import Backend, Metric
from lookalike_server.api.filters import Compare, In, Not
from lookalike_server.api.scoring import exact_scores
from lookalike_server.testing.backend.support import (
    NAME,
    SPEC,
    delete,
    ids_of,
    literal_nearest,
    nearest_ids,
    numbered_records,
    put,
    random_vectors,
    record,
    wait_until_ready,
)


class SearchContract:
    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    @pytest.mark.parametrize("layout", ["plain", "far from the origin", "two far clusters", "any magnitude"])
    def test_exact_search_finds_the_closest(self, backend: Backend, metric: Metric, layout: str) -> None:
        vectors = random_vectors(303, 12)
        if layout == "any magnitude":
            vectors *= np.repeat([1e-30, 1e-8, 1e15], 101)[:, None]
        elif layout != "plain":
            vectors += 1e4 if metric == "l2" else 100
        if layout == "two far clusters":
            vectors[::2] *= -1
        records = numbered_records(vectors)
        backend.create("search", replace(SPEC, metric=metric))
        put(backend, records, "search")
        probes = vectors[::101] * np.float32(1.0001)
        with backend.view("search") as view:
            for where in (None, Compare("n", "$lt", 250), In("n", tuple(range(0, 303, 11)))):
                passing = [each for each in records if where is None or where.matches(each.item.fields)]
                found = [ids_of(view, near.keys) for near in view.nearest(probes, 5, where, exact=True)]
                assert found == [literal_nearest(passing, probe, 5, metric) for probe in probes]

    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    def test_identical_vectors_tie_and_go_by_id(self, backend: Backend, metric: Metric) -> None:
        vectors = random_vectors(5, 383)
        records = numbered_records(np.tile(vectors, (23, 1)))
        backend.create("ties", replace(SPEC, metric=metric))
        put(backend, records, "ties")
        with backend.view("ties") as view:
            for probe in (vectors[0], *random_vectors(2, 383, seed=1)):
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
        put(backend, numbered_records(random_vectors(600, 8)))
        where = Compare("n", "$lt", passing)
        with backend.view(NAME) as view:
            answers = [set(near.keys.tolist()) for near in view.nearest(random_vectors(2, 8, seed=1), 100, where)]
            assert [len(keys) for keys in answers] == [min(100, passing)] * 2
            assert set.union(*answers) <= set(view.matching(where).tolist())

    @pytest.mark.parametrize("metric", ["cosine", "l2"])
    def test_a_search_that_may_be_approximate_keeps_to_its_snapshot(self, backend: Backend, metric: Metric) -> None:
        records = numbered_records(random_vectors(900, 8))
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
                        for probe, near in zip(probes, view.nearest(probes, 10, where), strict=True):
                            found = ids_of(view, near.keys)
                            assert np.array_equal(near.vectors, view.vectors(near.keys))
                            assert np.allclose(near.scores, exact_scores(metric, near.vectors, probe))
                            assert found[0] == literal_nearest(passing, probe, 1, metric)[0]
                            chosen = [each for each in passing if each.item.id in found]
                            assert found == literal_nearest(chosen, probe, 10, metric)
                            assert len(found) == 10
