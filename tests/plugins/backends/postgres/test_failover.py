"""The database goes back to an earlier state under a running server, and then gives out the same keys again."""

import subprocess
from contextlib import contextmanager

import pytest

from lookalike import Client, Id, Item, Vector
from lookalike_server import embedded
from tests.support import swatch
from tests.support.making import fill, ids, png, refused
from tests.support.postgres import PROGRAMS, postgres_server, psql
from tests.support.records import Strip, add_pictures, contents

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("postgres")]


@pytest.fixture
def database():
    with postgres_server(fsync="off") as server:
        psql(server.url, "CREATE DATABASE photos")
        yield server


@contextmanager
def serving(folder, database):
    options = {"backend": database.url_of("photos"), "backend_options": {"index_threshold": 50}}
    with embedded(folder, [swatch, Strip], **options) as owner, Client(owner.address, patience=60) as client:
        yield client


@contextmanager
def losing(database, way):
    """What is written inside is lost."""
    url = database.url_of("photos")
    if way == "dump":
        dump = subprocess.check_output([PROGRAMS / "pg_dump", "--schema=lookalike", url], text=True)
        yield
        psql(url, f"DROP SCHEMA lookalike CASCADE;\n{dump}")
    else:
        copy = database.base_backup()
        yield
        database.replace_with(copy, as_standby=way == "standby")


def write_history(photos, label, seeds):
    """Each history has the same number of commits and keys, and one pair of identical files."""
    photos.add(Item(f"{label}{n:02}", png(seed)) for n, seed in enumerate(seeds)).raise_for_failures()
    photos.wait_until_ready(60)


def answers(photos):
    found = [photos.search(like=Id("000"), ranker=ranker, limit=100) for ranker in ("emr", "knn")]
    return [[(hit.id, hit.score) for hit in hits] for hits in found], contents(photos), photos.duplicates()


@pytest.mark.parametrize("way", ["standby", "data directory", "dump"])
def test_nothing_of_the_lost_history_is_served(database, tmp_path, way):
    with serving(tmp_path / "a", database) as client:
        photos = client.create_collection("photos", "swatch")
        add_pictures(photos, 5)
        with losing(database, way):
            write_history(photos, "lost", [100, 100, *range(101, 130)])
            answers(photos)
            (*_, page), revision = photos.export(), photos.info().revision
        assert photos.count() == 5
        write_history(photos, "kept", [*range(200, 230), 200])
        seen = answers(photos)
        while photos.info().revision < revision:
            photos.update("000", set={"revision": photos.info().revision})
            seen = answers(photos)

        with serving(tmp_path / "b", database) as fresh:
            assert seen == answers(fresh.collection("photos"))
            for each in photos, fresh.collection("photos"):
                (again,) = each.export(page.token)
                assert again.restart
                assert [record.item.id for record in again.records] == ids(photos.items())
        assert [ids(group.items) for group in seen[2]] == [["kept00", "kept30"]]


def test_a_collection_that_takes_a_lost_ones_number_is_its_own(database, tmp_path):
    with serving(tmp_path, database) as client:
        with losing(database, "standby"):
            lost = client.create_collection("vectors", "vectors")
            fill(lost, 100, seed=1)
            lost.wait_until_ready(60)
            lost.search(like=Id("00000"))
        vectors = client.create_collection("vectors", "vectors")
        stored = fill(vectors, 100, seed=2)
        vectors.wait_until_ready(60)
        assert ids(vectors.search(like=Vector(stored[7]), ranker="knn", limit=1)) == ["00007"]
        assert vectors.get("00007", with_vectors=True)[0].vector == stored[7].tolist()


def test_an_import_that_may_have_lost_writes_is_not_finished(database, tmp_path, vectors):
    fill(vectors, 10)
    (first,) = vectors.export()
    vectors.update(everything=True, set={"caption": "corrected"})
    (second,) = vectors.export(first.token)
    with serving(tmp_path, database) as client:
        arriving = client.start_import("vectors")
        arriving.write(first)
        with losing(database, "standby"):
            arriving.write(second)
        with refused("COLLECTION_CHANGED", "Begin again"):
            arriving.finish(10)
        again = client.start_import("vectors")
        again.write(next(vectors.export()))
        again.finish(10)
        assert contents(client.collection("vectors")) == contents(vectors)


def test_a_rebuild_makes_up_for_the_steps_that_were_lost(database, tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike_server.engine.transfer.rebuilding._IDS_PER_STEP", 4)
    with serving(tmp_path, database) as client:
        photos, steps = client.create_collection("photos", "swatch"), []
        add_pictures(photos, 20)

        def progress(done, total):
            steps.append(done)
            if len(steps) == 1:
                photos.update("000", set={"caption": "typed during the rebuild"})
                steps[0] = database.base_backup()
            elif len(steps) == 3:
                database.replace_with(steps[0], as_standby=True)

        assert photos.rebuild("strip", progress=progress).count == 20
        assert photos.get("000")[0].metadata["caption"] == "typed during the rebuild"
