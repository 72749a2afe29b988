import asyncio
import hashlib
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from lookalike import AsyncClient, AsyncCollection, Client, Collection, Id, Item, NotFoundError, UnavailableError
from lookalike._rpc.transports import BlockingTransport
from tests.support.making import counts, encoded, fill, ids, picture, png, refused


def test_adding_reads_only_a_bounded_way_ahead_and_on_the_callers_thread(photos):
    taken, leads, threads = [0], [], set()

    def items():
        for n in range(1000):
            taken[0] += 1
            threads.add(threading.current_thread())
            yield Item(str(n), png(n % 3))

    report = photos.add(items(), progress=lambda report: leads.append(taken[0] - report.done))
    assert (report.added, report.total, leads[-1]) == (1000, 1000, 0)
    assert max(leads) <= 256
    assert threads == {threading.current_thread()}


def test_an_error_in_the_callers_iterable_is_theirs_and_loses_nothing(vectors):
    def items():
        yield Item("a", vector=[1])
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        vectors.add(items())
    assert ids(vectors.items()) == ["a"]


def test_a_reused_array_and_dict_are_copied_in_time(vectors):
    vector, metadata = np.ones(2, np.float32), {}

    def items():
        for n in range(3):
            vector[0] = metadata["n"] = n
            yield Item(str(n), vector=vector, metadata=metadata, version="1")

    vectors.add(items())
    assert [(i.vector[0], i.metadata["n"]) for i in vectors.get(list("012"), with_vectors=True)] == [
        (0, 0),
        (1, 1),
        (2, 2),
    ]


def test_a_known_version_is_not_read_but_its_metadata_is_applied(photos):
    photos.add([Item("a", png(1), version="etag-1")])
    assert counts(photos.add([Item("a", "absent.png", version="etag-1")])) == (0, 0, 1, 0)
    assert counts(photos.add([Item("a", "absent.png", metadata={"x": 1}, version="etag-1")])) == (0, 1, 0, 0)
    assert photos.add([Item("a", "absent.png", version="etag-2")]).failed[0].code == "FILE_NOT_FOUND"


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "YCbCr", "HSV"])
def test_pil_images_of_any_mode(photos, mode):
    photos.add(Item(str(n), png(n)) for n in range(10))
    assert photos.search(like=picture(4).convert(mode))[0].id == "4"


def test_an_opened_pil_image_is_as_upright_as_its_file(photos, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "turned.jpg").write_bytes(encoded(picture(1), "JPEG", exif=exif))
    photos.add_folder(tmp_path)
    with Image.open(tmp_path / "turned.jpg") as image:
        assert photos.search(like=image)[0].similarity == pytest.approx(1)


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


def test_a_generator_may_reuse_its_file_even_with_versions(photos, tmp_path):
    def downloads():
        for n in range(4):
            (tmp_path / "download").write_bytes(png(n))
            yield Item(str(n), tmp_path / "download", version="etag")

    photos.add(downloads())
    assert [item.digest for item in photos.items()] == [hashlib.sha256(png(n)).hexdigest() for n in range(4)]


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
