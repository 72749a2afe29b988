"""Through the server, each baseline's top 100 is what scoring every item by its definition gives."""

import numpy as np
import pytest

from lookalike import Id, Item
from lookalike_server.api import unit
from tests.support.making import fill, ids, picture, png, refused
from tests.support.swatch import Swatch


def average_vector(vectors, positives, negatives):
    mean = vectors[positives].mean(0)
    return vectors @ unit(2 * mean - vectors[negatives].mean(0) if negatives else mean)


def best_score(vectors, positives, negatives):
    best, worst = ((vectors @ vectors[group].T).max(1, initial=-1) for group in (positives, negatives))
    return np.where(best > worst, 2 + best, -2 - worst)


def sum_scores(vectors, positives, negatives):
    return (vectors @ vectors[positives].T).sum(1) - (vectors @ vectors[negatives].T).sum(1)


def worst_similarity(vectors, positives, negatives):
    return (vectors @ vectors[positives].T).min(1)


def named(numbers):
    return [Id(f"{n:05}") for n in numbers]


def assert_best(hits, scores, left_out):
    """By score, since rounding may swap items that are all but tied."""
    best = np.sort(np.delete(scores, left_out))[::-1][:100]
    assert scores[[int(hit.id) for hit in hits]] == pytest.approx(best, abs=1e-5)


@pytest.fixture(scope="module")
def stored(create):
    collection = create("vectors")
    return collection, unit(fill(collection, 3000).astype(float))


@pytest.mark.parametrize("strategy", [average_vector, best_score, sum_scores])
@pytest.mark.parametrize(("liked", "unliked"), [(1, 0), (5, 0), (5, 3), (1, 60)])
def test_recommendations(stored, strategy, liked, unliked):
    collection, vectors = stored
    # Negatives that surround the first positive leave few of its neighbours standing.
    near = np.argsort(-vectors @ vectors[0]).tolist()
    positives, negatives = near[::400][:liked], near[1 : 1 + unliked]
    hits = collection.search(like=named(positives), unlike=named(negatives), ranker=strategy.__name__, limit=100)
    assert_best(hits, strategy(vectors, positives, negatives), positives + negatives)


@pytest.mark.parametrize(("name", "score"), [("mean_vector", average_vector), ("worst_similarity", worst_similarity)])
def test_two_examples(stored, name, score):
    collection, vectors = stored
    examples = [0, int(np.argmin(vectors @ vectors[0]))]
    assert_best(
        collection.search(all_of=named(examples), ranker=name, limit=100), score(vectors, examples, []), examples
    )


def test_maxsim(photos):
    photos.add(Item(f"{n:05}", image=png(n)) for n in range(120))
    regions = [unit(Swatch().extract(picture(n)).regions.vectors) for n in range(120)]
    scores = np.array([sum(max(a @ b for b in own) for a in [*regions[0], *regions[1]]) for own in regions])
    assert_best(photos.search(all_of=named([0, 1]), ranker="maxsim", limit=100), scores, [0, 1])


@pytest.mark.parametrize("name", ["average_vector", "best_score", "sum_scores"])
def test_they_suggest_their_top_hits(stored, name):
    hits = stored[0].search(like=named([0]), ranker=name, suggestions=10)
    assert ids(hits.suggestions) == ids(hits[:10])


def test_what_a_baseline_cannot_use_is_refused(photos):
    photos.add(Item(f"{n:05}", image=png(n)) for n in range(4))
    with refused("UNSUPPORTED_QUERY", "unlike"):
        photos.search(all_of=named([0, 1]), unlike=named([2]), ranker="worst_similarity")
    with refused("UNSUPPORTED_QUERY", "averages vectors"):
        photos.search(like=named([0]), ranker="average_vector", measure="ufm")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_strategies_match_qdrant_through_rounds_of_feedback(datasets, vectors):
    qdrant = pytest.importorskip("qdrant_client")
    models = qdrant.models
    with np.load(datasets / "corel10k-vectors.npz") as arrays:
        rows, labels = arrays["vectors"].astype(np.float32), arrays["labels"]
    vectors.add(Item(str(n), vector=row) for n, row in enumerate(rows)).raise_for_failures()
    peer = qdrant.QdrantClient(":memory:")
    peer.create_collection("c", models.VectorParams(size=rows.shape[1], distance=models.Distance.COSINE))
    peer.upload_collection("c", rows, ids=range(len(rows)))
    for strategy in "average_vector", "best_score", "sum_scores":
        for query in np.random.default_rng(0).choice(len(rows), 4).tolist():
            good, bad = [query], []
            for _ in range(5):
                wish = models.RecommendInput(positive=good, negative=bad, strategy=strategy)
                theirs = peer.query_points("c", models.RecommendQuery(recommend=wish), limit=110).points
                judged = {"relevant": list(map(str, good[1:])), "irrelevant": list(map(str, bad))}
                ours = vectors.search(like=Id(str(query)), ranker=strategy, limit=100, unjudged_only=True, **judged)
                scores, best = {str(point.id): point.score for point in theirs}, [point.score for point in theirs[:100]]
                assert [scores[hit.id] for hit in ours] == pytest.approx(best, abs=1e-4)
                assert [hit.score for hit in ours] == pytest.approx(best, abs=1e-4)
                for point in theirs[:10]:
                    (good if labels[point.id] == labels[query] else bad).append(point.id)
