from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from lookalike import Id, Item
from lookalike_server import embedded
from lookalike_server.serving import running
from lookalike_server.settings import Settings
from tests.support.edits import jpeg, scene, zoomed
from tests.support.grouping import SIZE, assert_grouped_as_by_hand, fill_albums, items_read_for_few_groups
from tests.support.making import ids, png
from tests.support.recipes import after, before


@pytest.mark.slow
def test_edits_join_their_source(url, tmp_path):
    images = {"crop": zoomed(scene(1)), "other": scene(2), "source": scene(1), "hidden": scene(1).convert("L")}
    with embedded(tmp_path, backend=url) as client:
        photos = client.create_collection("c", "classic")
        photos.add(Item(name, jpeg(image), metadata={"shown": name != "hidden"}) for name, image in images.items())
        [group] = photos.duplicates({"shown": True}, edited=True)
    assert (group.kind, ids(group.items)) == ("edited", ["source", "crop"])


@pytest.mark.slow
def test_few_groups_do_not_make_a_search_read_every_item(url, tmp_path, monkeypatch):
    from lookalike_plugins.backends.postgres.reader import PostgresReader

    with embedded(tmp_path, backend=url) as client:
        fill_albums(albums := client.create_collection("c", "vectors"))
        assert_grouped_as_by_hand(albums, like=Id("0"))
        assert items_read_for_few_groups(albums, monkeypatch, PostgresReader) < SIZE / 4


@pytest.mark.slow
def test_health_follows_the_database_and_metrics_go_on(postgres, url):
    def get(path):
        try:
            with build_opener(ProxyHandler({})).open(addresses.http + path, timeout=30) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    request, statuses = health_pb2.HealthCheckRequest(), health_pb2.HealthCheckResponse
    with (
        running(Settings.load(backend=url, port=0), private=False) as addresses,
        grpc.insecure_channel(addresses.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel)
        watched = health.Watch(request, timeout=60)
        assert (next(watched).status, get("/healthz")[0]) == (statuses.SERVING, 200)
        postgres.crash()
        try:
            assert (health.Check(request).status, get("/healthz")[0]) == (statuses.NOT_SERVING, 503)
            assert next(watched).status == statuses.NOT_SERVING
            status, metrics = get("/metrics")
            assert (status, "lookalike_store_up 0.0" in metrics, "lookalike_open{" in metrics) == (200, True, True)
        finally:
            postgres.start()
        assert next(watched).status == statuses.SERVING
        assert "lookalike_store_up 1.0" in get("/metrics")[1]
        watched.cancel()


@pytest.mark.slow
def test_a_collection_keeps_an_earlier_recipe_until_it_is_rebuilt(url, tmp_path):
    with embedded(tmp_path, before(), backend=url) as client:
        client.create_collection("c", "p").add([Item("a", png(1))]).raise_for_failures()
    with embedded(tmp_path, after(), backend=url) as client:
        photos = client.collection("c")
        photos.add([Item("b", png(2))]).raise_for_failures()
        assert ids(photos.search(like=png(2))) == ["b", "a"]
        assert (photos.info().dimensions, photos.rebuild().dimensions) == (12, 9)
