"""The blocking client's streams time out, and leave no thread behind."""

import gc
import threading
import time

import pytest

from lookalike import Client, Id
from lookalike_server import embedded
from lookalike_server.api import Reranker, checkpoint
from tests.support.making import fill, refused

QUERY = {"like": Id("00000"), "ranker": "knn"}


class Stuck(Reranker):
    name = "stuck"

    def rerank(self, query, candidates):
        while query.relevant:
            time.sleep(0.005)
            checkpoint()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("data"), plugins=[Stuck]) as client:
        fill(collection := client.create_collection("c", "vectors"), 10)
        collection.search(**QUERY, relevant="00001", suggestions=1)
        yield client.address


def stream_threads():
    """The watchdogs and gRPC's threads. The server's have names of their own."""
    return {thread for thread in threading.enumerate() if thread.name.startswith("Thread-")}


def test_the_timeout_is_for_each_answer_and_not_for_idle_time(address):
    with Client(address, timeout=0.4) as client, client.collection("c").session(**QUERY, rerank=["stuck"]) as session:
        before = stream_threads()
        time.sleep(0.5)
        assert session.feedback(irrelevant="00001")
        assert stream_threads() <= before
        start = time.monotonic()
        with refused("DEADLINE_EXCEEDED", "0.4 seconds"):
            session.feedback(relevant="00002")
        assert 0.4 <= time.monotonic() - start < 3
        assert session.feedback(irrelevant="00003")


@pytest.mark.parametrize("timeout", [60, None])
@pytest.mark.parametrize("ending", ["finished", "closed", "dropped", "session closed", "session dropped"])
def test_no_thread_outlives_its_stream(address, ending, timeout):
    with Client(address, timeout=timeout) as client:
        collection, before = client.collection("c"), stream_threads()
        if "session" in ending:
            stream = collection.session(**QUERY)
        else:
            next(stream := collection.search_many([QUERY] * 3))
        threads = stream_threads() - before
        assert sum("_watch" in thread.name for thread in threads) == bool(timeout)
        if ending == "finished":
            list(stream)
        elif "closed" in ending:
            stream.close()
        else:
            del stream
            gc.collect(0)
        for thread in threads:
            thread.join(3)
            assert not thread.is_alive(), thread.name
