"""The few things that we read from a file's structure without Pillow."""

import struct
from collections.abc import Iterator

_JPEG_START_OF_SCAN = 0xDA
_JPEG_DCT_FRAMES = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}
_JPEG_METADATA = {0xE1, 0xE2, 0xED}  # EXIF and XMP; ICC; Photoshop
_PNG_METADATA = {b"eXIf", b"iCCP", b"iTXt", b"tEXt", b"zTXt"}
# A file of nothing but empty parts must not keep a thread busy.
_MAX_PARTS = 50_000


def canvas_size(data: bytes, format_name: str) -> tuple[int, int]:
    """The size of the canvas that Pillow may fill just to open an animation; zeros if it fills none."""
    if format_name == "PNG" and data[12:16] == b"IHDR" and len(data) >= 24:
        return struct.unpack_from(">II", data, 16)
    if format_name == "GIF" and len(data) >= 10:
        return struct.unpack_from("<HH", data, 6)
    return 0, 0


def is_scalable_jpeg(data: bytes) -> bool:
    """Whether libjpeg can decode at a fraction of the size, which it cannot for lossless JPEG."""
    return any(marker in _JPEG_DCT_FRAMES for marker, _, _ in _jpeg_segments(data))


def jpeg_top(data: bytes, rows: int) -> bytes:
    """A JPEG that declares only its first rows, so that libjpeg skips the rest. It must be `is_scalable_jpeg`."""
    height_at = next(start for marker, start, _ in _jpeg_segments(data) if marker in _JPEG_DCT_FRAMES) + 5
    return b"".join([data[:height_at], struct.pack(">H", rows), memoryview(data)[height_at + 2 :]])


def without_metadata(data: bytes, format_name: str) -> bytes:
    """A JPEG or PNG less its EXIF, profile and text. Other formats come back as they are."""
    if format_name == "JPEG":
        cuts = [(start, end) for marker, start, end in _jpeg_segments(data) if marker in _JPEG_METADATA]
    elif format_name == "PNG":
        cuts = [(start, end) for kind, start, end in _png_chunks(data) if kind in _PNG_METADATA]
    else:
        return data
    kept, position = [], 0
    for start, end in cuts:
        kept.append(data[position:start])
        position = end
    return b"".join([*kept, data[position:]])


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment before the pixels."""
    start = 2
    for _ in range(_MAX_PARTS):
        if start + 4 > len(data):
            return
        lead, marker, length = struct.unpack_from(">BBH", data, start)
        if lead != 0xFF or marker == _JPEG_START_OF_SCAN:
            return
        if marker == 0xFF:  # padding
            start += 1
            continue
        yield marker, start, start + 2 + length
        start += 2 + length


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and end of each chunk."""
    start = 8
    for _ in range(_MAX_PARTS):
        if start + 8 > len(data):
            return
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, start, start + 12 + length
        start += 12 + length
