"""Makes small picture files, and decodes them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from lookalike_server.api import RefusalError
from lookalike_server.extraction.decoding import Decoder

FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "GIF", "BMP", "HEIF"]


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
