import itertools
import struct

import numpy as np
import pytest
from PIL import Image

from tests.extraction.making import difference, quadrants, seen

D50 = (0.9642, 1.0, 0.8249)


def xyz(values):
    return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(value * 65536) for value in values))


def gamma(exponent):
    return b"curv\0\0\0\0" + struct.pack(">IHxx", 1, round(exponent * 256))


def icc_profile(kind_and_spaces, tags):
    start, table, body = 132 + 12 * len(tags), b"", b""
    for name, value in tags.items():
        table += name + struct.pack(">II", start + len(body), len(value))
        body += value
    header = struct.pack(">I4xI12s12x4s28x", start + len(body), 0x02100000, kind_and_spaces, b"acsp")
    return (header + xyz(D50)[8:]).ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + body


def srgb_level(linear):
    return 255 * (12.92 * linear if linear < 0.0031308 else 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize("inks", [(0,), (255,), (128,), (0, 255), (128, 255)])
def test_artwork_of_any_shade_stays_visible(format_name, inks):
    artwork = Image.new("RGBA", (64, 64))
    for place, ink in enumerate(inks):
        artwork.paste((ink, ink, ink, 255), (8 + 32 * place, 8, 24 + 32 * place, 56))
    pixels = seen(artwork, format_name)
    for place in range(len(inks)):
        assert difference(pixels[32, 16 + 32 * place], pixels[0, 0]) > 100


@pytest.mark.parametrize(("mode", "format_name"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_spaces_become_rgb(mode, format_name):
    pixels = seen(quadrants((1024, 64)).convert(mode), format_name)
    assert difference(pixels, quadrants((512, 32))) < 4


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIF"])
def test_a_wide_gamut_profile_is_applied(format_name):
    adobe_rgb = icc_profile(
        b"mntrRGB XYZ ",
        {
            b"wtpt": xyz(D50),
            b"rXYZ": xyz((0.60974, 0.31111, 0.01947)),
            b"gXYZ": xyz((0.20528, 0.62567, 0.06087)),
            b"bXYZ": xyz((0.14919, 0.06322, 0.74457)),
            **dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], gamma(2.2)),
        },
    )
    # This is sRGB's purest red.
    pixels = seen(Image.new("RGB", (64, 64), (219, 0, 0)), format_name, icc_profile=adobe_rgb)
    assert difference(pixels, (255, 0, 0)) < 2


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA"])
def test_a_grey_profile_is_applied(mode):
    linear = icc_profile(b"mntrGRAYXYZ ", {b"wtpt": xyz(D50), b"kTRC": gamma(1)})
    ramp = Image.frombytes("L", (256, 1), bytes(range(256))).convert(mode)
    levels = seen(ramp, "PNG", icc_profile=linear)[0, :, 0]
    assert levels == pytest.approx([srgb_level(level / 255) for level in range(256)], abs=1)


def test_a_cmyk_profile_is_applied():
    # A press on which cyan prints the grey of L* = 50, and the other inks black.
    lightness = {(0, 0, 0, 0): 255, (1, 0, 0, 0): 128}
    corners = [(lightness.get(inks, 0), 128, 128) for inks in itertools.product((0, 1), repeat=4)]
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int).ravel()))
    ramp, grid = bytes(range(256)), bytes(itertools.chain(*corners))
    table = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + matrix + ramp * 4 + grid + ramp * 3
    press = icc_profile(b"prtrCMYKLab ", {b"wtpt": xyz(D50), b"A2B0": table})
    assert difference(seen(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=press), 119) < 3


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    "profile",
    [
        b"nonsense",
        icc_profile(b"mntrRGB XYZ ", {}),
        icc_profile(b"mntrGRAYXYZ ", {b"wtpt": xyz(D50), b"kTRC": gamma(1)}),
    ],
    ids=["nonsense", "hollow", "for grey"],
)
def test_an_unusable_profile_is_ignored(format_name, profile):
    assert difference(seen(quadrants(), format_name, icc_profile=profile), quadrants()) < 6
