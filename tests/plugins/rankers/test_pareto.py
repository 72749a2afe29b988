import numpy as np
import pytest

from lookalike_plugins.rankers import Emr, Pareto
from lookalike_server.api import pareto_fronts
from tests.support import literal


@pytest.mark.parametrize("criteria", range(1, 9))
@pytest.mark.parametrize("levels", [1, 2, 5, 1000])
@pytest.mark.parametrize("points", [1, 60])
def test_fronts_agree_with_comparing_all_pairs(criteria, levels, points):
    rng = np.random.default_rng(criteria)
    # A shared part makes many fronts, even with many criteria.
    scores = (rng.integers(levels, size=points) + rng.integers(levels, size=(criteria, points))).astype(np.float32)
    assert np.array_equal(pareto_fronts(scores), literal.fronts(scores))


@pytest.mark.parametrize("examples", [2, 3, 8])
def test_it_orders_by_the_fronts_of_its_example_scores(ask, examples):
    items = literal.pictures(90)
    *_, ranking = ask(Pareto(), items, range(examples), relevant=[20], irrelevant=[21], mode="all_of")
    *_, summed = ask(Emr(), items, range(examples), relevant=[20], irrelevant=[21], mode="all_of")
    assert np.array_equal(ranking.example_scores, summed.example_scores)
    assert (np.diff(literal.fronts(ranking.example_scores)[np.argsort(-ranking.scores)]) >= 0).all()


def test_with_two_examples_a_front_starts_at_its_median():
    first = [(9, 1), (8, 2), (7, 3), (6, 4), (1, 9)]
    second = [(8, 0), (7, 1), (0, 2)]
    scores = Pareto().combine(np.array(first + second, float).T)
    assert scores[2] > scores[1] == scores[3] > scores[0] == scores[4] > scores[6] > scores[5] == scores[7]


def test_with_more_a_front_starts_where_the_ranks_are_most_even():
    scores = Pareto().combine(np.array([(90, 1, 0.1), (50, 5, 0.5), (10, 9, 0.9), (0, 0, 0)]).T)
    assert scores[1] > max(scores[0], scores[2])
    assert min(scores[0], scores[2]) > scores[3]


def test_with_one_example_it_is_emr(ask):
    items = literal.pictures(90)
    assert np.array_equal(*(np.argsort(ask(kind(), items, [0])[2].scores) for kind in (Pareto, Emr)))
