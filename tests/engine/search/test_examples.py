"""Crops, texts, explanations, copies and groups."""

import numpy as np
import pytest
from PIL import Image

from lookalike import Crop, Id, Item, Text, Vector
from lookalike_server import embedded
from lookalike_server.api import Extractor, Features, unit
from lookalike_server.cli.scenes import THEMES, draw_scene
from tests.support.making import encoded, fill, ids, picture, png, refused

RED, GREEN, BLUE, GREY = (255, 0, 0), (0, 255, 0), (0, 0, 255), (120, 120, 120)


def quarters(*colours):
    return Image.fromarray(np.uint8(colours).reshape(2, 2, 3)).resize((64, 64), Image.Resampling.NEAREST)


def test_a_crop_is_cut_from_the_upright_picture_at_full_detail(photos):
    photos.add(Item(str(n), png(n)) for n in range(10))
    large = Image.new("RGB", (4000, 2000), GREY)
    large.paste(picture(3, (40, 20)), (3000, 500))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored_sideways = encoded(large.transpose(Image.Transpose.ROTATE_90), exif=exif, compress_level=1)
    hit = photos.search(like=Crop(stored_sideways, box=(0.75, 0.25, 0.76, 0.26)), ranker="knn")[0]
    assert (hit.id, hit.similarity) == ("3", pytest.approx(1, abs=1e-3))


def test_a_crop_finds_its_thing_where_it_is_only_a_part(photos):
    photos.add(
        Item(str(n), quarters(*np.random.default_rng(n).integers(0, (120, 256, 256), (4, 3)))) for n in range(30)
    )
    photos.add([Item("source", quarters(RED, BLUE, BLUE, BLUE)), Item("holder", quarters(GREY, GREY, GREY, RED))])
    hits = photos.search(like=Crop(Id("source"), (0, 0, 0.5, 0.5)), explain=True)
    assert "source" not in ids(hits)
    assert hits[0].id == "holder"
    assert hits[0].matches[0].box == (0.5, 0.5, 1, 1)
    assert hits[0].matches[0].similarity == hits[0].similarity


def test_each_example_of_all_of_is_explained(photos, vectors):
    photos.add([Item("both", quarters(GREEN, GREY, GREY, RED))])
    (hit,) = photos.search(all_of=[quarters(RED, RED, RED, GREY), quarters(GREEN, GREEN, GREEN, GREY)], explain=True)
    assert [match.box for match in hit.matches] == [(0.5, 0.5, 1, 1), (0, 0, 0.5, 0.5)]
    assert hit.similarity == min(match.similarity for match in hit.matches)
    assert photos.search(like=png(1))[0].matches == ()
    fill(vectors, 2)
    assert vectors.search(like=Id("00000"), explain=True)[0].matches[0].box is None


@pytest.mark.parametrize(
    "crop",
    [
        Crop(png(1), (0, 0, 20, 20)),
        Crop(png(1), (0.5, 0, 0.5, 1)),
        Crop(png(1), (0, 0, np.nan, 1)),
        Crop(png(1), (0, 1)),
        Crop(Vector([1]), (0, 0, 1, 1)),
    ],
)
def test_bad_crops_are_refused(photos, crop):
    with refused("INVALID_ARGUMENT"):
        photos.search(like=crop)


def test_a_crop_by_id_needs_the_item_and_its_working_copy(create):
    photos = create("swatch", keep_copies=False)
    photos.add([Item("a", png(1))])
    assert ids(photos.search(like=Crop(png(1), (0.999, 0.999, 1, 1)))) == ["a"]
    with refused("UNSUPPORTED_QUERY", "working copies"):
        photos.search(like=Crop(Id("a"), (0, 0, 1, 1)))
    with refused("ITEM_NOT_FOUND"):
        photos.search(like=Crop(Id("b"), (0, 0, 1, 1)))


class Colours(Extractor):
    """As in real image-text models, pictures crowd together, and texts lie far from them all."""

    name = "colours"
    reads_text = True

    def extract(self, picture):
        colour = np.asarray(picture).mean(axis=(0, 1)) / 255
        return Features(
            unit(np.array([*colour, *np.random.default_rng(picture.getpixel((0, 0))).normal(0, 0.1, 8), 2, 0]))
        )

    def extract_text(self, text):
        return Features(unit(np.array([*(np.array(["red", "green", "blue"]) == text), *[0] * 9, 10.0])))


def test_texts_and_pictures_count_alike_though_their_scales_differ(tmp_path):
    levels = np.random.default_rng(0).integers(0, 256, (300, 3))

    def colour(hits):
        return levels[list(map(int, ids(hits)))].mean(axis=0)

    with embedded(tmp_path, plugins=[Colours]) as client:
        photos = client.create_collection("p", "colours")
        photos.add(Item(str(n), Image.new("RGB", (1, 1), tuple(level))) for n, level in enumerate(levels.tolist()))
        green = Image.new("RGB", (1, 1), (128, 255, 128))
        assert colour(photos.search(like=Text("red")))[0] > 200
        assert colour(photos.search(like=[Text("red"), green]))[:2].min() > 170
        assert colour(photos.search(all_of=[Text("red"), green]))[:2].min() > 170
        assert colour(photos.search(all_of=[Text("red"), Text("blue")]))[::2].min() > 170
        assert colour(photos.search(like=green, unlike=Text("red")))[0] < colour(photos.search(like=green))[0] - 20
        assert colour(photos.search(all_of=[Text("red"), green], unlike=Text("blue")))[2] < 100
        with photos.session(like=Text("red")) as session:
            for _ in range(2):
                right = [hit for hit in session.suggestions if levels[int(hit.id), 2] > 128]
                session.feedback(right, set(session.suggestions) - set(right))
            assert colour(session.hits)[::2].min() > 160
        with refused("INVALID_ARGUMENT", "empty"):
            photos.search(like=Text(" "))


def test_text_elsewhere_names_the_preset_to_use(photos, vectors):
    for collection in photos, vectors:
        with refused("UNSUPPORTED_QUERY", "'siglip'"):
            collection.search(like=Text("a beach"))


def test_copies_rank_first_and_can_be_collapsed(photos):
    scenes = {f"{theme}{n}": draw_scene([theme], n) for theme in THEMES for n in range(5)}
    small = encoded(scenes["sea1"].reduce(2), "JPEG", quality=60)
    photos.add([Item("small", small), Item("twin", scenes["sea1"]), *(Item(k, v) for k, v in scenes.items())])
    assert ids(photos.search(like=small, limit=3)) == ["small", "sea1", "twin"]
    assert ids(photos.search(like=Id("twin"), limit=2)) == ["sea1", "small"]
    collapsed = photos.search(like=Id("sea2"), collapse_copies=True, limit=50)
    assert len(collapsed) == 19
    assert photos.search(like=Id("sea2"), collapse_copies=True, offset=3, limit=5) == collapsed[3:8]


@pytest.mark.parametrize(
    "query", [{"like": Id("0")}, {"like": Id("0"), "ranker": "knn"}, {"all_of": [Id("0"), Id("1")]}]
)
def test_a_group_takes_one_place_and_pages_join(vectors, query):
    points = np.random.default_rng(0).normal(size=(2000, 8))
    vectors.add(Item(str(n), vector=v, metadata={"product": n % 700} if n < 1990 else {}) for n, v in enumerate(points))
    seen, expected = set(), []
    for hit in vectors.search(**query, relevant=["5", "705"], limit=2000):
        if (group := hit.metadata.get("product", hit.id)) not in seen:
            seen.add(group)
            expected.append(hit)
    pages = [
        vectors.search(**query, relevant=["5", "705"], group_by="product", offset=n, limit=300) for n in (0, 300, 600)
    ]
    assert [hit for page in pages for hit in page] == expected
    assert len(expected) == 710
