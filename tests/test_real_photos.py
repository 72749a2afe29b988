"""The main job, on real photos and the real model."""

import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from lookalike import Client, Crop, Id, Item, Text, path_of
from tests.support.making import ids, refused

pytestmark = pytest.mark.slow


def test_a_folder_is_indexed_and_found_again_after_a_restart(cli, datasets):
    folder = datasets / "corel1k"
    example = folder / "horses/700.jpg"

    def answers(address):
        with Client(address) as client:
            photos = client.collection("corel1k")
            by_file, by_id = photos.search(like=example), photos.search(like=Id(str(example)))
            assert ids(by_file) == [
                hit["id"] for hit in json.loads(cli("search", "corel1k", "--like", example, "--json").stdout)
            ]
            assert by_file[0].id == str(example)
            right = [
                path_of(hit.id).parent == path_of(item.id).parent
                for item in photos.items()
                for hit in photos.search(like=item, ranker="knn")
            ]
            return by_file, by_id, len(right), np.mean(right)

    with cli.serving(folder, "--preset", "dino", command="demo") as server:
        before = answers(server.address)
    with cli.serving() as server:
        assert answers(server.address) == before
    assert before[2] == 1000 * 20
    assert before[3] >= 0.97


def test_all_eight_orientations_find_each_other(create, datasets):
    photos = create("dino")
    photos.add_folder([datasets / "formats", datasets / "corel1k/mountains"]).raise_for_failures()
    for path in (datasets / "formats/exif-orientation").glob("*.jpg"):
        assert {path_of(hit.id).parent for hit in photos.search(like=path, limit=9)} == {path.parent}


@pytest.mark.parametrize("preset", ["siglip", "full"])
def test_text_with_the_real_model_and_no_pytorch(create, datasets, preset, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    photos = create(preset)
    photos.add_folder(
        [path for name in ("buses", "horses", "beach") for path in sorted((datasets / "corel1k" / name).iterdir())[:6]]
    )

    def categories(**query):
        return [path_of(hit.id).parent.name for hit in photos.search(**query, limit=100)]

    assert categories(like=Text("A Red Bus"))[:6] == ["buses"] * 6
    assert categories(like=Text("outdoors"), unlike=Text("a horse"))[-3:] == ["horses"] * 3
    mixed = categories(like=[Text("a horse"), datasets / "corel1k/buses/399.jpg"])
    assert set(mixed[:10]) == {"horses", "buses"}


def test_a_rebuild_with_full_adds_text_and_keeps_the_rest(create, datasets):
    paths = [path for name in ("buses", "horses") for path in sorted((datasets / "corel1k" / name).iterdir())[:4]]
    (photos := create("dino")).add(Item(str(n), path, metadata={"bus": n < 4}) for n, path in enumerate(paths))
    with refused("UNSUPPORTED_QUERY", "--preset full"):
        photos.search(like=Text("a bus"))
    photos.rebuild("full")
    assert [hit.metadata["bus"] for hit in photos.search(like=Text("a bus"))] == [True] * 4 + [False] * 4
    first = photos.search(like=Crop(paths[1], (0.1, 0.2, 0.7, 0.8)))[0]
    assert (first.id, first.verified) == ("1", True)


@pytest.mark.parametrize("preset", ["dino", "full"])
def test_a_drawn_badge_is_found_located_and_kept_as_hits_are_marked(create, datasets, preset):
    badge, random, items = Image.new("RGB", (200, 200), "gold"), np.random.default_rng(0), []
    ImageDraw.Draw(badge).regular_polygon((100, 100, 90), 5, fill="purple")
    ImageDraw.Draw(badge).text((100, 100), "QX", "white", ImageFont.load_default(70), "mm")
    for number, path in enumerate(sorted((datasets / "corel1k").glob("*/*.jpg"))[::7]):
        photo, metadata = Image.open(path), {}
        if number % 10 == 0:
            left, top = (int(random.integers(side - 56)) for side in photo.size)
            photo.paste(badge.resize((56, 56)), (left, top))
            metadata = {"centre": [(left + 28) / photo.width, (top + 28) / photo.height]}
        items.append(Item(str(number), photo, metadata=metadata))
    (photos := create(preset)).add(items).raise_for_failures()
    with photos.session(like=Crop(badge, (0, 0, 1, 1)), limit=15, explain=True, rerank=[]) as session:
        assert sum(bool(hit.metadata) for hit in session.hits) >= 14
        for hit in session.hits[:10]:
            (left, top, right, bottom), (x, y) = hit.matches[0].box, hit.metadata["centre"]
            assert left < x < right < left + 0.4
            assert top < y < bottom < top + 0.4
        assert sum(bool(hit.metadata) for hit in session.feedback(relevant=session.hits[:3])) >= 14
    for item in items[1:30]:
        assert photos.search(like=Crop(item.image, (0.3, 0.3, 0.45, 0.5)), rerank=[])[0].id == item.id
