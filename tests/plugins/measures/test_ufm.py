import numpy as np
import pytest

from lookalike_plugins.measures import ufm
from lookalike_plugins.measures.ufm import Ufm
from lookalike_server.api import FeatureBatch, Features, Regions
from tests.support import literal
from tests.support.literal import pictures


def of_regions(*vectors):
    vectors = np.float32(vectors)
    count = len(vectors)
    return Features(vectors[0], Regions(vectors, np.full(count, 1 / count, np.float32), np.zeros((count, 4))))


@pytest.mark.parametrize("dimensions", [3, 40, 384])
@pytest.mark.parametrize("block", [4, 1024])
def test_it_is_the_formula(dimensions, block, monkeypatch):
    monkeypatch.setattr(ufm, "_BLOCK", block)
    queries, items = pictures(6, 1, dimensions, 9), pictures(15, 2, dimensions, 9)
    expected = [[literal.ufm(x.regions, y.regions) for y in items] for x in queries]
    np.testing.assert_allclose(Ufm().pairwise(queries, items), expected, rtol=2e-3)


def test_it_is_symmetric_and_1_only_for_a_picture_with_itself():
    items = pictures(500)
    similarities = Ufm().pairwise(items, items)
    assert np.array_equal(similarities, similarities.T)
    assert np.array_equal(similarities == 1, np.eye(500, dtype=bool))
    assert 0 < similarities.min() < similarities.max() == 1


@pytest.mark.parametrize("dimensions", [5, 131, 384])
def test_a_value_is_the_same_to_the_bit_in_any_batch(dimensions):
    items = pictures(400, dimensions=dimensions, most_regions=8)
    whole = Ufm().pairwise(items, items)
    rng = np.random.default_rng(0)
    for rows, columns in [(1, 1), (1, 700), (7, 33), (50, 3)]:
        x, y = rng.integers(400, size=rows), rng.integers(400, size=columns)
        assert np.array_equal(Ufm().pairwise(items.take(x), items.take(y)), whole[np.ix_(x, y)])
    assert np.array_equal(Ufm().similarities(items[3], items), whole[3])


def test_flat_pictures_are_still_told_apart_by_distance():
    flat = FeatureBatch.of(
        [of_regions([1, 0]), of_regions([1, 0], [1, 0]), of_regions([1, 0.1]), of_regions([1, 1]), of_regions([0, 0])]
    )
    similarities = Ufm().pairwise(flat, flat)
    assert 1 == similarities[0, 1] > similarities[0, 2] > similarities[0, 3] > similarities[0, 4] > 0
    assert (similarities.diagonal() == 1).all()


def test_it_leaves_the_features_alone_and_takes_an_empty_batch():
    items = pictures(3, most_regions=1)
    before = items.regions.vectors.copy()
    Ufm().pairwise(items, items)
    assert np.array_equal(items.regions.vectors, before)
    assert Ufm().pairwise(items, FeatureBatch(items.vectors[:0])).shape == (3, 0)
