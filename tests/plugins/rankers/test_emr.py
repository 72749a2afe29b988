import numpy as np
import pytest

from lookalike_plugins.rankers import Emr
from lookalike_plugins.rankers.papers.emr import AnchorGraph
from lookalike_server.api import FeatureBatch, unit
from tests.support.literal import pictures

ITEMS = pictures(150)


def dense_ranking(vectors, anchors, alpha=0.99):
    """(I − αS)⁻¹, with S from W = ZᵀZ in full."""
    z = np.zeros((len(anchors), len(vectors)))
    for item, vector in enumerate(vectors.astype(float)):
        distances = np.linalg.norm(anchors - vector, axis=1)
        *nearest, following = np.argsort(distances)[:6]
        z[nearest, item] = 0.75 * (1 - (distances[nearest] / distances[following]) ** 2)
    z /= z.sum(axis=0)
    w = z.T @ z
    scale = np.diag(w.sum(axis=1) ** -0.5)
    return np.linalg.inv(np.eye(len(vectors)) - alpha * scale @ w @ scale)


def anchors_of(query):
    (fitted,) = query.fitted.values()
    return fitted.arrays["anchors"]


@pytest.mark.parametrize("unit_length", [True, False])
def test_it_is_manifold_ranking_on_the_anchor_graph(ask, unit_length):
    query, rest, ranking = ask(Emr(Emr.Options(unit_length=unit_length)), ITEMS, [0, 1], [2], [3], [4, 5])
    y = np.zeros(len(ITEMS))
    y[[0, 1, 3]], y[[2, 4, 5]] = 1, -0.5
    r = dense_ranking(unit(ITEMS.vectors) if unit_length else ITEMS.vectors, anchors_of(query)) @ y
    np.testing.assert_allclose(ranking.scores, r[rest], atol=1e-5)


def test_all_of_sums_a_ranking_for_each_example(ask):
    query, rest, ranking = ask(Emr(), ITEMS, [0, 1, 2], mode="all_of")
    r = dense_ranking(unit(ITEMS.vectors), anchors_of(query))[:3, rest]
    np.testing.assert_allclose(ranking.example_scores, r, atol=1e-5)
    np.testing.assert_allclose(ranking.scores, r.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize(("count", "distinct", "anchors"), [(400, 150, 40), (60, 60, 32), (5, 5, 5), (150, 3, 3)])
def test_anchors_are_a_tenth_of_the_items_within_limits(count, distinct, anchors):
    sample = ITEMS.take(np.arange(count) % distinct)
    assert len(AnchorGraph(True).fit(sample, count)["anchors"]) == anchors


def test_items_that_no_path_reaches_follow_by_similarity(ask):
    rng = np.random.default_rng(0)
    vectors = np.float32(np.repeat(np.eye(8)[:2], 200, axis=0) + rng.normal(size=(400, 8)) / 20)
    _, rest, ranking = ask(Emr(), FeatureBatch(vectors), [0])
    order = rest[np.argsort(-ranking.scores)]
    assert set(order[:199]) == set(range(1, 200))
    assert (np.diff(unit(vectors[order[199:]]) @ unit(vectors[0])) < 1e-6).all()
