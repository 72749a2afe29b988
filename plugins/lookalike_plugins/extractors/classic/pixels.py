"""The sizes and colour spaces that the descriptors work in."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_server.api import Floats

Bytes = NDArray[np.uint8]

BLOCK_SIDE = 16
BLOCKS = 96
MOST_ELONGATED = 6

# The server already runs one picture to a core.
cv2.setNumThreads(1)


def standard_pixels(picture: Image) -> Bytes:
    """The picture as about 96 whole blocks, near its own shape, so that textures do not depend on its resolution."""
    aspect = min(max(picture.width / picture.height, 1 / MOST_ELONGATED), MOST_ELONGATED)
    columns, rows = round(math.sqrt(BLOCKS * aspect)), round(math.sqrt(BLOCKS / aspect))
    return resized(np.asarray(picture), columns * BLOCK_SIDE, rows * BLOCK_SIDE)


def resized(pixels: Bytes, width: int, height: int) -> Bytes:
    # Area averaging stops aliasing, but blurs a picture that is already near the size.
    shrinks = max(pixels.shape[1] / width, pixels.shape[0] / height) > 1.25
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC))


def grey(pixels: Bytes) -> Floats:
    """(height, width), from 0 to 255. Whole numbers, so that sums are exact and a flat area has no gradient."""
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)


def luv(pixels: Bytes) -> Floats:
    """(height, width, 3), with L from 0 to 100."""
    return np.asarray(cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2Luv))


def gradients(levels: Floats) -> tuple[Floats, Floats]:
    """Sobel gradients: magnitudes in grey levels a pixel, and directions in half turns, from 0 to 1."""
    across = cv2.Sobel(levels, cv2.CV_32F, 1, 0, scale=1 / 8)
    down = cv2.Sobel(levels, cv2.CV_32F, 0, 1, scale=1 / 8)
    half_turns = np.arctan2(down, across) / np.float32(np.pi)
    return np.sqrt(across * across + down * down), half_turns - np.floor(half_turns)
