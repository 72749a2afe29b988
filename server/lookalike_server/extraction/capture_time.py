"""When a picture was taken. Nothing else of its EXIF is kept, and least of all where."""

import re
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

_TIME = re.compile(r"\s*(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)")


def capture_time(image: Image.Image) -> str:
    """In ISO form, so that text order is time order; empty if unknown. EXIF's plain DateTime is that of an edit."""
    for tag in ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized:
        with suppress(Exception):  # broken EXIF, or a clock that was never set, does not spoil the pixels
            exif = image.getexif()
            if found := _TIME.match(exif.get_ifd(ExifTags.IFD.Exif).get(tag) or exif[tag]):
                year, month, day, hour, minute, second = map(int, found.groups())
                return datetime(year, month, day, hour, minute, second).isoformat()
    return ""
