"""The HSV histogram, in a space where L2 is the quadratic-form distance."""

from functools import cache

import numpy as np
from PIL.Image import Image

from lookalike_plugins.extractors.classic.palette import Palette
from lookalike_plugins.extractors.classic.pixels import standard_pixels
from lookalike_server.api import Floats

PALETTE = Palette(hues=18, shades=3, greys=8)
LIKENESS_RANGE = 0.1


def hsv_histogram(picture: Image) -> Floats:
    """A^½ h, so that the squared distance between two of these is (h − h′)ᵀ A (h − h′)."""
    pixels = standard_pixels(picture)
    colours = PALETTE.quantise(pixels).ravel()
    return _likeness_root() @ (np.bincount(colours, minlength=len(PALETTE)) / len(colours))


def likeness() -> Floats:
    """A: (colours, colours). An exponential kernel is positive definite, so it has a real square root."""
    centres = PALETTE.centres()
    return np.asarray(np.exp(-np.linalg.norm(centres[:, None] - centres, axis=2) / LIKENESS_RANGE))


@cache
def _likeness_root() -> Floats:
    values, vectors = np.linalg.eigh(likeness())
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)
