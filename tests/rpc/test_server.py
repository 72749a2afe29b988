import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from lookalike import AccessError, Client, Item, Vector
from lookalike.v1 import common_pb2, items_pb2, items_pb2_grpc, search_pb2, search_pb2_grpc
from lookalike_server import embedded
from lookalike_server.api import Reason
from lookalike_server.rpc.status import CODES
from tests.support.making import fill, refused


@pytest.fixture
def channel(client):
    with grpc.insecure_channel(client.address) as channel:
        yield channel


def test_health_and_reflection(channel):
    for service in "", "lookalike.v1.SearchService":
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "lookalike.v1.ItemService" in database.get_services()
    assert database.FindFileContainingSymbol("lookalike.v1.SearchService").name == "lookalike/v1/search.proto"


def test_reflection_is_served_as_v1_too_and_describes_all_that_it_lists(channel):
    ask = channel.stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    [listed] = ask(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
    names = [service.name for service in listed.list_services_response.service]
    assert {"grpc.reflection.v1.ServerReflection", "grpc.health.v1.Health", "lookalike.v1.ItemService"} <= set(names)
    described = ask(reflection_pb2.ServerReflectionRequest(file_containing_symbol=name) for name in names)
    assert [reply.WhichOneof("message_response") for reply in described] == ["file_descriptor_response"] * len(names)


def test_plain_stubs_add_in_one_call_and_search_with_default_fields(channel, vectors):
    fill(vectors, 30, dimensions=1)
    one = b"\0\0\x80?"
    items = [
        items_pb2.NewItem(id="a", vector=one),
        items_pb2.NewItem(id="b", vector=one, metadata={"x": common_pb2.Value()}),
    ]
    results = (
        items_pb2_grpc.ItemServiceStub(channel)
        .AddItems(items_pb2.AddItemsRequest(collection=vectors.name, items=items))
        .results
    )
    assert [(r.outcome, r.failure.reason) for r in results] == [
        (items_pb2.OUTCOME_ADDED, ""),
        (items_pb2.OUTCOME_FAILED, "INVALID_METADATA"),
    ]
    request = search_pb2.SearchRequest(collection=vectors.name, like=[search_pb2.Example(id="a")])
    assert len(search_pb2_grpc.SearchServiceStub(channel).Search(request).hits) == 20


def test_a_failure_has_a_status_and_a_reason_however_long_the_input(channel, vectors):
    request = search_pb2.SearchRequest(collection=vectors.name, like=[search_pb2.Example(id="é" * 50_000)])
    with pytest.raises(grpc.RpcError) as caught:
        search_pb2_grpc.SearchServiceStub(channel).Search(request)
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND
    assert dict(caught.value.trailing_metadata())["lookalike-reason"] == "ITEM_NOT_FOUND"


def test_every_reason_has_a_status():
    assert CODES.keys() == set(Reason)


def test_a_key_guards_everything_but_health(tmp_path):
    with embedded(tmp_path, api_key="sesame") as client:
        fill(client.create_collection("c", "vectors"), 1)
        for key in None, "wrong":
            with Client(client.address, api_key=key) as stranger, pytest.raises(AccessError):
                stranger.collections()
        with grpc.insecure_channel(client.address) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
            with pytest.raises(grpc.RpcError) as caught:
                list(items_pb2_grpc.ItemServiceStub(channel).AddItemsStream(iter([items_pb2.AddItemsStreamRequest()])))
            assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_request_and_reply_limits_are_named(tmp_path):
    with embedded(tmp_path, limits={"reply_bytes": 100_000, "request_bytes": 100_000}) as client:
        collection = client.create_collection("c", "vectors")
        collection.add(
            Item(str(n), vector=[1], metadata={"text": "x" * 30_000}) for n in range(10)
        ).raise_for_failures()
        assert len(list(collection.items())) == 10
        with refused("LIMIT_EXCEEDED", "reply_bytes"):
            collection.search(like=Vector([1]))
        with refused("LIMIT_EXCEEDED", "request_bytes"):
            collection.search(like=bytes(200_000))
