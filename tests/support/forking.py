"""Programs that fork. Each runs in a process of its own."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from lookalike import AsyncClient, Client, Id, Item, LookalikeError, NotFoundError, Vector


def forked(work):
    """Starts a child that ends as a program does: leaving every `with` block, and finalising Python."""
    if not (child := os.fork()):
        signal.alarm(100)
        work()
        sys.exit()
    return child


def finish(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def failure(work):
    try:
        work()
    except LookalikeError as error:
        return error
    raise AssertionError("It did not fail.")


def use(items):
    name = str(os.getpid())
    items.add([Item(name, vector=[1, 2], metadata={"text": "x" * 60_000})]).raise_for_failures()
    assert len(items.get([name])[0].metadata["text"]) == 60_000
    assert isinstance(failure(lambda: items.search(like=Id("absent"))), NotFoundError)
    assert items.delete([name]) == 1


def with_calls_open(address, name):
    with Client(address) as client:
        items, stop = client.collection(name), threading.Event()

        def count():
            while not stop.is_set():
                items.count()

        def child():
            use(items)
            session.feedback(irrelevant=["00001"])
            assert session.judgements == {"00000": True, "00001": False}
            assert len(list(answers)) == 19
            finish(forked(lambda: use(Client(address).collection(name))))

        (busy := threading.Thread(target=count)).start()
        try:
            with items.session(like=Vector([1, 1])) as session:
                session.feedback(relevant=["00000"])
                next(answers := items.search_many([{"like": Id("00000")}] * 20))
                finish(forked(child))
                session.feedback(relevant=["00002"])
                assert session.judgements == {"00000": True, "00002": True}
                assert len(list(answers)) == 19
        finally:
            stop.set()
        busy.join()


def with_asyncio(address, name):
    client = AsyncClient(address)

    async def work():
        items = await client.collection(name)
        assert len(await asyncio.gather(*(items.search(like=Id("00000")) for _ in range(20)))) == 20
        async with items.session(like=Id("00000")) as session:
            assert "00001" not in [hit.id for hit in await session.feedback(irrelevant=["00001"])]

    asyncio.run(work())
    finish(forked(lambda: asyncio.run(work())))
    asyncio.run(work())


def _nearest(items):
    return items.search(like=Id("00000"), ranker="knn"), len(psutil.Process().children())


def in_a_pool(address, name):
    items = Client(address).collection(name)
    expected, _ = _nearest(items)
    for method, helpers in ("fork", 1), ("spawn", 0):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(_nearest, [items] * 6, chunksize=1) == [(expected, helpers)] * 6


def before_any_call(address, name):
    def child():
        assert _nearest(client.collection(name))[1] == 0

    client = Client(address)
    finish(forked(child))


def losing_the_helper(address, name):
    def child():
        with items.session(like=Id("00000")) as session:
            (helper,) = psutil.Process().children()
            helper.kill()
            assert session.feedback(irrelevant=["00001"])
        (helper,) = set(psutil.Process().children()) - {helper}
        os.write(telling, str(helper.pid).encode())
        os.kill(os.getpid(), signal.SIGKILL)

    def without_python():
        multiprocessing.set_executable("false")
        assert "fork" in failure(items.count).message

    items, (told, telling) = Client(address).collection(name), os.pipe()
    assert os.waitpid(forked(child), 0)[1] == signal.SIGKILL
    with suppress(psutil.NoSuchProcess):
        helper = psutil.Process(int(os.read(told, 20)))
        while helper.status() != psutil.STATUS_ZOMBIE:
            with suppress(psutil.TimeoutExpired):
                helper.wait(0.05)
    finish(forked(without_python))


def under_embedded(folder):
    from lookalike_server import embedded

    def serve(name):
        with embedded(Path(folder, name)) as client:
            use(client.create_collection("v", "vectors", exist_ok=True))

    def child():
        use(items)
        assert "fork" in failure(lambda: serve("child")).message

    finish(forked(lambda: serve("child")))
    waiting, release = os.pipe()
    with embedded(Path(folder, "parent")) as client:
        items = client.create_collection("v", "vectors")
        finish(forked(child))
        use(Client(client.address, patience=0).collection("v"))
        lingering = forked(lambda: os.read(waiting, 1))
    serve("parent")
    os.write(release, b".")
    finish(lingering)
