import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from lookalike import Client, Id, Item, ResourceExhaustedError
from lookalike.v1 import search_pb2, search_pb2_grpc
from lookalike_server import embedded
from lookalike_server.api import Ranker, Ranking, RefusalError, checkpoint
from tests.support.making import fill, refused


@pytest.fixture
def stuck():
    class Stuck(Ranker):
        name = "stuck"
        entered, release, stopped = threading.Semaphore(0), threading.Event(), threading.Event()

        def rank(self, query, candidates):
            self.entered.release()
            try:
                while not self.release.wait(0.005):
                    checkpoint()
            except RefusalError:
                self.stopped.set()
                raise
            return Ranking(np.zeros(len(candidates)))

    yield Stuck
    Stuck.release.set()


def test_overload_is_refused_at_once_and_a_patient_client_gets_through(tmp_path, stuck):
    with embedded(tmp_path, plugins=[stuck], limits={"calls": 2}) as client, ThreadPoolExecutor(3) as pool:
        collection = client.create_collection("c", "vectors")
        fill(collection, 3)
        waiting = [pool.submit(collection.search, like=Id("00000"), ranker="stuck") for _ in range(2)]
        assert all(stuck.entered.acquire(timeout=30) for _ in waiting)
        with Client(client.address, patience=0) as hasty, refused("OVERLOADED", "limits.calls") as caught:
            hasty.collections()
        assert isinstance(caught.value, ResourceExhaustedError)
        patient = pool.submit(collection.delete, "00002")
        stuck.release.set()
        assert patient.result() == 1


def test_a_search_stops_when_its_deadline_passes(tmp_path, stuck):
    with embedded(tmp_path, plugins=[stuck]) as client, Client(client.address, timeout=1) as hasty:
        fill(client.create_collection("c", "vectors"), 3)
        collection = hasty.collection("c")
        for ask in collection.search, collection.session:
            stuck.stopped.clear()
            with refused("DEADLINE_EXCEEDED", "timeout"):
                ask(like=Id("00000"), ranker="stuck")
            assert stuck.stopped.wait(30)


def test_streams_are_counted_and_given_back(tmp_path):
    with embedded(tmp_path, limits={"streams": 2}) as client, Client(client.address, patience=0) as hasty:
        collection = client.create_collection("c", "vectors")
        fill(collection, 3)
        with collection.session(like=Id("00000")), collection.session(like=Id("00000")):
            with refused("OVERLOADED", "limits.streams"):
                hasty.collection("c").session(like=Id("00000"))
            assert len(collection.search(like=Id("00000"))) == 2
        for _ in range(10):
            collection.session(like=Id("00000")).close()


def test_a_client_that_stops_reading_is_let_go(tmp_path):
    with embedded(tmp_path, limits={"streams": 1, "stall_seconds": 1}) as client:
        collection = client.create_collection("c", "vectors")
        collection.add(Item(str(n), vector=[1], metadata={"text": "x" * 60_000}) for n in range(100))
        request = search_pb2.SearchStreamRequest(search={"collection": "c", "like": [{"id": "0"}], "limit": 50})
        with grpc.insecure_channel(client.address) as channel:
            deaf = search_pb2_grpc.SearchServiceStub(channel).SearchStream(iter([request] * 200))
            next(deaf)
            with collection.session(like=Id("0"), limit=1) as session:
                assert len(session.hits) == 1
            deaf.cancel()


def test_a_request_that_is_no_message_is_the_callers_fault(client):
    with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary("/lookalike.v1.SearchService/Search")(b"\xff\xff\xff")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_client_moves_on_to_the_next_address(client, vectors, tmp_path):
    fill(vectors, 3)
    with Client([f"unix:{tmp_path}/none", client.address], patience=0) as either:
        assert either.collection(vectors.name).delete("00000") == 1


def test_streams_that_send_nothing_keep_nobody_out(client, vectors):
    fill(vectors, 3)
    speak = threading.Event()
    with grpc.insecure_channel(client.address) as channel, Client(client.address, patience=0) as hasty:
        silent = [search_pb2_grpc.SearchServiceStub(channel).Session(iter(speak.wait, True)) for _ in range(30)]
        with hasty.collection(vectors.name).session(like=Id("00000")) as session:
            assert len(session.hits) == 2
        speak.set()
        assert [list(stream) for stream in silent] == [[]] * 30


def test_a_silent_upload_gives_up_its_place(tmp_path):
    speak = threading.Event()
    with (
        embedded(tmp_path, limits={"uploads": 1, "stall_seconds": 1}) as client,
        grpc.insecure_channel(client.address) as channel,
    ):
        silent = channel.stream_stream("/lookalike.v1.ItemService/AddItemsStream")(iter(speak.wait, True))
        assert silent.code() == grpc.StatusCode.UNAVAILABLE
        speak.set()
        assert len(fill(client.create_collection("c", "vectors"), 3)) == 3


def test_what_idle_sessions_keep_counts_against_the_limit(tmp_path):
    where = {"n": {"$ne": "x" * 300_000}}
    with (
        embedded(tmp_path, limits={"bytes_in_flight": 1_000_000}) as client,
        Client(client.address, patience=0) as hasty,
    ):
        fill(client.create_collection("c", "vectors"), 3)
        with ExitStack() as sessions, refused("OVERLOADED", "bytes_in_flight"):
            for _ in range(10):
                sessions.enter_context(hasty.collection("c").session(like=Id("00000"), where=where))


@pytest.mark.parametrize(
    "method", ["grpc.health.v1.Health/Watch", "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
)
def test_calls_that_need_no_key_take_only_small_requests(client, method):
    with grpc.insecure_channel(client.address) as channel:
        assert channel.stream_stream(f"/{method}")(iter([bytes(100_000)])).code() == grpc.StatusCode.INVALID_ARGUMENT
