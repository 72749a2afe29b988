import numpy as np

from lookalike import Item, Vector
from lookalike_plugins.rankers import Knn, UfmKnn
from lookalike_server.api import unit
from tests.support import literal

ITEMS = literal.pictures(30)


def test_all_of_counts_the_worst_example_as_one_positive(ask):
    cosines = unit(ITEMS.vectors) @ unit(ITEMS.vectors).T
    worst = cosines[:3].min(axis=0)
    _, rest, ranking = ask(Knn(), ITEMS, [0, 1, 2], mode="all_of")
    np.testing.assert_allclose(ranking.scores, worst[rest], atol=1e-6)
    _, rest, ranking = ask(Knn(), ITEMS, [0, 1, 2], relevant=[3], unlike=[4], mode="all_of")
    np.testing.assert_allclose(ranking.scores, ((worst + cosines[3]) / 2 - cosines[4] / 2)[rest], atol=1e-6)


def test_all_of_finds_what_is_near_neither_example(vectors):
    axes = np.eye(8, dtype=np.float32)
    crowds = np.repeat(axes[:2], 1200, axis=0) + np.random.default_rng(0).normal(size=(2400, 8)) / 30
    vectors.add(Item(str(n), vector=vector) for n, vector in enumerate(crowds)).raise_for_failures()
    vectors.add([Item("both", vector=axes[0] + axes[1])]).raise_for_failures()
    assert vectors.search(all_of=[Vector(axes[0]), Vector(axes[1])], ranker="knn")[0].id == "both"


def test_ufm_ranks_by_that_measure(ask):
    _, rest, ranking = ask(UfmKnn(), ITEMS, [0])
    expected = [literal.ufm(ITEMS[0].regions, ITEMS[item].regions) for item in rest]
    np.testing.assert_allclose(ranking.scores, expected, rtol=2e-3)
