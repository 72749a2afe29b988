"""Batches are filled for an extractor that defines `extract_batch`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lookalike import Item
from lookalike_server import embedded
from lookalike_server.api import Features, Part, Preset
from lookalike_server.engine.ingest.extractions import Extractions
from tests.support.arrays import of_widths
from tests.support.making import counts
from tests.support.records import Strip, contents
from tests.support.swatch import Swatch

RAISES, GIVES_NAN, IS_SKIPPED = 101, 102, 103


class Batched(Strip):
    name = "batched"
    batch_size = 4
    sizes = []  # noqa: RUF012

    def extract(self, picture):
        return self.extract_batch([picture])[0]

    def extract_batch(self, pictures):
        self.sizes.append(len(pictures))
        assert all(picture.width != RAISES for picture in pictures)
        return [
            Features(np.full(9, np.nan)) if picture.width == GIVES_NAN else Strip.extract(self, picture)
            for picture in pictures
            if picture.width != IS_SKIPPED
        ]


class Derived(Batched):
    name = "derived"

    def extract(self, picture):
        return Features(np.array([picture.width, 1]))


def pair(name, second):
    return Preset(name=name, parts=(Part(extractor="swatch"), Part(extractor=second, weight=2)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    plugins = [Strip, Swatch, Batched, Derived, pair("plain", "strip"), pair("mixed", "batched")]
    with embedded(tmp_path_factory.mktemp("data"), plugins, workers=2) as client:
        yield client


@pytest.fixture
def new(server):
    Batched.sizes.clear()
    return lambda preset: server.create_collection(f"c{len(server.collections())}", preset)


def test_adds_and_rebuilds_fill_batches_and_store_the_same(new):
    plain, mixed = new("plain"), new("mixed")
    for collection in plain, mixed:
        collection.add(of_widths(*range(10, 20)))
    assert sorted(Batched.sizes) == [2, 4, 4]
    assert contents(mixed) == contents(plain)
    Batched.sizes.clear()
    mixed.rebuild("batched")
    plain.rebuild("strip")
    assert sorted(Batched.sizes) == [2, 4, 4]
    assert contents(mixed) == contents(plain)


def test_a_batch_does_not_wait_for_pictures_that_fail_or_never_come(new):
    assert counts(new("batched").add([*of_widths(10, 11), Item("broken", b"no")])) == (2, 0, 0, 1)
    assert Batched.sizes == [2]


@pytest.mark.parametrize("bad", [RAISES, GIVES_NAN, IS_SKIPPED])
def test_a_bad_picture_or_answer_fails_only_its_item(new, bad):
    photos, plain = new("batched"), new("strip")
    (failure,) = photos.add(of_widths(10, bad, 11, 12)).failed
    assert (failure.id, failure.code) == (str(bad), "PLUGIN_FAILED")
    plain.add(of_widths(10, 11, 12))
    assert contents(photos) == contents(plain)


def test_a_subclass_that_replaces_only_extract_is_not_bypassed(new):
    (photos := new("derived")).add(of_widths(10, 11))
    assert [item.vector[0] for item in photos.get(["10", "11"], with_vectors=True)] == [10, 11]


def test_batches_keep_to_the_pixel_budget(tmp_path):
    Batched.sizes.clear()
    with embedded(tmp_path, [Batched], workers=1, limits={"pixels_in_flight": 150}) as client:
        client.create_collection("c", "batched").add(of_widths(*range(10, 16)))
    assert Batched.sizes == [2, 2, 2]


def test_the_pictures_of_several_calls_share_a_batch(tmp_path, monkeypatch):
    started, busy, go = threading.Semaphore(0), threading.Event(), threading.Event()

    class Held(Batched):
        sizes = []  # noqa: RUF012
        extract = Batched.extract

        def extract_batch(self, pictures):
            busy.set()
            assert go.wait(60)
            return super().extract_batch(pictures)

    start = Extractions.start
    monkeypatch.setattr(Extractions, "start", lambda *arguments: (start(*arguments), started.release()))
    with embedded(tmp_path, [Held], workers=1) as client, ThreadPoolExecutor(4) as pool:
        photos = client.create_collection("c", "batched")
        for n in range(10, 14):
            pool.submit(photos.add, of_widths(n))
            assert started.acquire(timeout=60)
            assert busy.wait(60)
        go.set()
    assert Held.sizes == [1, 3]
