from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from lookalike_server.api.signatures import copies_of
from lookalike_server.engine.duplicates import index as copy_index
from lookalike_server.engine.duplicates.index import SKETCH_LENGTH, GrowingIndex, have_neighbours, sketch
from lookalike_server.evaluation.protocols import half_size_copy
from lookalike_server.extraction.decoding import Decoder
from tests.support.making import encoded, picture

DECODER = Decoder(1 << 30, 1 << 30, 1 << 30)


def info(image, *kind, **options):
    return DECODER.decode(encoded(image, *kind, **options)).info


def test_copies_come_closest_first_and_nothing_else_does():
    image = picture(0, (192, 128))
    own, half = info(image), info(image.resize((96, 64)), "JPEG", quality=60)
    others = [None, half, info(picture(1, (192, 128))), replace(own, signature=b""), own, info(image.convert("L"))]
    assert copies_of(own, others).tolist() == [4, 1]
    assert copies_of(others[3], others).tolist() == []
    assert copies_of(own, []).tolist() == copies_of(own, [None]).tolist() == []


def test_flat_pictures_have_no_copies():
    flat = info(Image.new("RGB", (64, 64), "grey"))
    assert copies_of(flat, [flat, info(picture(0))]).tolist() == []


def test_sketches_are_no_farther_apart_than_their_signatures():
    a, b = np.random.default_rng(0).uniform(0, 255, (2, 50, 288)).astype(np.float32)
    assert (np.linalg.norm(sketch(a) - sketch(b), axis=1) <= np.sqrt(np.square(a - b)[:, :256].mean(axis=1))).all()
    ramp = np.pad(np.tile(np.linspace(-3, 3, 16), 16), (0, 32))
    assert np.linalg.norm(sketch(a + ramp) - sketch(a), axis=1) == pytest.approx(ramp[:256].std(), rel=0.01)


def test_the_indexes_find_what_comparing_all_pairs_does(monkeypatch):
    monkeypatch.setattr(copy_index, "_BLOCK", 16)
    points = np.random.default_rng(0).normal(size=(300, SKETCH_LENGTH)).astype(np.float32)
    points[250:] = points[0]
    close = np.linalg.norm(points[:, None] - points, axis=2) <= 3.3
    expected = np.flatnonzero(close.sum(axis=1) > 1).tolist()
    assert 60 < len(expected) < 290
    assert have_neighbours(points, 3.3).tolist() == expected
    index = GrowingIndex()
    for n, point in enumerate(points):
        assert set(np.flatnonzero(close[n, :n])) <= set(index.near(point, 3.3, 300)) <= set(range(n))
        index.add(point)


@pytest.mark.slow
def test_half_size_copies_of_real_photos_are_known_and_no_other_photo_is(datasets):
    files = sorted((datasets / "corel10k").glob("*/*.jpg"))[3::5]
    originals = [DECODER.decode(file.read_bytes()).info for file in files]
    found = [copies_of(DECODER.decode(half_size_copy(file)).info, originals).tolist() for file in files]
    assert all(places in ([], [n]) for n, places in enumerate(found))
    assert np.mean([bool(places) for places in found]) >= 0.995
