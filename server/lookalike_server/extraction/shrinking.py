"""From a picture in any of Pillow's modes to a small 8-bit one, without a second full-size buffer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

Size = tuple[int, int]

_TILE_SIDE = 1024
# Averaging blocks is fast but aliases, so the last factor of 2 or more is left to a proper filter.
_FILTERED_FACTOR = 2
# Filters must weigh colours by their opacity, or those of invisible pixels bleed.
_PREMULTIPLIED = {"RGBA": "RGBa", "LA": "La"}
_STRAIGHT = {"RGBa": "RGBA", "La": "LA"}

DEEP_MODES = {"I;16", "I;16B", "I;16L", "I;16N", "I", "F"}

# Sensors leave their values unscaled in 16-bit files. 14 bits is absent on purpose: such data is
# visible as it is, and cannot be told from a picture that is merely dark.
_INTEGER_WHITES = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**16 - 1)
_FLOAT_WHITES = (1, 255, 65535)
# Geographic rasters mark missing values with the largest float.
_NO_DATA = 1e30


def fitted(size: Size, longest: int) -> Size:
    """`size` scaled down, if need be, until no side is over `longest`."""
    scale = min(1, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def load_shrunk(image: ImageFile.ImageFile, longest: int, *, draft: bool) -> tuple[Image.Image, Size]:
    """Decode `image` into mode L, LA, RGB, RGBA, CMYK or LAB. Also gives the full size, as stored.

    `draft` lets the decoder itself skip detail that would be lost anyway.
    """
    full_size = image.size
    drafted = image.draft(None, fitted(full_size, longest)) if draft else None
    _scale_transparent_colour(image)
    image.load()
    if drafted is None:
        full_size = image.size
    # The last pixel of a drafted or reduced picture is partial, so these sizes are fractional.
    width, height = drafted[1][2:] if drafted else full_size

    size = fitted(full_size, longest)
    across = max(1, int(width / size[0] / _FILTERED_FACTOR))
    down = max(1, int(height / size[1] / _FILTERED_FACTOR))
    reduced = _reduce(image, (across, down), premultiply=size != full_size)
    small = reduced.resize(size, Image.Resampling.BICUBIC, box=(0, 0, width / across, height / down))
    return small.convert(_STRAIGHT.get(small.mode, small.mode)), full_size


def _scale_transparent_colour(image: ImageFile.ImageFile) -> None:
    """Pillow scales a PNG's pixels to 8 bits, but not the colour that stands for transparent."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None or not image.tile:
        return
    match image.tile[0].args:
        case "L;2":
            image.info["transparency"] = (key & 0b11) * 85
        case "L;4":
            image.info["transparency"] = (key & 0b1111) * 17
        case "RGB;16B":
            image.info["transparency"] = tuple(channel >> 8 for channel in key)


def _reduce(image: Image.Image, block: Size, *, premultiply: bool) -> Image.Image:
    """Average each block of pixels, converting a tile at a time."""
    to_8_bits = _converter(image)
    reduced = None
    for (left, top), stored in tiles(image, block):
        tile = to_8_bits(stored)
        if premultiply and tile.mode in _PREMULTIPLIED:
            tile = tile.convert(_PREMULTIPLIED[tile.mode])
        if reduced is None:
            size = math.ceil(image.width / block[0]), math.ceil(image.height / block[1])
            reduced = Image.new(tile.mode, size)
        reduced.paste(tile.reduce(block), (left // block[0], top // block[1]))
    assert reduced is not None
    return reduced


def tiles(image: Image.Image, block: Size = (1, 1)) -> Iterator[tuple[Size, Image.Image]]:
    """Cuts the picture into tiles whose sides are multiples of `block`. Gives each with its top left corner."""
    width, height = (side * math.ceil(_TILE_SIDE / side) for side in block)
    for top in range(0, image.height, height):
        for left in range(0, image.width, width):
            box = left, top, min(left + width, image.width), min(top + height, image.height)
            yield (left, top), image.crop(box)


def _converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    if image.mode in DEEP_MODES:
        return _deep_grey_converter(image)
    if image.mode in ("CMYK", "LAB"):
        return lambda tile: tile
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return lambda tile: tile if tile.mode == mode else tile.convert(mode)


def _deep_grey_converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """A linear map to 8 bits, chosen from the range of the whole picture's values."""
    tags = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else dict[int, Any]()
    unsigned = image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1

    low, high = math.inf, -math.inf
    for _, tile in tiles(image):
        values = _values(tile, unsigned)
        if tile.mode == "F":
            values = values[np.abs(values) < _NO_DATA]
        if values.size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))

    black, white = _black_and_white(low, high, floating=image.mode == "F")
    # Pillow honours "white is zero" only up to 8 bits.
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        black, white = white, black

    def convert(tile: Image.Image) -> Image.Image:
        levels = (_values(tile, unsigned).astype(np.float64) - black) * (255 / (white - black))
        grey = Image.fromarray(np.nan_to_num(levels.clip(0, 255)).round().astype(np.uint8))
        if (key := tile.info.get("transparency")) is not None:
            grey.putalpha(Image.fromarray(np.asarray(tile) != key))
        return grey

    return convert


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
        # Floats may be in any unit, so a usual range is assumed only if the values fill a fair part of it.
        return 0, next((white for white in _FLOAT_WHITES if white / 16 <= high <= white), high)
    return 0, next((white for white in _INTEGER_WHITES if high <= white), high)
