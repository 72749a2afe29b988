"""The sizes, colour spaces and quantised colours that the descriptors work in."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_server.api import Floats

Bytes = NDArray[np.uint8]

BLOCK_SIDE = 16
BLOCKS = 96
MOST_ELONGATED = 6

# The server already has a thread for each core.
cv2.setNumThreads(1)

# Below either, out of 256, a pixel's hue is mostly noise and it counts as a grey.
LEAST_SATURATION = 24
LEAST_VALUE = 32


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


@dataclass(frozen=True)
class Palette:
    """hues × shades × shades colours, by hue, saturation and value, and then the greys. At most 256 in all."""

    hues: int
    shades: int
    greys: int

    def __len__(self) -> int:
        return self.hues * self.shades**2 + self.greys

    def quantise(self, pixels: Bytes) -> Bytes:
        """Each pixel's colour number: (height, width)."""
        hue, saturation, value = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL))
        by_hue, by_saturation, by_value, by_grey = self._tables
        colours = cv2.LUT(hue, by_hue) + cv2.LUT(saturation, by_saturation) + cv2.LUT(value, by_value)
        return np.where((saturation < LEAST_SATURATION) | (value < LEAST_VALUE), cv2.LUT(value, by_grey), colours)

    @cached_property
    def _tables(self) -> Bytes:
        levels = np.arange(256)
        # Half a step round, so that pure red is in the middle of a bin.
        hue = (levels * self.hues + 128) // 256 % self.hues
        saturation = np.maximum(levels - LEAST_SATURATION, 0) * self.shades // (256 - LEAST_SATURATION)
        value = np.maximum(levels - LEAST_VALUE, 0) * self.shades // (256 - LEAST_VALUE)
        grey = len(self) - self.greys + levels * self.greys // 256
        return np.array([hue * self.shades**2, saturation * self.shades, value, grey], np.uint8)

    def centres(self) -> Floats:
        """Each colour's place in the HSV cone of height and radius 1: (colours, 3)."""
        hue, saturation, value = np.indices((self.hues, self.shades, self.shades), float).reshape(3, -1)
        saturation = (LEAST_SATURATION + (saturation + 0.5) * (256 - LEAST_SATURATION) / self.shades) / 256
        value = (LEAST_VALUE + (value + 0.5) * (256 - LEAST_VALUE) / self.shades) / 256
        angle, radius = 2 * np.pi * hue / self.hues, saturation * value
        greys = np.outer((np.arange(self.greys) + 0.5) / self.greys, [0, 0, 1])
        return np.vstack([np.column_stack([radius * np.cos(angle), radius * np.sin(angle), value]), greys])
