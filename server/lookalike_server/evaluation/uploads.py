"""Makes the copies that the `copies` protocol searches with."""

import io
import sys
from pathlib import Path

from PIL import Image

from lookalike._types.pictures import unreadable
from lookalike_server.extraction.decoding import Decoder

_QUALITY = 60


def half_size_copy(file: Path) -> bytes:
    """A JPEG of half the width and height of the picture as the server sees it, whatever its format and profile."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    # The server has accepted this file, so it needs no limits here.
    picture = Decoder(sys.maxsize, sys.maxsize, sys.maxsize).decode(data).picture
    half = picture.resize(((picture.width + 1) // 2, (picture.height + 1) // 2), Image.Resampling.LANCZOS)
    buffer = io.BytesIO()
    half.save(buffer, "JPEG", quality=_QUALITY)
    return buffer.getvalue()
