"""Grey pictures of more than 8 bits: which values are black and white."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

DEEP_MODES = {"I;16", "I;16B", "I;16L", "I;16N", "I", "F"}

# Sensors leave their values unscaled in 16-bit files. 14 bits is absent on purpose: such data is
# visible as it is, and cannot be told from a picture that is merely dark.
_INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)
_FLOAT_WHITES = (1, 255, 65535)
# Maps mark missing values with the largest float.
_NO_DATA = 1e30


@dataclass(frozen=True)
class GreyScale:
    """A linear map from stored values to 8 bits."""

    black: float
    white: float
    unsigned: bool

    @classmethod
    def measure(cls, image: Image.Image, tiles: Iterable[Image.Image]) -> "GreyScale":
        """Choose the scale from the values in `tiles`, which cover `image`."""
        tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else dict[int, Any]()
        unsigned = image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1
        low, high = math.inf, -math.inf
        for tile in tiles:
            values = _values(tile, unsigned)
            if tile.mode == "F":
                values = values[np.abs(values) < _NO_DATA]
            if values.size:
                low, high = min(low, float(values.min())), max(high, float(values.max()))
        black, white = _black_and_white(low, high, floating=image.mode == "F")
        # Pillow honours "white is zero" only up to 8 bits.
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
            black, white = white, black
        return cls(black, white, unsigned)

    def apply(self, tile: Image.Image) -> Image.Image:
        values = _values(tile, self.unsigned).astype(np.float64)
        levels = (values - self.black) * (255 / (self.white - self.black))
        return Image.fromarray(np.nan_to_num(levels.clip(0, 255)).round().astype(np.uint8))


def _values(tile: Image.Image, unsigned: bool) -> NDArray[Any]:
    values = np.asarray(tile)
    # Pillow holds unsigned 32-bit values as signed ones.
    return values.view(np.uint32) if unsigned else values


def _black_and_white(low: float, high: float, *, floating: bool) -> tuple[float, float]:
    if low < 0:
        return low, high if high > low else 0
    if high <= 0:
        return 0, 1
    if floating:
        # Floats may be in any unit, so a usual range is believed only if the values make use of it.
        return 0, next((white for white in _FLOAT_WHITES if white / 16 <= high <= white), high)
    return 0, next((white for white in _INTEGER_WHITES if high <= white), high)
