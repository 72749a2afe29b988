import struct
from unittest.mock import ANY

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFile

from lookalike_server.api import PictureInfo
from tests.extraction.making import chunk, decode, difference, encoded, png, quadrants, seen


@pytest.mark.parametrize(
    ("size", "expected"), [((2101, 1403), (512, 342)), ((1, 5000), (1, 512)), ((9000, 2), (512, 1)), ((1, 1), (1, 1))]
)
@pytest.mark.parametrize("format_name", ["JPEG", "BMP"])
def test_pictures_shrink_to_the_working_size(format_name, size, expected):
    original = Image.radial_gradient("L").resize(size)
    decoded = decode(encoded(original, format_name))
    assert decoded.info == PictureInfo(*size, format_name, ANY, ANY)
    assert decoded.picture.size == expected
    assert difference(decoded.picture, original.resize(expected).convert("RGB")) < 1.5


def test_a_large_jpeg_is_never_held_at_full_size(monkeypatch):
    data, allocated = encoded(quadrants((2048, 1024)), "JPEG"), set()
    prepare = ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: (allocated.add(image.size), prepare(image)))
    decode(data, inspect=False)
    assert allocated == {(512, 256)}
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Maker"
    large = encoded(Image.effect_noise((500, 375), 60).resize((4000, 3000)), "JPEG", exif=exif)
    allocated.clear()
    decode(large)
    assert (1000, 750) in allocated
    assert max(height for _, height in allocated) < 1000


def test_fine_patterns_in_one_bit_pictures_are_averaged():
    checks = Image.fromarray(np.indices((1024, 1024)).sum(axis=0) % 2 == 0)
    assert difference(seen(checks, "PNG"), 128) < 2


def test_the_colour_of_invisible_pixels_does_not_bleed():
    pixels = np.zeros((600, 2100, 4), np.uint8)
    pixels[:, ::2], pixels[:, 1::2] = (0, 0, 0, 255), (255, 0, 0, 0)
    assert difference(seen(Image.fromarray(pixels), "TIFF"), 127) < 3


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key"),
    [
        (2, 0, bytes([0b0100_0000]), [1]),
        (4, 0, bytes([0x50]), [5]),
        (8, 0, bytes([85, 0]), [85]),
        (16, 0, struct.pack(">2H", 0x1234, 0x34), [0x1234]),
        (8, 2, bytes([1, 2, 3, 0, 0, 0]), [1, 2, 3]),
        (16, 2, struct.pack(">6H", 0x1200, 0x3400, 0x5600, 0, 0, 0), [0x1200, 0x3400, 0x5600]),
    ],
)
def test_a_transparent_colour_is_honoured_at_every_depth(bits, colour_type, row, key):
    data = png((2, 1), bits, colour_type, [row], chunk(b"tRNS", struct.pack(f">{len(key)}H", *key)))
    assert np.asarray(decode(data).picture).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("<u2", [0, 32896, 65535], [0, 128, 255]),
        (">u2", [0, 32896, 65535], [0, 128, 255]),
        ("<u2", [0, 2056, 4095], [0, 128, 255]),
        ("<u2", [0, 128, 255], [0, 128, 255]),
        ("<u2", [0, 2570, 10280], [0, 10, 40]),
        ("<u2", [0, 0, 0], [0, 0, 0]),
        ("i4", [-1000, 4, 1000], [0, 128, 255]),
        ("i4", [0, 2**28, 2**30], [0, 64, 255]),
        ("f4", [0, 0.2, 0.4], [0, 51, 102]),
        ("f4", [0, 100, 200], [0, 100, 200]),
        ("f4", [0, 1e-6, 5e-6], [0, 51, 255]),
        ("f4", [np.nan, -3.4e38, 0.2, np.inf], [0, 0, 51, 255]),
        ("f4", [np.nan], [0]),
        ("f4", [-3, -3], [0, 0]),
    ],
)
def test_deep_grey_is_scaled_to_8_bits(dtype, values, expected):
    assert seen(Image.fromarray(np.array([values], dtype)), "TIFF")[0, :, 0].tolist() == expected


def test_deep_grey_where_white_is_zero_is_inverted():
    image = Image.fromarray(np.array([[0, 65535]], np.uint16))
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    data = encoded(image, "TIFF").replace(black_is_zero, white_is_zero)
    assert np.asarray(decode(data).picture)[0, :, 0].tolist() == [255, 0]
