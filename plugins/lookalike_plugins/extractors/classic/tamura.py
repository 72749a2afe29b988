"""Each pixel's coarseness and direction, after Tamura, Mori and Yamawaki."""

import cv2
import numpy as np

from lookalike_plugins.extractors.classic.pixels import Bytes, gradients
from lookalike_server.api import Floats

SIZES = (1, 2, 4, 8, 16)
DIRECTIONS = 8
# Gradients are weak or strong on either side of the second, and have no direction below the first. Grey levels a pixel.
LEAST_GRADIENT, STRONG_GRADIENT = 2, 12
DIRECTION_BINS = 2 * DIRECTIONS + 1


def coarseness(levels: Floats) -> Bytes:
    """Which of SIZES gives most contrast between the squares on either side of each pixel. The largest wins ties."""
    height, width = levels.shape
    margin = max(SIZES)
    padded = np.pad(levels, margin, "symmetric")
    best, most = np.zeros(levels.shape, np.uint8), np.zeros_like(levels)
    for index, size in enumerate(SIZES):
        # The mean of the square that begins at each pixel.
        means = cv2.blur(padded, (size, size), anchor=(0, 0))
        before, centred = margin - size, margin - size // 2
        rows, columns = means[centred : centred + height], means[:, centred : centred + width]
        across = cv2.absdiff(rows[:, before : before + width], rows[:, margin : margin + width])
        down = cv2.absdiff(columns[before : before + height], columns[margin : margin + height])
        contrast = np.maximum(across, down)
        best = np.maximum(best, (contrast >= most) * np.uint8(index))
        most = np.maximum(most, contrast)
    return best


def directionality(levels: Floats) -> Bytes:
    """Each pixel's bin: 0 if it is flat, then the directions of weak gradients, then those of strong ones."""
    magnitudes, directions = gradients(levels)
    nearest = np.rint(directions * DIRECTIONS).astype(np.uint8) % DIRECTIONS
    return np.asarray(
        (1 + nearest + (magnitudes >= STRONG_GRADIENT) * np.uint8(DIRECTIONS)) * (magnitudes >= LEAST_GRADIENT)
    )
