"""`manifold`, `iplp` and `cplp` against the steps of their paper, on a graph of the whole collection."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from lookalike_plugins.measures import L1, L2, Ufm
from lookalike_plugins.rankers import Cplp, Iplp, Manifold
from lookalike_plugins.rankers.papers import manifold
from lookalike_plugins.rankers.papers.label_propagation import RegionLabels
from tests.support.literal import pictures

ITEMS = pictures(60)
POSITIVES, NEGATIVES = [0, 1, 2], [3, 4]
SETTINGS = {"neighbours": 12, "candidates": 8}


def paper_graph(measure):
    """The candidate set, with the judged first, and its S."""
    d = measure.distances(measure.pairwise(ITEMS, ITEMS).astype(float))
    np.fill_diagonal(d, np.inf)
    chosen = [*range(5), *sorted({5 + j for i in POSITIVES for j in np.argsort(d[i, 5:])[:8]})]
    sigma = 2 * np.ma.masked_invalid(d[chosen]).mean()
    w = np.zeros_like(d)
    for i, row in enumerate(d):
        for j in np.argsort(row)[:12]:
            w[i, j] = w[j, i] = np.exp(-(row[j] ** 2) / (2 * sigma**2))
    w = w[np.ix_(chosen, chosen)]
    scale = np.diag([degree**-0.5 if degree else 0 for degree in w.sum(axis=1)])
    return np.array(chosen), scale @ w @ scale


def iterate(s, y):
    f = y
    for _ in range(50):
        f = 0.99 * s @ f + 0.01 * y
    return f


def by_distance(f):
    def mean_distance(row, judged):
        return np.mean([np.linalg.norm(row - f[i]) for i in judged])

    return np.array([mean_distance(row, NEGATIVES) - mean_distance(row, POSITIVES) for row in f])


def check(ranking, chosen, expected):
    inside = chosen[5:] - 5
    np.testing.assert_allclose(ranking.scores[inside], expected[5:], rtol=1e-4, atol=1e-8)
    assert np.delete(ranking.scores, inside).max() < ranking.scores[inside].min()


@pytest.mark.parametrize("measure", [Ufm(), L1(), L2()], ids=lambda measure: measure.name)
def test_manifold(ask, measure):
    *_, ranking = ask(Manifold(Manifold.Options(**SETTINGS)), ITEMS, [0], [3], [1, 2], [4], measure=measure)
    chosen, s = paper_graph(measure)
    y = np.zeros(len(chosen))
    y[POSITIVES], y[NEGATIVES] = 1, -0.5
    check(ranking, chosen, iterate(s, y))


@pytest.mark.parametrize("kind", [Iplp, Cplp])
def test_label_propagation(ask, kind):
    query, _, ranking = ask(kind(kind.Options(**SETTINGS)), ITEMS, [0], [3], [1, 2], [4])
    chosen, s = paper_graph(Ufm())
    y = query.fitted[RegionLabels.name].encode(ITEMS.take(chosen)).astype(float)
    y[NEGATIVES] *= -0.5
    y[5:] = 0
    if kind is Iplp:
        f = iterate(s, y)
    else:
        sums = np.cumsum(y[:, np.argsort(y.sum(axis=0), kind="stable")], axis=1)
        y_hat = 1 - np.exp(-sums)
        y_hat[NEGATIVES] = -0.5 * (1 - np.exp(-sums[NEGATIVES] / -0.5))
        f_hat = iterate(s, y_hat)
        f = np.column_stack([f_hat[:, 0], f_hat[:, 1:] - f_hat[:, :-1]])
    check(ranking, chosen, by_distance(f))


def test_with_one_example_all_three_give_one_order(ask):
    items = pictures(300, seed=1)
    orders = [np.argsort(-ask(kind(), items, [7])[2].scores) for kind in (Manifold, Iplp, Cplp)]
    assert np.array_equal(orders[0], orders[1])
    assert np.array_equal(orders[0], orders[2])


def test_labels_are_posteriors_summed_by_saliency():
    model = RegionLabels()
    arrays = model.fit(ITEMS, len(ITEMS))
    components = list(zip(arrays["priors"], arrays["means"], arrays["variances"], strict=True))
    assert len(components) > 10
    for item, labels in zip(ITEMS.take(np.arange(4)), model.encode(arrays, ITEMS), strict=False):
        expected = 0
        for vector, saliency in zip(item.regions.vectors, item.regions.weights, strict=True):
            point = (vector - arrays["centre"]) @ arrays["axes"]
            joint = np.array([p * multivariate_normal.pdf(point, m, np.diag(v)) for p, m, v in components])
            expected += saliency * joint / joint.sum()
        np.testing.assert_allclose(labels, expected, atol=1e-6)


def test_the_graph_stays_small_with_2000_judgements(ask, monkeypatch):
    sizes, build = [], manifold.neighbour_graph
    monkeypatch.setattr(manifold, "neighbour_graph", lambda *given: sizes.append(len(given[0])) or build(*given))
    *_, ranking = ask(Manifold(), pictures(3000), [0], relevant=range(1, 1001), irrelevant=range(1001, 2001))
    assert np.isfinite(ranking.scores).all()
    assert 200 < sizes[0] < 1000
