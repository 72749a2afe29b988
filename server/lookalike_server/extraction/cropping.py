"""Cuts a box, given in fractions, out of a picture."""

import math

from PIL import Image

from lookalike_server.extraction.decoding import WORKING_SIZE

_MOST_SIDE = 4096


def side_for(box: tuple[float, float, float, float]) -> int:
    """The size at which to decode a whole picture, so that this part of it keeps its detail."""
    left, top, right, bottom = box
    return math.ceil(min(WORKING_SIZE / max(right - left, bottom - top), _MOST_SIDE))


def cropped(picture: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
    """At least one pixel, and at most the working size."""
    width, height = picture.size
    left, top = min(round(box[0] * width), width - 1), min(round(box[1] * height), height - 1)
    part = picture.crop((left, top, max(round(box[2] * width), left + 1), max(round(box[3] * height), top + 1)))
    part.thumbnail((WORKING_SIZE, WORKING_SIZE))
    return part
