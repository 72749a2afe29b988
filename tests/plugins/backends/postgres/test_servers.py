"""Real servers that share one database."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from lookalike import Client, Id, Item, LookalikeError
from lookalike_server import embedded
from lookalike_server.engine.plugins.registry import Registry
from tests.support import swatch
from tests.support.making import fill, ids, png, refused
from tests.support.postgres import postgres_server
from tests.support.processes import Commands

pytestmark = pytest.mark.slow

SERVED = [(name, mode) for name, ranker in Registry([], {}).rankers.plugins.items() for mode in ranker.serves]
INDEXED = {"index_threshold": 1}


def add(photos, numbers):
    photos.add(Item(str(n), png(n), metadata={"odd": n % 2}) for n in numbers).raise_for_failures()


@contextmanager
def two_processes(folder, url):
    with ExitStack() as stack:
        yield [
            stack.enter_context(Commands(folder / name).serving("--backend", url, "--http-port", 0)) for name in "ab"
        ]


@contextmanager
def repeating(*works):
    """Calls each with 0, 1, 2 and so on, on a thread of its own. Gives the lists of their results."""
    stop, results = threading.Event(), [[] for _ in works]

    def repeat(work, done):
        while not stop.is_set():
            done.append(work(len(done)))

    def wait_for_more(count):
        goals, deadline = [len(done) + count for done in results], time.monotonic() + 60
        while any(len(done) < goal for done, goal in zip(results, goals, strict=True)):
            assert not any(each.done() for each in running)
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with ThreadPoolExecutor(len(works)) as pool:
        running = list(map(pool.submit, itertools.repeat(repeat), works, results))
        try:
            yield results, wait_for_more
        finally:
            stop.set()
            for each in running:
                each.result()


def test_every_ranker_answers_as_on_the_embedded_backend(url, photos, tmp_path):
    with embedded(tmp_path, [swatch], backend=url, backend_options=INDEXED) as client:
        shared = client.create_collection("photos", "swatch")
        for each in photos, shared:
            add(each, range(80))
            each.wait_until_ready()
        for ranker, mode in SERVED:
            query = {mode: [Id("1"), png(100)], "relevant": "5", "irrelevant": "7", "where": {"odd": 1}}
            expected, found = (each.search(**query, ranker=ranker, limit=20) for each in (photos, shared))
            assert len(found) == 20
            assert ids(found) == ids(expected), ranker


def test_two_servers_see_each_others_writes_and_a_session_outlives_one(url, tmp_path):
    with (
        two_processes(tmp_path, url) as (a, b),
        Client(a.address) as first,
        Client(b.address) as second,
        Client([a.address, b.address]) as either,
    ):
        ours = first.create_collection("photos", "swatch")
        theirs = second.collection("photos")
        add(ours, range(40))
        for n, (writer, reader) in enumerate([(ours, theirs), (theirs, ours)] * 2, 100):
            writer.add([Item("changing", png(n))]).raise_for_failures()
            assert ids(reader.search(like=png(n), limit=1)) == ["changing"]
            writer.update("changing", set={"n": n})
            assert ids(reader.search(like=Id("0"), where={"n": n})) == ["changing"]
        ours.delete("changing")
        assert "changing" not in ids(theirs.search(like=png(103), limit=100))

        with either.collection("photos").session(like=Id("0")) as session:
            session.feedback(relevant="1", irrelevant="2")
            a.kill()
            a.wait()
            hits = session.feedback(relevant="3")
        assert ids(hits) == ids(theirs.search(like=Id("0"), relevant=["1", "3"], irrelevant="2"))


def test_a_rebuild_takes_in_what_another_server_writes(url, tmp_path):
    with two_processes(tmp_path, url) as (a, b), Client(a.address) as first, Client(b.address) as second:
        photos = first.create_collection("photos", "swatch")
        theirs = second.collection("photos")
        add(photos, range(150))

        def write(n):
            while True:
                try:
                    add(theirs, [1000 + n])
                    break
                except LookalikeError as error:
                    # A picture that was read with the old preset is refused whole.
                    if error.reason != "COLLECTION_CHANGED":
                        raise
            theirs.delete(str(n))
            time.sleep(0.05)

        with repeating(write) as ((written,), wait_for_more):
            wait_for_more(1)
            photos.rebuild("hsv_quadratic", progress=lambda done, total: wait_for_more(done < 100))
            wait_for_more(2)
        expected = {str(n) for n in [*range(len(written), 150), *range(1000, 1000 + len(written))]}
        for each in photos, theirs:
            assert each.info().preset == "hsv_quadratic"
            assert set(ids(each.search(like=png(0), ranker="knn", limit=10_000))) == expected


@pytest.mark.usefixtures("postgres")
def test_a_database_that_crashes_under_load_loses_no_acknowledged_write(tmp_path):
    options = {"index_threshold": 100, "wait_seconds": 1}
    with (
        postgres_server() as database,
        embedded(tmp_path, backend=database.url, backend_options=options) as owner,
        Client(owner.address, patience=60) as client,
        Client(owner.address, patience=0) as impatient,
    ):
        vectors = client.create_collection("vectors", "vectors")
        probe, hurried = fill(vectors, 200)[0], impatient.collection("vectors")

        def write(n):
            batch = [Item(f"{n}-{m}", vector=probe + n + m) for m in range(5)]
            vectors.add(batch).raise_for_failures()
            return ids(batch)

        def search(_):
            assert len(vectors.search(like=Id("00000"), limit=30)) == 30

        with repeating(write, search) as ((written, _), wait_for_more):
            for _ in range(2):
                wait_for_more(5)
                database.crash()
                with refused("UNAVAILABLE", "database"):
                    hurried.count()
                database.start()
            wait_for_more(5)
        vectors.wait_until_ready()
        acknowledged = {item_id for batch in written for item_id in batch}
        assert acknowledged <= set(ids(vectors.items()))
        assert vectors.count() == len(list(vectors.items())) == 200 + len(acknowledged)
