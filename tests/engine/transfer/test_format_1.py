"""Data of format 1 must always open, whole. Never make these fixtures again: a new format gets new ones.

They hold small scenes from `cli/scenes.py` with the `classic` preset, and vectors with a fitted `emr` model.
"""

import hashlib
import lzma

import pytest

from lookalike import Id, Item
from lookalike_server import embedded
from lookalike_server.api.geometry import KEYPOINTS
from tests.support.arrays import stored_arrays
from tests.support.making import ids
from tests.support.processes import ROOT
from tests.support.records import Strip, contents

FIXTURES = ROOT / "tests/fixtures/format-1"
SCENES = ["forest/1", "forest/2", "mountain/1", "mountain/2", "sea/1", "sea/2", "sea/copy", "sunset/1"]
SCENE_BYTES = "5a5280e5216440d392e09f6e1a90da06f93c43b9b417b98e6c92b86edc4bed92"


@pytest.fixture(params=["folder", "backup"])
def old(request, tmp_path):
    if request.param == "folder":
        (tmp_path / "data.mdb").write_bytes(lzma.decompress((FIXTURES / "data.mdb.xz").read_bytes()))
    with embedded(tmp_path, plugins=[Strip]) as client:
        if request.param == "backup":
            client.restore(FIXTURES / "collections.backup")
        yield client


def test_the_pictures_are_whole(old):
    scenes = old.collection("scenes")
    assert (scenes.info().preset, ids(scenes.items())) == ("classic", SCENES)
    assert ids(scenes.items({"theme": "sea", "picture.taken": "2020-05-02T14:03:00"})) == ["sea/2"]
    assert scenes.get("sea/2")[0].version == "v2"
    digest = hashlib.sha256()
    for record in contents(scenes).values():
        message = record.to_message()
        item, regions = message.item, message.regions
        digest.update(item.digest + item.vector + item.working_copy + message.signature)
        digest.update(regions.vectors + regions.weights + regions.boxes)
    assert digest.hexdigest() == SCENE_BYTES
    assert ids(scenes.search(like=Id("sea/1"), ranker="knn", limit=1)) == ["sea/copy"]
    assert scenes.rebuild("strip").count == len(SCENES)


def test_the_pictures_gain_keypoints_in_the_background(old):
    scenes = old.collection("scenes")
    before = scenes.search(like=Id("sea/1"), verified_only=True)
    scenes.wait_until_ready()
    assert all(list(arrays) == [KEYPOINTS] for arrays in stored_arrays(scenes, without=None).values())
    assert scenes.search(like=Id("sea/1"), verified_only=True) == before
    assert ids(before) == ["sea/copy"]


def test_the_vectors_are_whole(old):
    vectors = old.collection("vectors")
    *plain, odd = vectors.get(ids(vectors.items()), with_vectors=True)
    assert [(item.id, item.vector, item.metadata) for item in plain] == [
        (f"v{n:02}", [1, n / 4, -n * n / 16], {"n": n or -1}) for n in range(19)
    ]
    assert (odd.id, odd.vector) == ("é" * 300, [0, 0, 1])
    assert repr(odd.metadata) == repr({"big": 2**63 - 1, "one": 1.0, "tags": ["a", 2], "yes": True})
    assert len(vectors.search(like=Id("v05"), ranker="emr")) == 19
    vectors.add([Item("new", vector=[0, 0.1, 1])]).raise_for_failures()
    assert ids(vectors.search(like=Id("new"), ranker="knn", limit=1)) == [odd.id]
