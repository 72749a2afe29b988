import io
import random

import numpy as np
import pytest
from PIL import Image, ImageCms

from lookalike_server.api import Reason, RefusalError
from lookalike_server.extraction.decoding import encode_working_copy, open_working_copy
from tests.extraction.making import FORMATS, decode, difference, encoded, quadrants, refusal


@pytest.mark.parametrize("mode", ["1", "LA", "P", "RGBA", "CMYK", "YCbCr", "LAB", "F"])
def test_inspecting_changes_neither_the_picture_nor_its_cells(mode):
    data = encoded(Image.new(mode, (700, 40)), "TIFF")
    plain, inspected = decode(data, inspect=False), decode(data)
    assert inspected.picture == plain.picture
    assert inspected.info.signature.startswith(plain.info.signature)


def test_no_metadata_reaches_the_picture_or_its_working_copy():
    exif = Image.Exif()
    exif[0x013B] = "Private"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    picture = decode(encoded(quadrants(), "JPEG", exif=exif, icc_profile=profile, comment="Private")).picture
    assert picture.info == {}
    assert not picture.getexif()

    picture.info["comment"] = b"Private"
    copy = encode_working_copy(picture)
    assert b"Private" not in copy
    assert [marker for marker, _ in Image.open(io.BytesIO(copy)).applist] == ["APP0"]
    assert difference(open_working_copy(copy), picture) < 3


def test_noise_fits_in_a_working_copy():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 2, (512, 512, 3), np.uint8) * 255)
    assert open_working_copy(encode_working_copy(noise)).size == (512, 512)


@pytest.mark.parametrize("data", [b"", encoded(quadrants(), "JPEG")[:-99], encoded(quadrants((513, 9)), "JPEG")])
def test_a_damaged_working_copy_is_refused(data):
    with pytest.raises(RefusalError, match="working copy is damaged"):
        open_working_copy(data)


def test_an_empty_file_is_called_empty():
    error = refusal(b"")
    assert (error.reason, error.message) == (Reason.INVALID_PICTURE, "The file is empty.")


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_truncated_file_is_refused(format_name, share):
    data = encoded(Image.radial_gradient("L"), format_name)
    error = refusal(data[: int(len(data) * share)])
    assert error.reason == Reason.INVALID_PICTURE
    assert f"{format_name} file is damaged or cut short" in error.message


@pytest.mark.parametrize(
    ("format_name", "options"), [*((name, {}) for name in FORMATS), ("TIFF", {"compression": "tiff_lzw"})]
)
def test_random_damage_gives_a_picture_or_a_refusal_and_no_noise(format_name, options, capfd, recwarn):
    intact, generator, refused = encoded(quadrants((24, 16)), format_name, **options), random.Random(0), 0
    for _ in range(60):
        data = bytearray(intact)
        for _ in range(4):
            data[generator.randrange(min(len(data), 400))] = generator.randrange(256)
        try:
            assert decode(bytes(data), max_pixels=10**5).picture.mode == "RGB"
        except RefusalError:
            refused += 1
    assert refused
    assert capfd.readouterr().err == ""
    assert not recwarn
