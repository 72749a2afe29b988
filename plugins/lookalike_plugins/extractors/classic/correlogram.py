"""The HSV auto-correlogram."""

import cv2
import numpy as np
from PIL.Image import Image

from lookalike_plugins.extractors.classic.palette import Palette
from lookalike_plugins.extractors.classic.pixels import Bytes, standard_pixels
from lookalike_server.api import Floats

PALETTE = Palette(hues=12, shades=3, greys=8)
DISTANCES = (1, 3, 7)
# Pairs added to each colour's count, so that a few stray pixels do not pass for a solid area.
PRIOR_PAIRS = 200


def correlogram(picture: Image) -> Floats:
    """The chance that the pixel at a distance along a row or column has the same colour: (distances × colours,)."""
    pixels = standard_pixels(picture)
    colours = PALETTE.quantise(pixels)
    chances = []
    for step in DISTANCES:
        pairs = _pairs(colours[:, :-step], colours[:, step:]) + _pairs(colours[:-step], colours[step:])
        chances.append(2 * pairs.diagonal() / (pairs.sum(0) + pairs.sum(1) + PRIOR_PAIRS))
    return np.concatenate(chances)


def _pairs(first: Bytes, second: Bytes) -> Floats:
    """How often each two colours are at the same place in two pictures: (colours, colours)."""
    count = len(PALETTE)
    return np.asarray(cv2.calcHist([first, second], [0, 1], None, [count, count], [0, count, 0, count]))
