"""Cuts a picture into the grid of patches that the model reads."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

PATCH_SIDE = 14


def grid_shape(width: int, height: int, budget: int) -> tuple[int, int]:
    """The rows and columns, of at most `budget` patches, that come closest to the picture's shape."""
    ideal_short = math.sqrt(budget * min(width, height) / max(width, height))
    ideal_long = budget / ideal_short

    def misfit(short: int) -> float:
        return math.hypot(math.log(short / ideal_short), math.log(budget // short / ideal_long))

    short = min(range(1, math.isqrt(budget) + 1), key=misfit)
    return (short, budget // short) if width >= height else (budget // short, short)


def cut_patches(picture: Image, budget: int) -> NDArray[np.uint8]:
    """Resizes the whole picture to its grid. Returns (rows, columns, a patch's RGB values row by row)."""
    rows, columns = grid_shape(picture.width, picture.height, budget)
    pixels = np.asarray(picture.resize((columns * PATCH_SIDE, rows * PATCH_SIDE), Resampling.BICUBIC))
    return pixels.reshape(rows, PATCH_SIDE, columns, -1).swapaxes(1, 2).reshape(rows, columns, -1)
