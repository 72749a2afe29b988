import asyncio
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from lookalike import AsyncClient, AsyncCollection, Client, Collection, Id, Item, NotFoundError, UnavailableError
from lookalike._rpc.transports import BlockingTransport
from tests.support.making import fill, png, refused


def test_one_client_serves_many_threads(vectors):
    fill(vectors, 200)
    expected = vectors.search(like=Id("00000"))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: vectors.search(like=Id("00000")), range(40))) == [expected] * 40


def test_no_server_and_a_closed_client_are_explained(tmp_path):
    client = Client(f"unix:{tmp_path}/none", patience=0)
    with client, pytest.raises(UnavailableError, match="lookalike serve") as caught:
        client.collections()
    assert pickle.loads(pickle.dumps(caught.value)).reason == "UNAVAILABLE"
    with refused("CLIENT_CLOSED"):
        client.collections()


@pytest.mark.parametrize(("plain", "awaited"), [(Client, AsyncClient), (Collection, AsyncCollection)])
def test_both_clients_have_the_same_methods(plain, awaited):
    assert {name for name in dir(plain) if name[0] != "_"} == {name for name in dir(awaited) if name[0] != "_"}


def test_the_async_client_gives_the_same_answers(client, photos):
    async def items():
        for n in range(40):
            await asyncio.sleep(0)
            yield Item(str(n), png(n))

    async def use():
        async with AsyncClient(client.address) as other:
            twin = await other.collection(photos.name)
            assert (await twin.add(items())).added == 40
            with pytest.raises(NotFoundError):
                await twin.search(like=Id("absent"))
            # The blocking client works inside a running loop too, as in a notebook.
            assert [item async for item in twin.items()] == list(photos.items())
            return await asyncio.gather(twin.search(like=png(1)), twin.search(like=Id("2")))

    assert asyncio.run(use()) == [photos.search(like=png(1)), photos.search(like=Id("2"))]


def test_an_async_client_outlives_an_event_loop(client, vectors):
    other = AsyncClient(client.address)
    assert asyncio.run(other.collection(vectors.name)).name == asyncio.run(other.collection(vectors.name)).name


def test_a_new_client_waits_for_its_server_to_start(client, tmp_path, monkeypatch):
    async def start_the_server(transport, seconds):
        with suppress(FileExistsError):
            (tmp_path / "socket").symlink_to(client.address.removeprefix("unix:"))
        time.sleep(seconds)

    monkeypatch.setattr(BlockingTransport, "sleep", start_the_server)
    with Client(f"unix:{tmp_path}/socket", patience=60) as early:
        assert early.create_collection("early", "vectors").count() == 0
    client.delete_collection("early")
