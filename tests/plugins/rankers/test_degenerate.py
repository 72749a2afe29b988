"""Tiny collections, equal items and options at their bounds."""

import numpy as np
import pytest

from lookalike_plugins.measures import L2
from lookalike_plugins.rankers import Cplp, Emr, Iplp, Knn, Manifold, Pareto, UfmKnn
from lookalike_plugins.rankers.papers.emr import AnchorGraph
from lookalike_plugins.rankers.papers.label_propagation import RegionLabels
from lookalike_server.api import FeatureBatch
from tests.support.literal import pictures

pytestmark = pytest.mark.filterwarnings("error")

RANKERS = [Knn, UfmKnn, Manifold, Iplp, Cplp, Emr, Pareto]


@pytest.mark.parametrize("kind", RANKERS)
@pytest.mark.parametrize("most_regions", [1, 5])
@pytest.mark.parametrize(("count", "distinct"), [(2, 1), (2, 2), (5, 5), (5, 2), (150, 1), (150, 2)])
def test_scores_are_finite(ask, kind, most_regions, count, distinct):
    items = pictures(distinct, most_regions=most_regions).take(np.arange(count) % distinct)
    for measure in (None, L2()):
        query, rest, ranking = ask(kind(), items, [0], irrelevant=[1] if count > 2 else [], measure=measure)
        assert ranking.scores.shape == rest.shape
        assert np.isfinite(ranking.scores).all()
        assert all(np.isfinite(probe.features.vector).all() for probe in kind().probes(query))


@pytest.mark.parametrize("kind", RANKERS)
def test_equal_items_tie_exactly(ask, kind):
    items = pictures(200, dimensions=37).take(np.arange(603) % 200)
    _, rest, ranking = ask(kind(), items, [0, 1], relevant=[2], irrelevant=[3], mode=kind.serves[-1])
    assert len(set(zip(rest % 200, ranking.scores, strict=True))) == 200
    assert len(set(ranking.scores)) > 90


@pytest.mark.parametrize(
    "options", [{"neighbours": 1}, {"candidates": 1}, {"max_candidates": 1}, {"sigma": 0.01}, {"alpha": 0}], ids=str
)
def test_options_at_their_bounds(ask, options):
    *_, ranking = ask(Cplp(Cplp.Options(**options)), pictures(120), [0], irrelevant=[1], measure=L2())
    assert np.isfinite(ranking.scores).all()


@pytest.mark.parametrize("model", [RegionLabels(), AnchorGraph(True)], ids=lambda model: model.name)
@pytest.mark.parametrize("count", [1, 200])
def test_a_model_is_repeatable_and_encodes_items_that_it_never_saw(model, count):
    sample, others = pictures(count), pictures(9, seed=1)
    arrays, again = model.fit(sample, count), model.fit(sample, count)
    assert all(np.array_equal(arrays[name], again[name]) for name in arrays)
    together = model.encode(arrays, others)
    assert np.isfinite(together).all()
    np.testing.assert_allclose([model.encode(arrays, FeatureBatch.of([item]))[0] for item in others], together)
