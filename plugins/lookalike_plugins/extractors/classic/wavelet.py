"""Haar wavelet sub-band energies."""

import cv2
import numpy as np
from PIL.Image import Image

from lookalike_plugins.extractors.classic.pixels import standard_pixels
from lookalike_server.api import Floats

LEVELS = 4
# From the four pixels of a square, in reading order, to its mean and its vertical, horizontal and diagonal detail.
HAAR = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32) / 4
# In grey levels: the energy of rounding to 8 bits, roughly. It gives a flat picture a direction.
FLOOR = 0.05


def wavelet(picture: Image) -> Floats:
    """The mean magnitude and root mean square of each sub-band: (levels × 2 × 3 sub-bands × Y, Cr and Cb,)."""
    pixels = standard_pixels(picture)
    planes = np.array(cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)), np.float32)
    parts = []
    for _ in range(LEVELS):
        squares = np.stack([planes[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])
        bands = (HAAR @ squares.reshape(4, -1)).reshape(squares.shape)
        planes, details = bands[0], bands[1:].reshape(9, -1)
        parts += [np.abs(details).mean(1), np.sqrt(np.square(details).mean(1))]
    return np.asarray(np.concatenate(parts) + FLOOR)
