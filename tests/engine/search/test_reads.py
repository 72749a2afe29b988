"""What a search asks of the store."""

from collections import Counter

import pytest

from lookalike import Id, Item
from lookalike_plugins.backends.lmdb.backend import LmdbBackend
from lookalike_plugins.backends.lmdb.view import LmdbView
from lookalike_server import embedded
from lookalike_server.api import Reranker
from tests.support.making import fill, ids, png
from tests.support.swatch import Swatch


class Reading(Reranker):
    name = "reading"
    meanwhile = staticmethod(lambda: None)

    def rerank(self, query, candidates):
        self.meanwhile()
        assert len(candidates.items) == len(candidates.pictures()) == len(candidates)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("data"), plugins=[Swatch, Reading]) as client:
        photos = client.create_collection("photos", "swatch")
        photos.add(Item(str(n), png(n), metadata={"group": n % 9}) for n in range(60))
        # The default ranker's model is fitted on first use, and stored in the background.
        photos.search(like=Id("0"))
        photos.wait_until_ready()
        yield client


@pytest.mark.parametrize(
    "query",
    [
        {"ranker": "knn"},
        {"ranker": "knn", "limit": 50, "explain": True, "suggestions": 5},
        {"rerank": ["reading", "copies"], "group_by": "group", "relevant": "1", "where": {"group": {"$gt": 0}}},
    ],
)
def test_a_search_opens_one_snapshot_reads_each_item_once_and_never_writes(server, monkeypatch, query):
    photos, opened, read = server.collection("photos"), [], Counter()
    view, items = LmdbBackend.view, LmdbView.items
    monkeypatch.setattr(LmdbBackend, "view", lambda self, name: opened.append(name) or view(self, name))
    monkeypatch.setattr(LmdbBackend, "write", lambda self, name: opened.append("a write"))
    monkeypatch.setattr(LmdbView, "items", lambda self, keys: read.update(keys.tolist()) or items(self, keys))
    assert photos.search(like=Id("0"), **query)
    assert opened == ["photos"]
    assert set(read.values()) == {1}


def test_a_write_during_a_search_changes_nothing_in_its_answer(server, monkeypatch):
    collection = server.create_collection("changing", "vectors")
    stored = fill(collection, 300)
    query = {"like": Id("00000"), "ranker": "knn", "where": {"n": {"$gte": 0}}, "limit": 300}
    before = collection.search(**query)

    def change():
        collection.delete(ids(before[:200]))
        collection.add([Item("new", vector=stored[0], metadata={"n": 0}), Item(before[-1].id, metadata={"n": -1})])
        assert len(collection.search(**query)) == 99

    monkeypatch.setattr(Reading, "meanwhile", staticmethod(change))
    during = collection.search(**query, rerank=["reading"])
    assert (during, during.revision) == (before, before.revision)
