import pytest

from lookalike import Id
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from tests.support.grouping import SIZE, assert_grouped_as_by_hand, fill_albums, items_read_for_few_groups


@pytest.fixture(scope="module")
def albums(create):
    fill_albums(collection := create("vectors"))
    return collection


@pytest.mark.parametrize(
    "query",
    [
        {"like": Id("0")},
        {"like": [Id("0"), Id("3")], "relevant": ["1"], "where": {"n": {"$ne": SIZE}}, "collapse_copies": True},
        {"like": Id("0"), "ranker": "knn", "measure": "l1", "exact": True},
        {"like": Id("0"), "ranker": "knn", "min_similarity": -0.8},
        {"all_of": [Id("0"), Id("3")], "ranker": "knn"},
    ],
    ids=["default", "judged", "l1", "similar", "all_of"],
)
def test_grouping_keeps_the_first_of_each_group_in_the_whole_order(albums, query):
    assert_grouped_as_by_hand(albums, **query)


def test_few_groups_do_not_make_a_search_read_every_item(albums, monkeypatch):
    assert items_read_for_few_groups(albums, monkeypatch, LmdbReader) < SIZE / 4
