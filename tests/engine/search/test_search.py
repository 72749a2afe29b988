from pathlib import Path

import numpy as np
import pytest

from lookalike import Id, Item, Vector
from lookalike_server import embedded
from lookalike_server.api import Probe, Ranker, Ranking
from tests.support.making import fill, ids, picture, png, refused

LITERAL = {
    "cosine": lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    "l1": lambda a, b: -np.abs(a - b).sum(),
    "l2": lambda a, b: -np.sqrt(((a - b) ** 2).sum()),
}


@pytest.fixture(scope="module")
def large(create):
    collection = create("vectors")
    return collection, fill(collection, 3000).astype(float)


@pytest.mark.parametrize("measure", LITERAL)
def test_knn_agrees_with_a_literal_scan(large, measure):
    collection, stored = large
    similarity = LITERAL[measure]
    like, unlike = [stored[0], stored[1]], stored[2]
    scores = {
        f"{n:05}": np.mean([similarity(a, v) for a in like]) - 0.5 * similarity(unlike, v)
        for n, v in enumerate(stored)
        if n > 2
    }
    hits = collection.search(
        like=[Id("00000"), Id("00001")], unlike=Id("00002"), ranker="knn", measure=measure, exact=True
    )
    assert ids(hits) == sorted(scores, key=scores.get, reverse=True)[:20]
    for hit in hits:
        assert hit.score == pytest.approx(scores[hit.id], abs=1e-5)
        assert hit.similarity == pytest.approx(max(similarity(a, stored[int(hit.id)]) for a in like), abs=1e-5)


def test_one_example_gives_the_exact_order_to_the_last_item(large):
    collection, stored = large
    hits = collection.search(like=Vector(stored[7]), limit=10_000, ranker="knn")
    expected = np.sort([LITERAL["cosine"](stored[7], v) for v in stored])[::-1]
    assert [hit.similarity for hit in hits] == pytest.approx(expected, abs=1e-6)
    assert [hit.score for hit in hits] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("measure", LITERAL)
def test_pages_join_into_one_order_of_all_eligible_items(large, measure):
    collection, _ = large
    query = {
        "like": [Id("00000"), Id("00001")],
        "relevant": ["02000", "00003", "00050", "gone"],
        "irrelevant": ["00020"],
        "where": {"n": {"$gte": 10}},
        "measure": measure,
    }
    whole = collection.search(**query, limit=5000)
    assert len(whole) == len(set(ids(whole))) == 3000 - 10 - 1
    assert set(ids(whole[:2])) == {"02000", "00050"}
    assert whole == sorted(whole, key=lambda hit: (-hit.score, hit.id))
    for offset, limit in (0, 1), (1, 7), (990, 30), (1500, 700), (2980, 50), (3500, 5), (0, 0):
        assert collection.search(**query, offset=offset, limit=limit) == whole[offset : offset + limit]
    assert ids(collection.search(**query, unjudged_only=True)) == ids(whole[2:22])
    assert collection.search(**query, min_similarity=whole[40].similarity, limit=5000) == [
        hit for hit in whole if hit.similarity >= whole[40].similarity
    ]


@pytest.mark.parametrize("measure", LITERAL)
def test_ties_break_by_id_whatever_the_order_of_adding(vectors, measure):
    names = [f"{n:03}" for n in range(700)]
    same = np.random.default_rng(0).normal(size=33)
    vectors.add(Item(str(name), vector=same) for name in np.random.default_rng(1).permutation(names))
    assert ids(vectors.search(like=Vector(same + 1), limit=1000, measure=measure, ranker="knn")) == names


@pytest.mark.parametrize("size", [0, 1, 5])
def test_tiny_collections(vectors, size):
    fill(vectors, size)
    assert len(vectors.search(like=[Vector(np.ones(8))] * 2, unlike=Vector(np.arange(8)), relevant="00000")) == size


def test_writes_are_seen_at_once_and_change_the_revision(vectors):
    stored = fill(vectors, 50)
    before = vectors.search(like=Vector(stored[0]), ranker="knn")
    vectors.delete("00000")
    vectors.add([Item("new", vector=2 * stored[0])])
    after = vectors.search(like=Vector(stored[0]), ranker="knn")
    assert ids(after) == ["new", *ids(before)[1:]]
    assert after.revision > before.revision
    with refused("ITEM_NOT_FOUND"):
        vectors.search(like=Id("00000"))


def test_every_kind_of_example_finds_the_same(photos, tmp_path):
    photos.add(Item(str(n), png(n)) for n in range(10))
    (tmp_path / "3.png").write_bytes(png(3))
    expected = photos.search(like=png(3), ranker="knn")
    assert expected[0].id == "3"
    for example in (
        tmp_path / "3.png",
        picture(3),
        [bytearray(png(3))],
        Vector(photos.get("3", with_vectors=True)[0].vector),
    ):
        assert photos.search(like=example, ranker="knn") == expected
    for example in Id("3"), expected[0], photos.get("3"):
        assert photos.search(like=example, ranker="knn") == expected[1:]


@pytest.mark.parametrize(
    ("query", "reason", "words"),
    [
        ({"like": "beach.jpg"}, "INVALID_ARGUMENT", r"Path\(.*Id\(.*Text\("),
        ({"like": np.ones(8)}, "INVALID_ARGUMENT", "Vector"),
        ({"like": [0.5] * 384}, "INVALID_ARGUMENT", "Vector"),
        ({"like": []}, "INVALID_ARGUMENT", "at least one"),
        ({"like": Path("no such file.jpg")}, "FILE_NOT_FOUND", "no such file"),
        ({"like": b"picture"}, "UNSUPPORTED_QUERY", "own vectors"),
        ({"like": Vector([1, 2])}, "INVALID_VECTOR", "2 values.*8"),
        ({"like": [Id("00000")] * 65}, "LIMIT_EXCEEDED", "limits.examples"),
        ({"relevant": [str(n) for n in range(2001)]}, "LIMIT_EXCEEDED", "limits.judgements"),
        ({"relevant": "00001", "irrelevant": "00001"}, "INVALID_ARGUMENT", "both"),
        ({"limit": 9000, "offset": 1001}, "LIMIT_EXCEEDED", "limits.hits"),
        ({"limit": -1}, "INVALID_ARGUMENT", "limit"),
        ({"top_k": 5}, "INVALID_ARGUMENT", "top_k"),
        ({"ranker": "best"}, "UNKNOWN_PLUGIN", "knn"),
        ({"measure": "dot"}, "UNKNOWN_PLUGIN", "cosine"),
        ({"ranker": "knn", "options": {"negative_weight": 2}}, "INVALID_ARGUMENT", "less than or equal to 1"),
        ({"ranker": "knn", "options": {"gamma": 1}}, "INVALID_ARGUMENT", "Its options: negative_weight"),
    ],
)
def test_bad_queries_name_the_cause(large, query, reason, words):
    with refused(reason, words):
        large[0].search(**{"like": Id("00000")} | query)


def test_the_engine_fills_up_behind_a_ranker_with_few_candidates(tmp_path):
    class Backwards(Ranker):
        name = "backwards"

        def probes(self, query):
            return [Probe(query.examples[0], 5)]

        def rank(self, query, candidates):
            return Ranking(-1000 - query.measure.similarities(query.examples[0], candidates))

    with embedded(tmp_path, plugins=[Backwards]) as client:
        collection = client.create_collection("c", "vectors")
        fill(collection, 400)
        plain = ids(collection.search(like=Id("00000"), limit=400, ranker="knn"))
        hits = collection.search(like=Id("00000"), limit=400, ranker="backwards")
    assert ids(hits) == plain[4::-1] + plain[5:]
    assert hits == sorted(hits, key=lambda hit: -hit.score)


@pytest.mark.parametrize("size", [0, 3])
def test_a_vector_of_the_wrong_length_among_pictures_is_the_callers_fault(photos, size):
    photos.add(Item(str(n), png(n)) for n in range(size))
    for like in [png(1), Vector([1, 2])], [Vector([1, 2]), png(1)]:
        with refused("INVALID_VECTOR"):
            photos.search(like=like)
