"""The classic extractors as plugins and presets."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lookalike import Id, Item, path_of
from lookalike_plugins.extractors.classic import CLASSIC_EXTRACTORS, Jseg
from lookalike_server.api import unit

each_extractor = pytest.mark.parametrize("kind", CLASSIC_EXTRACTORS, ids=lambda kind: kind.name)


def loaded(kind, **options):
    extractor = kind(kind.Options(**options))
    extractor.load()
    return extractor


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def scene(seed):
    random = np.random.default_rng(seed)
    picture = Image.fromarray(random.integers(0, 256, (2, 2, 3), np.uint8)).resize((480, 320))
    for _ in range(3 * 2**seed):
        corner = random.integers(0, (440, 290))
        box = [*corner, *(corner + random.integers(10, 240 // (1 + seed), 2))]
        draw = ImageDraw.Draw(picture)
        (draw.ellipse if seed % 2 else draw.rectangle)(box, tuple(random.integers(0, 256, 3).tolist()))
    return picture


@each_extractor
@pytest.mark.parametrize("calibrated", [True, False])
def test_any_picture_gives_finite_features_of_one_length(kind, calibrated):
    extractor, lengths = loaded(kind, calibrated=calibrated), set()
    for size in (1, 1), (2, 3), (512, 1), (1, 512), (17, 300), (128, 192), (512, 512):
        for picture in noise(*size), *(Image.new("RGB", size, colour) for colour in ("black", "white", "red")):
            with np.errstate(divide="raise", invalid="raise"):
                features = extractor.extract(picture)
            assert np.isfinite(features.vector).all()
            assert np.linalg.norm(features.vector) > 0.01
            lengths.add(features.vector.shape)
    assert len(lengths) == 1


@each_extractor
def test_threads_give_the_same_features(kind):
    extractor, pictures = loaded(kind), [scene(seed) for seed in range(4)] * 3
    with ThreadPoolExecutor(4) as threads:
        for picture, features in zip(pictures, threads.map(extractor.extract, pictures), strict=True):
            assert np.array_equal(features.vector, extractor.extract(picture).vector)


@each_extractor
def test_resolution_matters_little(kind):
    extractor = loaded(kind)
    for picture in map(scene, range(4)):
        smaller = picture.resize((300, 200), Image.Resampling.LANCZOS)
        assert unit(extractor.extract(picture).vector) @ unit(extractor.extract(smaller).vector) > 0.9


@pytest.mark.parametrize(
    "preset", ["classic", "correlogram_l1", "hsv_quadratic", *(k.name for k in CLASSIC_EXTRACTORS)]
)
def test_a_preset_finds_the_original_of_a_half_size_copy(create, preset):
    photos = create(preset)
    photos.add([Item(str(seed), image=scene(seed)) for seed in range(5)]).raise_for_failures()
    assert photos.search(like=scene(2).reduce(2), ranker="knn")[0].id == "2"


def test_jseg_keeps_a_two_colour_texture_whole_and_apart_from_its_ground():
    pixels = np.full((128, 192, 3), (60, 120, 220), np.uint8)
    checks = (np.indices((64, 80)) // 4).sum(0) % 2
    pixels[32:96, 96:176] = np.array([(220, 30, 30), (240, 220, 40)])[checks]
    features = loaded(Jseg).extract(Image.fromarray(pixels))
    boxes = np.array(sorted(features.regions.boxes.tolist()))
    assert boxes == pytest.approx(np.array([[0, 0, 1, 1], [1 / 2, 1 / 4, 11 / 12, 3 / 4]]))
    assert features.vector == pytest.approx(features.regions.weights @ features.regions.vectors)


def test_a_flat_picture_is_one_region():
    regions = loaded(Jseg).extract(Image.new("RGB", (40, 30), "teal")).regions
    assert (regions.weights.tolist(), regions.boxes.tolist()) == ([1], [[0, 0, 1, 1]])


def test_the_merging_threshold_sets_the_number_of_regions():
    counts = [len(loaded(Jseg, merge_below=below).extract(scene(3)).regions.weights) for below in (0, 1, 1.5)]
    assert counts[0] > counts[1] > counts[2] == 1


def test_listing_the_extractors_imports_no_heavy_library():
    code = "import sys, lookalike_plugins.extractors; print({'cv2', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
def test_classic_finds_photos_of_the_same_category(create, datasets):
    photos = create("classic")
    photos.add_folder(datasets / "corel1k").raise_for_failures()
    same = [
        path_of(hit.id).parent == path_of(item.id).parent
        for item in photos.items()
        for hit in photos.search(like=Id(item.id), ranker="knn", limit=20)
    ]
    assert np.mean(same) >= 0.78
