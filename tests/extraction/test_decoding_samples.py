"""Files written by other programs, checked against their twins in other encodings."""

import numpy as np
import pytest
from PIL import Image

from lookalike_server.extraction.decoding import Decoder

DECODER = Decoder(max_bytes=2**27, max_pixels=2**28, pixel_budget=2**28)
FORMAT_OF_SUFFIX = {"jpg": "JPEG", "mpo": "JPEG", "apng": "PNG", "tif": "TIFF", "heic": "HEIF"}


@pytest.fixture
def samples(datasets):
    return datasets / "formats"


def pixels(path):
    return np.asarray(DECODER.decode(path.read_bytes()).picture).astype(int)


def difference(first, second):
    return np.abs(first - second).mean()


@pytest.mark.parametrize("folder", ["avif", "exif-orientation", "heif", "pillow", "pngsuite"])
def test_every_sample_decodes_as_its_format(samples, folder):
    if folder == "heif":
        pytest.importorskip("pillow_heif")
    paths = [path for path in (samples / folder).glob("*.*") if path.suffix not in (".txt", ".README")]
    assert paths
    for path in paths:
        decoded, suffix = DECODER.decode(path.read_bytes()), path.suffix[1:]
        assert decoded.info.format == FORMAT_OF_SUFFIX.get(suffix, suffix.upper()), path.name
        assert (decoded.picture.mode, decoded.picture.info) == ("RGB", {}), path.name
        assert max(decoded.picture.size) == min(512, max(decoded.info.width, decoded.info.height))


@pytest.mark.parametrize(
    ("reference", "twins", "tolerance"),
    [
        ("exif-orientation/Portrait_1.jpg", "Portrait_*", 2),
        ("pillow/hopper.png", "hopper*", 8),
        ("pillow/flower.jpg", "flower.webp", 4),
        ("pillow/iss634.apng", "iss634.*", 1),
        ("pillow/pil_sample_rgb.jpg", "*cmyk*", 8),
        ("pillow/16bit.cropped.tif", "16bit.MM*", 0),
        ("avif/fox.profile0.8bpc.yuv420.avif", "*12bpc*", 3),
        ("heif/RGB_10__128x128.heif", "RGB_12*", 2),
        ("pngsuite/tbrn2c08.png", "tb?n2c16.png", 1),
        ("pngsuite/tp1n3p08.png", "tb?n3p08.png", 0),
        ("pngsuite/tbwn0g16.png", "tbbn0g04.png", 8),
    ],
)
def test_twins_agree(samples, reference, twins, tolerance):
    if reference.startswith("heif"):
        pytest.importorskip("pillow_heif")
    path = samples / reference
    assert max(difference(pixels(path), pixels(twin)) for twin in path.parent.glob(twins)) <= tolerance


def test_sizes_are_those_of_the_upright_picture(samples):
    infos = [DECODER.decode(path.read_bytes()).info for path in samples.glob("exif-orientation/*.jpg")]
    assert {(info.width, info.height, info.format) for info in infos} == {(1200, 1800, "JPEG")}


def test_interlacing_changes_nothing(samples):
    interlaced = list(samples.glob("pngsuite/???i????.png"))
    assert len(interlaced) > 30
    for path in interlaced:
        plain = path.with_name(f"{path.name[:3]}n{path.name[4:]}")
        if plain.exists():
            assert difference(pixels(path), pixels(plain)) == 0, path.name


def test_opaque_pngs_keep_their_values(samples):
    paths = list(samples.glob("pngsuite/[!t]???[023][gcp]??.png"))
    assert len(paths) > 100
    for path in paths:
        with Image.open(path) as image:
            deep = image.mode == "I;16"
            expected = np.asarray(image)[..., None] / 257 if deep else np.asarray(image.convert("RGB"))
        assert np.abs(pixels(path) - expected).max() <= 0.5, path.name


def test_sensor_data_in_a_16_bit_file_is_visible(samples):
    levels = pixels(samples / "pillow/16bit.cropped.tif")
    assert 32 < levels.mean() < 224
    assert np.ptp(levels) > 64


def test_the_primary_heic_picture_is_taken(samples):
    heif = pytest.importorskip("pillow_heif").open_heif(samples / "heif/zPug_3.heic")
    assert heif.primary_index != 0
    primary = np.asarray(heif[heif.primary_index].to_pillow().convert("RGB"))
    assert difference(pixels(samples / "heif/zPug_3.heic"), primary) == 0
