"""Quantised HSV colours."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from lookalike_plugins.extractors.classic.pixels import Bytes
from lookalike_server.api import Floats

# Below either, out of 256, a pixel's hue is mostly noise and it counts as a grey.
LEAST_SATURATION = 24
LEAST_VALUE = 32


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
