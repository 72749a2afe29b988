import numpy as np
import pytest

from lookalike import Id, Item, Vector
from lookalike_plugins.rankers.defaults.evidence import soft_minimum
from lookalike_plugins.rankers.defaults.kernel_ridge import kernel, ridge_weights
from lookalike_server.api import unit
from lookalike_server.api.graph import mutual_graph, smooth
from tests.support.making import fill, ids


def cosines(count):
    points = unit(np.random.default_rng(0).normal(size=(count, 4)))
    return points @ points.T


def test_ridge_weights_minimise_the_literal_loss():
    among, targets = cosines(7), np.array([1, 1, 1, -0.1, -0.1, -0.6, 1])
    gram = np.array([[np.exp(1.5 * (cosine - 1)) for cosine in row] for row in among])
    weights = ridge_weights(among, targets)
    assert kernel(among) == pytest.approx(gram)
    # The gradient of |Kw − y|² + 0.1 wᵀKw.
    assert gram @ (gram @ weights - targets) + 0.1 * gram @ weights == pytest.approx(np.zeros(7), abs=1e-5)


def test_the_graph_and_its_smoothing_match_loops_and_a_dense_solve():
    among, size = cosines(30), 30
    nearest = [sorted(set(range(size)) - {i}, key=lambda j: -among[i, j])[:4] for i in range(size)]
    links = np.array(
        [
            [(0, 0.1, 1)[(j in nearest[i]) + (i in nearest[j])] * max(among[i, j], 0) ** 3 for j in range(size)]
            for i in range(size)
        ]
    )
    assert mutual_graph(among, 4).toarray() == pytest.approx(links)
    start = np.random.default_rng(1).normal(size=size)
    onward = 0.8 * links / (links.sum(axis=1) + 0.02 * np.median(links.sum(axis=1)))[:, None]
    onward[:2] = 0
    settled = np.linalg.solve(np.eye(size) - onward, (1 - onward.sum(axis=1)) * start)
    assert smooth(mutual_graph(among, 4), start, 0.8, 200, fixed=2) == pytest.approx(settled)


def test_the_soft_minimum_lies_between_the_minimum_and_the_mean():
    scores = np.random.default_rng(0).normal(size=(3, 20))
    assert soft_minimum(scores, 0.5) == pytest.approx(-2 * np.log(np.exp(-0.5 * scores).mean(axis=0)))
    assert soft_minimum(scores, 1e4) == pytest.approx(scores.min(axis=0), abs=1e-3)
    assert soft_minimum(scores, 1e-5) == pytest.approx(scores.mean(axis=0), abs=1e-3)


def test_auto_is_diffusion_and_conjunction(vectors):
    fill(vectors, 5)
    assert vectors.search(like=Id("00000")).ranker == "diffusion"
    assert vectors.search(all_of=[Id("00000"), Id("00001")]).ranker == "conjunction"


def test_diffusion_finds_more_of_a_noisy_category_than_knn_and_learns(vectors):
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(20), 40)
    points = random.normal(size=(20, 32))[labels] + 1.3 * random.normal(size=(800, 32))
    vectors.add(Item(str(n), vector=point) for n, point in enumerate(points))
    found = {"knn": 0, "auto": 0, "judged": 0}
    for example in range(0, 800, 40):

        def right(hits, example=example):
            return [hit for hit in hits if labels[int(hit.id)] == labels[example]]

        found["knn"] += len(right(vectors.search(like=Id(str(example)), limit=39, ranker="knn")))
        with vectors.session(like=Id(str(example)), limit=39) as session:
            found["auto"] += len(right(session.hits))
            session.feedback(right(session.suggestions), set(session.suggestions) - set(right(session.suggestions)))
            found["judged"] += len(right(session.hits))
    assert 1.1 * found["knn"] < found["auto"] < found["judged"]


def test_conjunction_finds_plain_vectors_that_are_near_neither_example(vectors):
    random = np.random.default_rng(0)
    things = random.normal(size=(6, 32))
    holds = [[n % 6] for n in range(3000)] + [[0, 1]] * 15 + [[0, 2], [1, 3]] * 15
    vectors.add(
        Item(str(n), vector=things[held].sum(axis=0) + 0.5 * random.normal(size=32)) for n, held in enumerate(holds)
    )
    assert not set(ids(vectors.search(like=Id("0"), ranker="knn", limit=300))) & set(map(str, range(3000, 3015)))
    assert set(ids(vectors.search(all_of=[Id("0"), Id("1")], limit=15))) == set(map(str, range(3000, 3015)))


@pytest.mark.parametrize("measure", ["cosine", "l1", "l2"])
def test_a_slightly_changed_vector_finds_its_original_first(vectors, measure):
    stored = fill(vectors, 600, dimensions=32)
    noise = 0.05 * np.random.default_rng(1).normal(size=32)
    for n in range(0, 600, 40):
        assert vectors.search(like=Vector(stored[n] + noise), measure=measure)[0].id == f"{n:05}"


def test_equal_items_tie_and_go_by_id(vectors):
    stored = fill(vectors, 100, dimensions=33)
    vectors.add(Item(f"same{n}", vector=stored[0] + 0.5) for n in (3, 1, 4, 0, 2))
    for query in {"like": Id("00000")}, {"all_of": [Id("00000"), Id("00001")]}:
        assert [i for i in ids(vectors.search(**query, limit=200)) if i.startswith("same")] == [
            f"same{n}" for n in range(5)
        ]


def lone_and_dense(random, dense):
    """A point with one close neighbour, and a dense cluster a little farther off."""
    point, towards = unit(random.normal(size=(2, 64)))
    cluster = point + 0.9 * towards + 0.02 * random.normal(size=(dense, 64))
    return point, point + 0.09 * random.normal(size=64), cluster


def test_a_lone_match_is_not_buried_under_a_dense_cluster(vectors):
    random = np.random.default_rng(0)
    cases = [lone_and_dense(random, 40) for _ in range(10)]
    for case, (_, lone, cluster) in enumerate(cases):
        vectors.add(Item(f"{case}/{n}", vector=each) for n, each in enumerate([lone, *cluster]))
    assert [vectors.search(like=Vector(case[0]))[0].id for case in cases] == [f"{case}/0" for case in range(10)]


def test_two_unlike_examples_show_some_of_each(vectors):
    random = np.random.default_rng(0)
    dense, sparse = unit(random.normal(size=(2, 64)))
    vectors.add(Item(f"dense/{n}", vector=dense + 0.02 * random.normal(size=64)) for n in range(800))
    vectors.add(Item(f"sparse/{n}", vector=sparse + 0.1 * random.normal(size=64)) for n in range(8))
    kinds = [hit.id.split("/")[0] for hit in vectors.search(like=[Vector(dense), Vector(sparse)], limit=10)]
    assert min(kinds.count("dense"), kinds.count("sparse")) >= 3
