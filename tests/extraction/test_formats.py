import sys
from unittest.mock import ANY

import pytest
from PIL import Image, PngImagePlugin

from lookalike_server.api import PictureInfo, Reason
from tests.extraction.making import FORMATS, decode, difference, encoded, quadrants, refusal, seen


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_format_gives_its_pixels_and_facts(format_name):
    decoded = decode(encoded(quadrants(), format_name))
    assert decoded.info == PictureInfo(96, 64, format_name, ANY, ANY)
    assert decoded.picture.mode == "RGB"
    assert difference(decoded.picture, quadrants()) < 6


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_the_first_frame_is_taken(format_name):
    later = [Image.new("RGB", (96, 64))]
    decoded = decode(encoded(quadrants(), format_name, save_all=True, append_images=later))
    assert decoded.info.format == format_name.replace("MPO", "JPEG")
    assert difference(decoded.picture, quadrants()) < 6


def test_metadata_that_pillow_rejects_is_dropped():
    jpeg = encoded(quadrants(), "JPEG")
    cut_profile = jpeg[:2] + b"\xff\xe2\x00\x0eICC_PROFILE\0" + jpeg[2:]
    assert decode(cut_profile).picture == decode(jpeg).picture
    assert decode(cut_profile).info.file_size == len(cut_profile)

    history = PngImagePlugin.PngInfo()
    history.add_text("history", "x" * 2**21, zip=True)
    assert difference(seen(quadrants(), "PNG", pnginfo=history), quadrants()) == 0


@pytest.mark.parametrize(
    "data", [b"BMW service history, 2020", b"%!PS-Adobe-3.0 EPSF-3.0", b"\0\0\0\x10ftypmp42\0\0\0\0", b"P5 1 1 255 x"]
)
def test_other_files_are_told_which_formats_work(data):
    error = refusal(data)
    assert error.reason == Reason.UNSUPPORTED_FORMAT
    assert "JPEG, PNG" in error.message


def test_heic_without_its_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif.as_plugin", None)
    error = refusal(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert error.reason == Reason.UNSUPPORTED_FORMAT
    assert "`heif` extra" in error.message
