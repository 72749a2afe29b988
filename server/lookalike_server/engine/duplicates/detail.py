"""Looks in two working copies for what signatures are too coarse to show: other words, or a small thing that moved."""

import numpy as np
from PIL import Image

from lookalike_server.api import Floats

# Differences are in levels of 255, after a blur of this many pixels has removed most of JPEG's noise.
_LUMA_BLUR, _CHROMA_BLUR = 1, 3
_SPOT_LEVELS, _CHROMA_LEVELS = 8, 16
# Resampling filters disagree at edges, so there a spot may differ by a share of the range around it.
_EDGE_SHARE, _EDGE_WINDOW = 0.15, np.ones((7, 7), np.uint8)
# Overall, the pictures may differ as much as a shift by this many pixels would make them, plus noise.
_SHIFT_PIXELS = 0.35
_NOISE_LEVELS, _NOISE_SHARE = 1.5, 0.05
_PLAIN_LEVELS, _SPECK_LEVELS, _MANY_SPECKS = 4, 12, 4


def detail_gap(one: Image.Image, other: Image.Image) -> float | None:
    """How far apart two RGB pictures are at the size of the smaller; None if anywhere it is too far for a copy."""
    import cv2

    # Requests already have a thread each.
    cv2.setNumThreads(1)
    size = min(one.width, other.width), min(one.height, other.height)
    first, second = (picture.resize(size, Image.Resampling.LANCZOS) for picture in (one, other))
    a, b = (np.asarray(picture.convert("L"), np.float32) for picture in (first, second))
    # Compression takes specks away, so only the poorer of two copies lacks some of the other's.
    if _specks_missing(a, b) >= _MANY_SPECKS and _specks_missing(b, a) >= _MANY_SPECKS:
        return None
    a, b = _blurred(a, _LUMA_BLUR), _blurred(b, _LUMA_BLUR)
    difference, mean = a - b, (a + b) / 2
    ranges = cv2.morphologyEx(mean, cv2.MORPH_GRADIENT, _EDGE_WINDOW)
    if (np.abs(difference) - _EDGE_SHARE * ranges).max() > _SPOT_LEVELS:
        return None
    slope = np.sqrt(sum(np.square(np.diff(mean, axis=axis)).sum() for axis in (0, 1)) / mean.size)
    if difference.std() > _SHIFT_PIXELS * slope + min(_NOISE_LEVELS, _NOISE_SHARE * mean.std()):
        return None
    a, b = (np.asarray(picture.convert("YCbCr"), np.float32)[..., 1:] for picture in (first, second))
    return float(difference.std()) if np.abs(_blurred(a - b, _CHROMA_BLUR)).max() <= _CHROMA_LEVELS else None


def _specks_missing(luma: Floats, other: Floats) -> int:
    """How many pixels stand out where the other picture is plain. Blurring would hide them, and they may be stars."""
    import cv2

    plain = cv2.morphologyEx(other, cv2.MORPH_GRADIENT, _EDGE_WINDOW) <= _PLAIN_LEVELS
    return int(np.count_nonzero(plain & (np.abs(luma - other) > _SPECK_LEVELS)))


def _blurred(planes: Floats, sigma: float) -> Floats:
    import cv2

    return np.asarray(cv2.GaussianBlur(planes, (0, 0), sigma), np.float32)
