"""A preset like `full`: one extractor with patch codes, and one that reads text and sees a crop at full size."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image

from lookalike import Client, Crop, Id, Item, Text, Vector
from lookalike_plugins.patches.codes import signs
from lookalike_plugins.rankers.defaults.leaders import agreement
from lookalike_server import embedded
from lookalike_server.api import Extractor, Features, Part, Preset, Ranker, Ranking, unit
from lookalike_server.serving import running
from lookalike_server.settings import Settings
from tests.support.making import ids, refused
from tests.support.mosaics import BLUE, GREEN, RED, Mosaic, gallery, kinds, mark_of, marked, mosaic, spot

NAMES = "red", "green", "blue"
DARK = [*marked("dark", range(40, 46), (40, 0, 0)), *marked("navy", range(60, 80), (0, 0, 110))]


class Hues(Extractor):
    """Knows a pure hue at any brightness, as SigLIP knows a brand in any look. Texts lie far from all pictures."""

    name = "hues"
    reads_text = True

    def extract(self, picture):
        pixels = np.asarray(picture, int).reshape(-1, 3)
        present = ((pixels > 0) & (pixels == pixels.sum(axis=1, keepdims=True))).any(axis=0)
        noise = np.random.default_rng(pixels.sum()).normal(0, 0.08, 12)
        return Features(unit(np.array([*present, *noise, 1, 0])))

    def extract_text(self, text):
        return Features(unit(np.array([*(name in text for name in NAMES), *[0] * 13, 8.0])))


class Spy(Ranker):
    name = "spy"
    indexes = "dino.patches"
    seen: ClassVar = []

    def nominate(self, query, index):
        return np.arange(0)

    def rank(self, query, candidates):
        self.seen[:] = [example.close_up.tolist() for example in query.given]
        return Ranking(np.zeros(len(candidates)))


BOTH = Preset(name="both", parts=(Part(extractor="mosaic"), Part(extractor="hues", weight=2)))
MUTE = Preset(name="mute", parts=(Part(extractor="mosaic"), Part(extractor="hues", weight=0)))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("two"), [Mosaic, Hues, Spy, BOTH, MUTE]) as client:
        yield client


@pytest.fixture(scope="module")
def photos(server):
    photos = gallery(server, 100, preset="both")
    photos.add(DARK).raise_for_failures()
    return photos


def test_text_goes_by_the_extractor_that_reads_it(photos):
    assert photos.info().reads_text
    assert set(kinds(photos.search(like=Text("red"), limit=20))) == {"red", "dark", "both"}
    assert kinds(photos.search(all_of=[Text("red"), Text("green")], limit=4)) == ["both"] * 4
    assert kinds(photos.search(all_of=[Text("red"), mark_of(50, GREEN)], limit=4)) == ["both"] * 4
    assert "both" not in kinds(photos.search(like=Text("red"), unlike=Text("green"), limit=16))


def test_a_text_is_led_by_the_models_own_nearest(photos):
    for text in "red", "green", "blue red":
        assert ids(photos.search(like=Text(text), limit=5)) == ids(
            photos.search(like=Text(text), limit=5, ranker="knn")
        )


def test_a_right_mark_does_not_turn_a_text_into_that_pictures_other_contents(photos):
    hits = photos.search(like=Text("red"), relevant=["both30"], limit=20)
    assert set(kinds(hits)) == {"red", "dark", "both"}


def test_a_crop_is_found_by_what_either_extractor_sees(server, photos):
    by_patches = gallery(server, 100, "patches")
    by_patches.add(DARK)
    assert kinds(by_patches.search(like=mark_of(50, RED), limit=20)).count("dark") < 6
    hits = photos.search(like=mark_of(50, RED), limit=20, explain=True, rerank=[])
    assert set(kinds(hits)) == {"red", "dark", "both"}
    assert hits[0].matches[0].box == pytest.approx(spot(hits[0].metadata["n"]))
    assert kinds(photos.search(all_of=[mark_of(50, RED), mark_of(51, GREEN)], limit=4)) == ["both"] * 4


def test_a_text_or_vector_in_unlike_counts_in_a_search_for_a_part(photos):
    green = Vector([*[0] * 385, 1, *[0] * 15])
    for query in {"like": mark_of(50, RED)}, {"like": mosaic(50, RED), "relevant": [Crop(Id("red3"), spot(3))]}:
        assert "both" in kinds(photos.search(**query, limit=14))
        for unlike in Text("green"), green:
            assert set(kinds(photos.search(**query, unlike=unlike, limit=14))) == {"red", "dark"}


def test_a_text_is_the_same_in_any_unicode_form(photos):
    assert photos.search(like=Text("ｇｒｅｅｎ")) == photos.search(like=Text("green"))


def test_a_ranker_is_told_which_dimensions_saw_the_crop(photos):
    photos.search(like=[Crop(Id("red3"), spot(3)), Id("red4"), mosaic(7, BLUE)], ranker="spy")
    assert Spy.seen == [list(range(384, 384 + 17)), [], []]


def test_an_extractor_with_no_weight_reads_no_text_and_the_refusal_names_the_rebuild(server):
    with refused("UNSUPPORTED_QUERY", "`lookalike rebuild my-photos --preset full`"):
        server.create_collection("my-photos", "mute").search(like=Text("red"))
    with refused("UNSUPPORTED_QUERY", "'full'.*add the items to a new collection"):
        server.create_collection("bare", "mosaic", keep_copies=False).search(like=Text("red"))


def test_agreement_is_the_literal_sum_over_mutual_nearest_patches():
    example, picture = np.random.default_rng(0).integers(256, size=(2, 30, 64), dtype=np.uint8)
    picture[:9] = example[20:29]
    cosines, total = (signs(example) @ signs(picture[:25]).T).round(4), 0
    for row, column in np.ndindex(cosines.shape):
        if cosines[row].argmax() == column and cosines[:, column].argmax() == row:
            total += cosines[row, column] ** 2
    assert agreement(example, picture[:25]) == pytest.approx(total / 30, abs=1e-4)


def test_the_picture_with_the_same_details_leads_those_that_only_have_the_same_vector(server):
    def scene(seed, ground):
        cells = np.full((11, 16, 3), ground, np.uint8)
        cells[:3] = np.random.default_rng(seed).integers(256, size=(3, 16, 3))
        return Image.fromarray(cells.repeat(14, 0).repeat(14, 1))

    photos = server.create_collection("views", "mosaic")
    photos.add([Item("same", scene(0, 110)), *(Item(str(n), scene(n, 100)) for n in range(1, 9))])
    assert photos.search(like=scene(0, 100), ranker="knn")[0].id != "same"
    assert photos.search(like=scene(0, 100), rerank=[])[0].id == "same"


def test_while_the_text_model_loads_other_searches_go_on_and_only_the_first_text_waits_longer(tmp_path):
    started, go, loads = threading.Event(), threading.Event(), []

    class Slow(Hues):
        def load_text(self):
            loads.append(started.set())
            assert go.wait(60)

    with (
        running(Settings(data=tmp_path, port=0, workers=1), [Slow], private=True) as addresses,
        Client(addresses.local, timeout=20) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        (photos := client.create_collection("photos", "hues")).add(marked("red", range(3), RED))
        deadlines, transport = [], client._twin._connection.transport
        call = transport.call
        transport.call = lambda method, request, timeout: deadlines.append(timeout) or call(method, request, timeout)
        assert not loads
        waiting = [pool.submit(photos.search, like=Text("red")) for _ in range(8)]
        assert started.wait(60)
        assert len(photos.search(like=mosaic(9))) == 3
        go.set()
        assert [len(each.result()) for each in waiting] == [3] * 8
        photos.search(like=Text("blue"))
    assert (len(loads), max(deadlines), deadlines[-1]) == (1, 600, 20)
