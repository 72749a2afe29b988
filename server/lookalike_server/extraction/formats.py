"""The file formats that we read: telling them apart and opening them."""

import io
import re
from contextlib import suppress

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from lookalike_server.api import Reason, RefusalError

LOSSLESS_FORMATS = {"PNG", "TIFF", "BMP"}

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{13}\x00\x00\x00",
}
_AVIF_BRANDS = {b"avif", b"avis"}
_HEIF_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1"}


class _StoredTiff(TiffImagePlugin.TiffImageFile):
    """A TIFF left as stored. Pillow would turn it at full size, and fail it for broken EXIF."""

    def load_end(self) -> None:
        self._size = self.im.size
        with suppress(Exception):
            self.getexif()  # cached now, while the file is still open


# Naming the readers keeps out every other one (EPS runs Ghostscript). Unlike `Image.open`, a reader
# says why it failed, and HEIF's need not be registered for the whole process.
_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "AVIF": AvifImagePlugin.AvifImageFile,
    "TIFF": _StoredTiff,
    "GIF": GifImagePlugin.GifImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}


def identify(data: bytes) -> str:
    """The name of the file's format, from its first bytes."""
    for name, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return name
    brands = _brands(data)
    if brands & _AVIF_BRANDS:
        return "AVIF"
    if brands & _HEIF_BRANDS:
        return "HEIF"
    raise RefusalError(
        Reason.UNSUPPORTED_FORMAT,
        "The file is not a picture in a format that the server reads: JPEG, PNG, WebP, AVIF, TIFF, GIF, BMP or HEIC.",
    )


def open_picture(data: bytes, format_name: str) -> ImageFile.ImageFile:
    """Read the header of the first or primary frame."""
    reader = _heif_reader() if format_name == "HEIF" else _READERS[format_name]
    image = reader(io.BytesIO(data))
    if isinstance(image, GifImagePlugin.GifImageFile):
        image.dispose = None  # a whole canvas, kept for the second frame
    return image


def _brands(data: bytes) -> set[bytes]:
    """The brands that an ISO media file claims."""
    if data[4:8] != b"ftyp":
        return set()
    end = min(int.from_bytes(data[:4]), 256)
    return {data[start : start + 4] for start in range(8, end, 4)}


def _heif_reader() -> type[ImageFile.ImageFile]:
    try:
        from pillow_heif.as_plugin import HeifImageFile
    except ImportError:
        raise RefusalError(
            Reason.UNSUPPORTED_FORMAT,
            "Reading HEIC needs the `heif` extra on the server: pip install pillow-heif.",
        ) from None
    reader: type[ImageFile.ImageFile] = HeifImageFile
    return reader
