import threading
import time
from typing import ClassVar

import numpy as np
import pytest

from lookalike import Id, Item, Vector
from lookalike_server import embedded
from lookalike_server.api import Model, Ranker, Ranking, checkpoint
from lookalike_server.engine.search import models
from tests.support.making import fill


class Census(Model):
    name = "census"
    sample_size = 50
    fits: ClassVar[list] = []
    encoded = 0

    def fit(self, sample, count):
        assert len(sample) == min(count, 50)
        Census.fits.append(count)
        return {"count": np.array(count)}

    def encode(self, arrays, items):
        Census.encoded += len(items)
        return items.vectors[:, 0] + arrays["count"]


class Counted(Ranker):
    name = "counted"

    def models(self):
        return [Census()]

    def rank(self, query, candidates):
        return Ranking(query.fitted["census"].encode(candidates))


@pytest.fixture
def collection(tmp_path):
    Census.fits, Census.encoded = [], 0
    with embedded(tmp_path, plugins=[Counted]) as client:
        yield client.create_collection("c", "vectors")


def search(collection):
    return collection.search(like=Vector(np.ones(8)), ranker="counted")


def test_a_model_is_fitted_on_first_need_and_stored(tmp_path):
    Census.fits, answers = [], []
    for _ in range(2):
        with embedded(tmp_path, plugins=[Counted]) as client:
            collection = client.create_collection("c", "vectors", exist_ok=True)
            fill(collection, 100)
            answers += [search(collection), search(collection)]
    assert Census.fits == [100]
    assert all((hits, hits.revision) == (answers[0], answers[0].revision) for hits in answers)


def test_it_is_fitted_again_in_the_background_or_before_use(collection):
    assert search(collection) == []
    fill(collection, 600)
    first = search(collection)
    fill(collection, 630)
    collection.wait_until_ready()
    assert Census.fits == [600]
    fill(collection, 700)
    before = collection.search(like=Id("00000"), ranker="knn").revision
    collection.wait_until_ready()
    assert Census.fits == [600, 700]
    assert search(collection).revision > before > first.revision
    fill(collection, 1400)
    assert search(collection)[0].score > 1400
    collection.delete(where={"n": {"$gte": 700}})
    assert search(collection)[0].score < 710
    fill(collection, 700, seed=1)
    search(collection)
    assert Census.fits == [600, 700, 1400, 700, 700]


def test_a_collection_that_changes_during_every_fit_is_still_searched(collection, monkeypatch):
    def fit(self, sample, count):
        fill(collection, 2 * count)
        return {"count": np.array(count)}

    fill(collection, 5)
    monkeypatch.setattr(Census, "fit", fit)
    hits = search(collection)
    assert (len(hits), round(np.median([hit.score for hit in hits]))) == (20, 20)


def test_a_refit_needs_no_caller_and_stops_with_the_server(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "_RETRY_SECONDS", 0)
    began, finished = threading.Event(), threading.Event()

    def endless(self, sample, count):
        for _ in range(3000):
            checkpoint()
            began.set()
            time.sleep(0.01)
        finished.set()

    with embedded(tmp_path, plugins=[Counted]) as client:
        collection = client.create_collection("c", "vectors")
        fill(collection, 600)
        search(collection)
        collection.wait_until_ready()
        monkeypatch.setattr(Census, "fit", endless)
        fill(collection, 700)
        search(collection)
        assert began.wait(20)
    assert not finished.is_set()


def test_encodings_are_cached_but_never_stale(collection):
    fill(collection, 100)
    best = search(collection)[0]
    assert (search(collection)[0], Census.encoded) == (best, 100)
    collection.add([Item(best.id, vector=np.full(8, 9))])
    assert (search(collection)[0].score, Census.encoded) == (109, 101)
