"""Named arrays are stored on add, and made in the background for items that lack them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from lookalike import Id, Item
from lookalike._rpc.blocking import run
from lookalike.v1 import items_pb2 as pb
from lookalike_plugins.backends.lmdb.store.transaction import LmdbTransaction
from lookalike_server import embedded
from lookalike_server.api import Reason, RefusalError
from lookalike_server.api.storage import BaseView
from lookalike_server.cli import main
from lookalike_server.engine.ingest import backfill
from tests.support.arrays import Gate, Sized, expected, of_widths, plugins, stored_arrays, until, widths
from tests.support.making import counts, ids, refused
from tests.support.records import Strip


def failing_on(*numbers):
    def check(picture):
        assert picture.width not in numbers

    return check


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serves the collection `c`, whose items 10 to 15 were added when its preset had no reranker."""
    monkeypatch.setattr(backfill, "_ITEMS_PER_COMMIT", 2)

    @contextmanager
    def serve(reranker=None, extractor=Strip):
        with embedded(tmp_path, plugins(reranker, extractor), workers=1) as client:
            collection = client.create_collection("c", "p", exist_ok=True)
            collection.client = client
            yield collection

    with serve() as photos:
        photos.add(of_widths(*range(10, 16)))
    return serve


@pytest.mark.parametrize("keep_copies", [True, False])
def test_an_add_stores_the_arrays_of_extractors_and_rerankers_and_makes_them_once(tmp_path, keep_copies):
    with embedded(tmp_path, plugins(reranker := widths(), Sized)) as client:
        photos = client.create_collection("c", "p", keep_copies=keep_copies)
        photos.add(of_widths(10))
        photos.add([Item("again", of_widths(10)[0].image)])
        assert photos.info().ready
        assert stored_arrays(photos) == dict.fromkeys(["10", "again"], {"size": [10, 8], "width": [10, 1]})  # noqa: RUF024
        assert reranker.made == [10]


def test_without_working_copies_nothing_is_awaited_and_the_same_bytes_bring_the_arrays(tmp_path):
    with embedded(tmp_path, plugins(widths())) as client:
        client.create_collection("c", "p", keep_copies=False).add(of_widths(10, 11))
    with embedded(tmp_path, plugins(widths("2"))) as client:
        photos, calls = client.collection("c"), Strip.calls
        assert photos.info().ready
        assert counts(photos.add([*of_widths(10), Item("twin", of_widths(11)[0].image)])) == (1, 0, 1, 0)
        assert stored_arrays(photos) == expected(10, version=2) | expected(11) | {"twin": {"width": [11, 2]}}
        revision = photos.info().revision
        photos.add(of_widths(10))
        assert (photos.info().revision, Strip.calls) == (revision, calls)


def test_a_fill_starts_by_itself_resumes_after_a_restart_and_follows_the_version(serve):
    gate = Gate(12)
    with serve(widths(on_picture=gate)) as photos:
        assert gate.reached.wait(60)
        assert not photos.info().ready
        threading.Timer(0.2, gate.opened.set).start()
    with serve(reranker := widths()) as photos:
        photos.wait_until_ready()
        assert stored_arrays(photos) == expected(*range(10, 16))
        assert not {10, 11} & set(reranker.made)
        reranker.made.clear()
        assert (ids(photos.search(like=Id("10"))), reranker.made) == (["15", "14", "13", "12", "11"], [])
        before = photos.info()
    with serve(widths("2")) as photos:
        photos.wait_until_ready()
        assert stored_arrays(photos) == expected(*range(10, 16), version=2)
        assert (photos.info().fingerprint, photos.info().revision) == (before.fingerprint, before.revision + 3)


def test_an_extractor_may_gain_arrays_without_a_rebuild(serve):
    with serve(extractor=type("Later", (Sized,), {"name": "strip", "__module__": __name__})) as photos:
        photos.wait_until_ready()
        assert stored_arrays(photos) == {str(n): {"size": [n, 8]} for n in range(10, 16)}


def test_searches_writes_and_an_export_go_on_during_a_fill(serve, small_pages):
    gate = Gate(11)
    with serve(widths(on_picture=gate)) as photos, ThreadPoolExecutor() as pool:
        assert gate.reached.wait(60)
        assert len(photos.search(like=Id("10"), ranker="knn")) == 5
        photos.delete(["10"])
        item, connection = photos.get(["11"])[0], photos._twin._connection
        move = pb.MoveItemsRequest(
            collection="c", moves=[pb.Move(source="11", target="moved", digest=bytes.fromhex(item.digest))]
        )
        run(connection.call(move, pb.MoveItemsResponse))
        replacing = pool.submit(photos.add, [Item("12", of_widths(20)[0].image)])
        pages = photos.export()
        next(pages)
        gate.opened.set()
        replacing.result()
        photos.wait_until_ready()
        assert not any(page.restart for page in pages)
        assert stored_arrays(photos) == expected(13, 14, 15) | {"moved": {"width": [11, 1]}, "12": {"width": [20, 1]}}


def test_a_collection_that_is_replaced_during_a_fill_gets_none_of_its_arrays(serve):
    gate = Gate(11)
    with serve(widths(on_picture=gate)) as photos:
        assert gate.reached.wait(60)
        photos.client.delete_collection("c")
        photos.client.create_collection("c", "p")
        gate.opened.set()
        photos.add([Item(str(n - 10), each.image) for n, each in enumerate(of_widths(20, 21), 20)])
        photos.wait_until_ready()
        assert stored_arrays(photos) == {"10": {"width": [20, 1]}, "11": {"width": [21, 1]}}


def test_a_failing_reranker_fails_no_add_and_is_reported_until_the_items_are_gone(serve):
    with serve(reranker := widths(on_picture=failing_on(11, 20))) as photos:
        assert counts(photos.add(of_widths(20))) == (1, 0, 0, 0)
        for bad in "11", "20":
            with refused("BUILD_FAILED", f"'width' .* item '{bad}'.* reranker 'widths' raised AssertionError"):
                photos.wait_until_ready()
            assert stored_arrays(photos).items() >= expected(10, 12, 13, 14, 15).items()
            photos.delete([bad])
        photos.wait_until_ready()
        assert (photos.info().background_failure, reranker.made.count(11)) == ("", 1)


def test_each_way_of_failing_is_logged_once(serve, caplog):
    def fail(picture):
        if picture.width == 13:
            raise ValueError("too wide")
        raise ValueError(picture.width)

    with serve(widths(on_picture=fail)) as photos:
        photos.add(of_widths(20, 21))
        with refused("BUILD_FAILED", "item '10'.* raised ValueError; the server's log"):
            photos.wait_until_ready()
    assert (caplog.text.count("Traceback"), "ValueError: too wide" in caplog.text) == (2, True)


def test_a_panic_on_one_picture_is_reported_and_stops_no_other(serve, caplog):
    class Panic(BaseException):
        """As an extension written in Rust raises."""

    def panic(picture):
        if picture.width == 11:
            raise Panic

    with serve(widths(on_picture=panic)) as photos:
        with refused("BUILD_FAILED", "item '11'.* reranker 'widths' raised Panic"):
            photos.wait_until_ready(10)
        assert stored_arrays(photos) == expected(10, 12, 13, 14, 15) | {"11": {}}
    assert "raise Panic" in caplog.text


def test_the_command_line_lists_a_fill_that_has_failed(serve, tmp_path, capsys):
    with serve(widths(on_picture=failing_on(11))) as photos:
        until(lambda: photos.info().background_failure)
        assert main.run(["collections", "--data", str(tmp_path)]) == 0
    assert "In 'c': The array 'width' could not be made for the item '11'" in capsys.readouterr().err


def test_while_one_item_fails_each_add_has_only_the_new_items_looked_at(serve, monkeypatch):
    lacking, scanned = BaseView.lacking, []

    def counting(view, name, version, start, limit):
        scanned.append(int((view.matching(None) >= start).sum()))
        return lacking(view, name, version, start, limit)

    with serve(widths(on_picture=failing_on(11))) as photos:
        until(lambda: photos.info().background_failure)
        monkeypatch.setattr(BaseView, "lacking", counting)
        for count, item in enumerate(of_widths(*range(20, 26)), 1):
            photos.add([item])
            until(lambda: photos.info() and len(scanned) >= count)  # noqa: B023
        assert sum(scanned) == 6


def test_a_fill_reports_a_full_disk_and_goes_on_by_itself(serve, monkeypatch):
    def refuse(*_):
        raise RefusalError(Reason.STORAGE_FULL, "The disk is full.")

    monkeypatch.setattr(backfill, "_RETRY_SECONDS", 0.05)
    with pytest.MonkeyPatch.context() as disk:
        disk.setattr(LmdbTransaction, "put_arrays", refuse)
        with serve(widths()) as photos:
            with refused("BUILD_FAILED", "The disk is full"):
                photos.wait_until_ready()
            disk.undo()
            until(lambda: stored_arrays(photos) == expected(*range(10, 16)))
            photos.wait_until_ready()


@pytest.mark.parametrize(
    ("arrays", "fault"),
    [
        ({"sise": np.ones(2)}, "['sise'], not a dict of ['size']"),
        ({"size": np.array([np.nan])}, "not finite numbers"),
        ({"size": np.array(["a"])}, "not finite numbers"),
        ({"size": np.zeros((1 << 20) + 1, np.uint8)}, "the limit is 1 MiB"),
    ],
)
def test_an_extractor_with_a_bad_array_fails_the_item(tmp_path, arrays, fault):
    class Bad(Sized):
        def extract(self, picture):
            return replace(super().extract(picture), arrays=arrays)

    with embedded(tmp_path, [Bad]) as client:
        (failure,) = client.create_collection("c", "sized").add(of_widths(10)).failed
        assert (failure.code, fault in failure.reason) == ("PLUGIN_FAILED", True)


def test_two_plugins_may_not_give_one_name(tmp_path):
    clashing = type("Clashing", (Sized,), {"gives_arrays": {"width": "1"}})
    message = "the extractor 'sized' and the reranker 'widths' both give an array named 'width'"
    with embedded(tmp_path, plugins(widths(), clashing)) as client, refused("INVALID_ARGUMENT", message):
        client.create_collection("c", "p")
