"""`siglip` collections that were made with the `transformers` extractor go on working.

Commit f818e64 wrote the fixtures, with `lookalike add shapes FOLDER --preset siglip` and `lookalike backup`. Never make
them again. They hold the first three of `SHAPES`.
"""

import lzma
import sys

import pytest
from PIL import Image, ImageDraw

from lookalike import Crop, Id, Item, Text
from lookalike_server import embedded
from lookalike_server.engine.plugins.fingerprints import extractor_names
from tests.support.making import encoded, ids, refused
from tests.support.processes import ROOT
from tests.support.records import contents

FIXTURES = ROOT / "tests/fixtures/siglip-transformers"
SHAPES = {"circle": ("red", 64), "square": ("blue", 4), "triangle": ("green", 3), "hexagon": ("yellow", 6)}
CIRCLE, SQUARE, TRIANGLE = (f"/tmp/siglip-release/shapes/{name}.png" for name in list(SHAPES)[:3])


def drawn(name):
    colour, sides = SHAPES[name]
    picture = Image.new("RGB", (64, 64), "white")
    ImageDraw.Draw(picture).regular_polygon((32, 32, 26), sides, fill=colour)
    return encoded(picture)


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


@pytest.fixture(params=["folder", "backup"])
def old(request, tmp_path):
    if request.param == "folder":
        (tmp_path / "data.mdb").write_bytes(lzma.decompress((FIXTURES / "data.mdb.xz").read_bytes()))
    with embedded(tmp_path) as client:
        if request.param == "backup":
            client.restore(FIXTURES / "collections.backup")
        yield client


def test_without_torch_it_is_searched_by_id_and_backed_up(without_torch, old, tmp_path):
    shapes = old.create_collection("shapes", "siglip", exist_ok=True)
    shapes.wait_until_ready()
    assert [(each.preset, each.count, each.problem) for each in old.collections()] == [("siglip", 3, "")]
    assert sorted(ids(shapes.search(like=Id(CIRCLE)))) == [SQUARE, TRIANGLE]
    assert len(shapes.search(all_of=[Id(CIRCLE), Id(SQUARE)])) == 1
    old.backup(tmp_path / "again.backup")
    old.restore(tmp_path / "again.backup", new_name="again")
    assert contents(old.collection("again")) == contents(shapes)


def test_without_torch_the_ways_out_are_named(without_torch, old):
    shapes = old.collection("shapes")
    for call in lambda: shapes.add([Item("new", drawn("hexagon"))]), lambda: shapes.search(like=Text("a circle")):
        with refused("MODEL_UNAVAILABLE", r"pip install '\.\[torch\]'") as caught:
            call()
        assert "`lookalike rebuild shapes`" in caught.value.message


@pytest.mark.slow
def test_with_torch_new_features_compare_with_the_stored_ones(old):
    pytest.importorskip("torch")
    shapes = old.collection("shapes")
    shapes.add([Item("new", drawn("hexagon"))]).raise_for_failures()
    (hit,) = shapes.search(like=drawn("square"), limit=1)
    assert (hit.id, hit.similarity) == (SQUARE, pytest.approx(1, abs=1e-3))
    assert ids(shapes.search(like=Text("a red circle"), limit=1)) == [CIRCLE]
    assert ids(shapes.search(like=Text("a yellow hexagon"), limit=1)) == ["new"]
    assert ids(shapes.search(like=Crop(drawn("triangle"), box=(0.05, 0.05, 0.95, 0.95)), limit=1)) == [TRIANGLE]
    assert extractor_names(shapes.info().fingerprint) == ["transformers"]


@pytest.mark.slow
def test_a_rebuild_needs_no_torch(without_torch, old):
    info = old.collection("shapes").rebuild()
    assert (info.preset, info.count, info.problem) == ("siglip", 3, "")
    assert extractor_names(info.fingerprint) == ["siglip"]
