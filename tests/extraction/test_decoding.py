import io
import itertools
import random
import struct
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from lookalike_server.api import PictureInfo, Reason, RefusalError
from lookalike_server.extraction.decoding import Decoder, encode_working_copy, open_working_copy

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "HEIF"]
ORIENTATION = 0x0112
D50 = (0.9642, 1.0, 0.8249)


def decode(data, max_bytes=2**27, max_pixels=2**24, inspect=True):
    return Decoder(max_bytes, max_pixels, pixel_budget=2**24).decode(data, inspect=inspect)


def refusal(data, **limits):
    with pytest.raises(RefusalError) as caught:
        decode(data, **limits)
    return caught.value


def encoded(image, format_name, **options):
    buffer = io.BytesIO()
    if format_name == "HEIF":
        pytest.importorskip("pillow_heif").from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, format_name, **options)
    return buffer.getvalue()


def seen(image, format_name, **options):
    return np.asarray(decode(encoded(image, format_name, **options)).picture).astype(int)


def quadrants(size=(96, 64)):
    colours = [[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 60)]]
    return Image.fromarray(np.array(colours, np.uint8)).resize(size, Image.Resampling.NEAREST)


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).mean()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(size, bits, colour_type, rows, extra=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, bits, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + chunk(b"IEND", b"")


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


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_format_gives_its_pixels_and_facts(format_name):
    decoded = decode(encoded(quadrants(), format_name))
    assert decoded.info == PictureInfo(96, 64, format_name, ANY, ANY)
    assert decoded.picture.mode == "RGB"
    assert difference(decoded.picture, quadrants()) < 6


@pytest.mark.parametrize(
    ("size", "expected"),
    [((2101, 1403), (512, 342)), ((1, 5000), (1, 512)), ((9000, 2), (512, 1)), ((1, 1), (1, 1))],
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


@pytest.mark.parametrize("mode", ["1", "LA", "P", "RGBA", "CMYK", "YCbCr", "LAB", "F"])
def test_inspecting_changes_neither_the_picture_nor_its_cells(mode):
    data = encoded(Image.new(mode, (700, 40)), "TIFF")
    plain, inspected = decode(data, inspect=False), decode(data)
    assert inspected.picture == plain.picture
    assert inspected.info.signature.startswith(plain.info.signature)


def test_fine_patterns_in_one_bit_pictures_are_averaged():
    checks = Image.fromarray(np.indices((1024, 1024)).sum(axis=0) % 2 == 0)
    assert difference(seen(checks, "PNG"), 128) < 2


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


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "WEBP", "AVIF", "TIFF", "MPO"])
def test_the_first_frame_is_taken(format_name):
    later = [Image.new("RGB", (96, 64))]
    decoded = decode(encoded(quadrants(), format_name, save_all=True, append_images=later))
    assert decoded.info.format == format_name.replace("MPO", "JPEG")
    assert difference(decoded.picture, quadrants()) < 6


@pytest.mark.parametrize("format_name", ["PNG", "WEBP", "TIFF", "GIF"])
@pytest.mark.parametrize("inks", [(0,), (255,), (128,), (0, 255), (128, 255)])
def test_artwork_of_any_shade_stays_visible(format_name, inks):
    artwork = Image.new("RGBA", (64, 64))
    for place, ink in enumerate(inks):
        artwork.paste((ink, ink, ink, 255), (8 + 32 * place, 8, 24 + 32 * place, 56))
    pixels = seen(artwork, format_name)
    for place in range(len(inks)):
        assert difference(pixels[32, 16 + 32 * place], pixels[0, 0]) > 100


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


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"nonsense", b"II*\0\x08\0\0\0\xff\xff\x12\x01", b"MM\0*\xff\xff\xff\xff"])
def test_broken_exif_is_ignored_quietly(format_name, exif, recwarn):
    assert difference(seen(quadrants(), format_name, exif=b"Exif\0\0" + exif), quadrants()) < 6
    assert not recwarn


def test_metadata_that_pillow_rejects_is_dropped():
    jpeg = encoded(quadrants(), "JPEG")
    cut_profile = jpeg[:2] + b"\xff\xe2\x00\x0eICC_PROFILE\0" + jpeg[2:]
    assert decode(cut_profile).picture == decode(jpeg).picture
    assert decode(cut_profile).info.file_size == len(cut_profile)

    history = PngImagePlugin.PngInfo()
    history.add_text("history", "x" * 2**21, zip=True)
    assert difference(seen(quadrants(), "PNG", pnginfo=history), quadrants()) == 0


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


@pytest.mark.parametrize(
    "data",
    [
        b"BMW service history, 2020",
        b"%!PS-Adobe-3.0 EPSF-3.0",
        b"\0\0\0\x10ftypmp42\0\0\0\0",
        b"P5 1 1 255 x",
    ],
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


def test_the_byte_limit_is_exact():
    data = encoded(quadrants(), "PNG")
    assert decode(data, max_bytes=len(data)).info.width == 96
    assert "limits.image_bytes" in refusal(data, max_bytes=len(data) - 1).message


@pytest.mark.parametrize("format_name", FORMATS)
def test_the_pixel_limit_is_checked_before_decoding(format_name, monkeypatch):
    data = encoded(quadrants(), format_name)
    assert decode(data, max_pixels=96 * 64).info.width == 96
    monkeypatch.setattr(Image.Image, "load", lambda image: pytest.fail("pixels were decoded"))
    error = refusal(data, max_pixels=96 * 64 - 1)
    assert error.reason == Reason.LIMIT_EXCEEDED
    assert "limits.pixels" in error.message


def test_a_tiny_file_that_claims_a_vast_size_is_refused():
    assert "limits.pixels" in refusal(png((10**6, 10**6), 8, 6, [b""])).message


@pytest.mark.parametrize("format_name", ["TIFF", "WEBP", "PNG"])
def test_the_host_program_keeps_its_own_limit_and_warnings(format_name, monkeypatch):
    data = encoded(quadrants(), format_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert decode(data).info.width == 96
        warnings.warn("the host's own", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["the host's own"]
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(data))


def test_threads_share_a_decoder_with_a_small_budget():
    files = [encoded(quadrants((40 + step, 40)), name) for step in range(8) for name in ("PNG", "JPEG", "GIF")]
    decoder = Decoder(2**20, 2**20, pixel_budget=1700)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decoder.decode, files)) == [decode(data, inspect=False) for data in files]
