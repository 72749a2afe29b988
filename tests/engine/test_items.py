import pytest

from lookalike import Id, InvalidArgumentError, Item
from tests.support.making import fill, ids, refused


def test_get_answers_in_the_order_asked_and_leaves_out_unknown_ids(vectors):
    stored = fill(vectors, 300)
    assert ids(vectors.get(["00002", "nope", "", "00001"])) == ["00002", "00001"]
    assert [item.vector for item in vectors.get(vectors.items(), with_vectors=True)] == stored.tolist()


def test_listing_pages_through_items_in_order_even_as_they_are_deleted(vectors):
    fill(vectors, 2100)
    assert ids(vectors.items(where={"n": {"$gte": 50}})) == [f"{n:05}" for n in range(50, 2100)]
    seen = []
    for item in vectors.items():
        seen.append(item.id)
        if item.id == "00999":
            vectors.delete(seen)
    assert len(seen) == 2100


def test_update_and_delete_by_id_and_by_filter(vectors):
    fill(vectors, 10)
    assert vectors.update(["00001", "00001", "nope"], set={"draft": True}) == 1
    assert vectors.update(where={"n": {"$lt": 3}}, set={"old": 1}, unset="n") == 3
    assert vectors.get("00001")[0].metadata == {"draft": True, "old": 1}
    assert vectors.delete(where={"old": 1}) == 3
    assert vectors.delete("00005") == 1
    assert vectors.delete([]) == 0
    assert sorted(ids(vectors.search(like=Id("00009")))) == ["00003", "00004", "00006", "00007", "00008"]
    assert vectors.delete(everything=True) == 6


@pytest.mark.parametrize(
    "choice",
    [
        {},
        {"where": {}},
        {"where": {"$and": []}},
        {"where": {"$or": [{}]}},
        {"ids": {"n": 1}},
        {"ids": ["00001"], "where": {"n": 2}},
    ],
)
def test_an_empty_or_unclear_choice_changes_nothing(vectors, choice):
    fill(vectors, 3)
    for write in vectors.delete, lambda **choice: vectors.update(set={"x": 1}, **choice):
        with pytest.raises(InvalidArgumentError):
            write(**choice)
    assert vectors.count(where={"x": {"$exists": False}}) == 3


def test_an_update_that_overflows_one_item_changes_none(vectors):
    vectors.add([Item("a", vector=[1]), Item("b", vector=[1], metadata={"long": "x" * 60_000})])
    with refused("LIMIT_EXCEEDED", "metadata_bytes"):
        vectors.update(["a", "b"], set={"more": "x" * 10_000})
    assert vectors.get("a")[0].metadata == {}
