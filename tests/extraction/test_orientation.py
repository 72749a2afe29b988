from unittest.mock import ANY

import pytest
from PIL import ImageOps

from lookalike_server.api import PictureInfo
from tests.extraction.making import decode, difference, encoded, quadrants, seen

ORIENTATION = 0x0112


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("format_name", "mode", "options"),
    [
        *((name, "RGB", {}) for name in ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "HEIF")),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("TIFF", "YCbCr", {"compression": "tiff_lzw"}),
        ("TIFF", "YCbCr", {"compression": "jpeg"}),
    ],
)
def test_orientation_is_applied_once(format_name, mode, options, orientation):
    tagged = quadrants()
    tagged.getexif()[ORIENTATION] = orientation
    upright = ImageOps.exif_transpose(tagged)
    exif = tagged.getexif().tobytes()
    decoded = decode(encoded(quadrants().convert(mode), format_name, exif=exif, **options))
    assert decoded.info == PictureInfo(*upright.size, format_name, ANY, ANY)
    assert difference(decoded.picture, upright) < 6


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"nonsense", b"II*\0\x08\0\0\0\xff\xff\x12\x01", b"MM\0*\xff\xff\xff\xff"])
def test_broken_exif_is_ignored_quietly(format_name, exif, recwarn):
    assert difference(seen(quadrants(), format_name, exif=b"Exif\0\0" + exif), quadrants()) < 6
    assert not recwarn
