import numpy as np
import pytest

from lookalike_plugins.rankers import Pareto
from lookalike_plugins.rankers.papers.pareto import AnchorSets
from lookalike_server.api import pareto_fronts, unit
from tests.plugins.rankers.test_emr import anchors_of, dense_ranking
from tests.support import literal

ITEMS = literal.pictures(90)


@pytest.mark.parametrize("criteria", range(1, 9))
@pytest.mark.parametrize("levels", [1, 2, 5, 1000])
@pytest.mark.parametrize("points", [1, 60])
def test_fronts_agree_with_comparing_all_pairs(criteria, levels, points):
    rng = np.random.default_rng(criteria)
    # A shared part makes many fronts, even with many criteria.
    scores = (rng.integers(levels, size=points) + rng.integers(levels, size=(criteria, points))).astype(np.float32)
    assert np.array_equal(pareto_fronts(scores), literal.fronts(scores))


def summed_ranking(query, vectors):
    return sum(dense_ranking(vectors, anchors, alpha=0.97) for anchors in np.split(anchors_of(query), 8))


@pytest.mark.parametrize("unit_length", [True, False])
def test_example_scores_are_manifold_rankings_summed_over_the_anchor_sets(ask, unit_length):
    ranker = Pareto(Pareto.Options(unit_length=unit_length))
    query, rest, ranking = ask(ranker, ITEMS, [0, 1], relevant=[2], irrelevant=[3], mode="all_of")
    r = summed_ranking(query, unit(ITEMS.vectors) if unit_length else ITEMS.vectors)
    np.testing.assert_allclose(ranking.example_scores, (r[:2] + (r[2] - 0.5 * r[3]) / 2)[:, rest], atol=1e-5)


@pytest.mark.parametrize("examples", [2, 3, 8])
def test_it_orders_by_front_and_then_by_worst_rank(ask, examples):
    *_, ranking = ask(Pareto(), ITEMS, range(examples), relevant=[20], irrelevant=[21], mode="all_of")
    scores = ranking.example_scores
    worst = [max(sum(row > row[item]) for row in scores) for item in range(scores.shape[1])]
    places = list(zip(literal.fronts(scores), worst, strict=True))
    assert [places[item] for item in np.argsort(-ranking.scores)] == sorted(places)


def test_the_middle_of_a_lopsided_front_is_not_its_median():
    front = [(90, 1), (80, 2), (70, 3), (60, 8), (10, 9)]
    behind = [(50, 7), (40, 6), (30, 5), (20, 4)]
    scores = Pareto().combine(np.array(front + behind, float).T)
    assert scores[3] > scores[2] > scores[1] > scores[0] == scores[4] > scores[5:].max()


def test_with_one_example_it_orders_by_the_summed_score(ask):
    query, rest, ranking = ask(Pareto(), ITEMS, [0])
    r = summed_ranking(query, unit(ITEMS.vectors))[0, rest]
    assert (np.diff(r[np.argsort(-ranking.scores)]) < 1e-5).all()


@pytest.mark.parametrize(("count", "distinct", "anchors"), [(800, 90, 40), (90, 90, 16), (10**6, 510, 500)])
def test_each_set_has_anchors_of_its_own_for_a_twentieth_of_the_items_within_limits(count, distinct, anchors):
    sets = np.split(AnchorSets(True).fit(literal.pictures(distinct), count)["anchors"], 8)
    assert {len(one) for one in sets} == {anchors}
    assert len({one.tobytes() for one in sets}) == 8


@pytest.mark.parametrize("count", [1, 5, 90])
def test_the_sets_are_repeatable_and_encode_each_new_item_by_itself(count):
    model, sample, others = AnchorSets(True), literal.pictures(count), literal.pictures(9, seed=1)
    together = model.encode(model.fit(sample, count), others)
    again = model.fit(sample, count)
    assert np.isfinite(together).all()
    assert np.array_equal([model.encode(again, others.take(np.array([n])))[0] for n in range(9)], together)
