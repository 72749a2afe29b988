"""Arrays through servers that share a database."""

import pytest

from lookalike import Crop, Id
from lookalike_server import embedded
from lookalike_server.engine.ingest import backfill
from tests.support.arrays import Gate, Sized, expected, of_widths, plugins, stored_arrays, until, widths
from tests.support.catalogues import crowded, in_blue, matched
from tests.support.making import ids
from tests.support.mosaics import GREEN, RED, Mosaic, gallery, kinds, mark_of, spot
from tests.support.postgres import postgres_server
from tests.support.records import contents
from tests.support.swatch import Swatch


@pytest.mark.slow
def test_a_fill_restarts_no_export_and_its_arrays_reach_another_backend(url, tmp_path, small_pages):
    with embedded(tmp_path, plugins(), backend=url) as before:
        (photos := before.create_collection("c", "p")).add(of_widths(10, 11, 12))
        next(pages := photos.export())
        with embedded(tmp_path, [*plugins(widths()), Sized], backend=url) as client:
            client.collection("c").wait_until_ready()
            assert not any(page.restart for page in pages)
            assert stored_arrays(photos) == expected(10, 11, 12)
            client.backup(tmp_path / "backup")
            with embedded(tmp_path / "lmdb") as other:
                other.restore(tmp_path / "backup")
                assert contents(other.collection("c")) == contents(photos)
            client.collection("c").rebuild("sized")
            assert stored_arrays(photos) == {str(n): {"size": [n, 8]} for n in (10, 11, 12)}


@pytest.mark.slow
def test_servers_with_different_versions_stop_undoing_each_others_work(url, tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "_SECONDS_BETWEEN_PASSES", (0, 0, 0))
    old, new = widths("1"), widths("2")
    with embedded(tmp_path, plugins(old), backend=url) as one, embedded(tmp_path, plugins(new), backend=url) as other:
        one.create_collection("c", "p").add(of_widths(10, 11))
        revisions = []
        for client in [one, other] * 8:
            client.collection("c").wait_until_ready()
            revisions.append(client.collection("c").info().revision)
    assert len(set(revisions[-6:])) == 1
    assert len(new.made) == 2 * 4


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_a_fill_goes_on_by_itself_after_the_database_restarts(tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "_RETRY_SECONDS", 0.05)
    with postgres_server(fsync="off") as database:
        with embedded(tmp_path, plugins(), backend=database.url) as client:
            client.create_collection("c", "p").add(of_widths(10, 11))
        gate = Gate(10)
        with embedded(tmp_path, plugins(widths(on_picture=gate)), backend=database.url) as client:
            photos = client.collection("c")
            assert gate.reached.wait(60)
            database.crash()
            database.start()
            gate.opened.set()
            until(lambda: stored_arrays(photos) == expected(10, 11))


@pytest.mark.slow
def test_each_servers_index_of_keypoints_follows_the_others_writes(url, tmp_path):
    with embedded(tmp_path, [Swatch], backend=url) as one, embedded(tmp_path, [Swatch], backend=url) as other:
        written, read = crowded(one, 150), other.collection("shop")
        assert matched(read, 1) == ["blue1"]
        written.add([in_blue(7)])
        written.delete(["blue1"])
        assert [matched(read, n) for n in (0, 1, 7)] == [["blue0"], [], ["blue7"]]


@pytest.mark.slow
def test_a_part_is_found_through_another_server_as_on_the_embedded_backend(url, tmp_path):
    with embedded(tmp_path, [Mosaic], backend=url) as one, embedded(tmp_path, [Mosaic], backend=url) as other:
        gallery(one, 150)
        query = {"like": mark_of(50, RED), "relevant": Crop(Id("red1"), spot(1)), "options": {"candidates": 60}}
        hits = other.collection("gallery").search(**query)
        both = other.collection("gallery").search(all_of=[mark_of(50, RED), mark_of(51, GREEN)], limit=4)
    assert (set(kinds(hits[:14])), kinds(both)) == ({"red", "both"}, ["both"] * 4)
    with embedded(tmp_path / "lmdb", [Mosaic]) as client:
        assert ids(gallery(client, 150).search(**query)) == ids(hits)
