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


def detail_gap(one: Image.Image, other: Image.Image) -> float | None:
    """How far apart two RGB pictures are at the size of the smaller; None if anywhere it is too far for a copy."""
    import cv2

    # Requests already have a thread each.
    cv2.setNumThreads(1)
    size = min(one.width, other.width), min(one.height, other.height)
    first, second = (picture.resize(size, Image.Resampling.LANCZOS) for picture in (one, other))
    a, b = (_blurred(np.asarray(picture.convert("L"), np.float32), _LUMA_BLUR) for picture in (first, second))
    difference, mean = a - b, (a + b) / 2
    ranges = cv2.morphologyEx(mean, cv2.MORPH_GRADIENT, _EDGE_WINDOW)
    if (np.abs(difference) - _EDGE_SHARE * ranges).max() > _SPOT_LEVELS:
        return None
    slope = np.sqrt(sum(np.square(np.diff(mean, axis=axis)).sum() for axis in (0, 1)) / mean.size)
    if difference.std() > _SHIFT_PIXELS * slope + min(_NOISE_LEVELS, _NOISE_SHARE * mean.std()):
        return None
    a, b = (np.asarray(picture.convert("YCbCr"), np.float32)[..., 1:] for picture in (first, second))
    return float(difference.std()) if np.abs(_blurred(a - b, _CHROMA_BLUR)).max() <= _CHROMA_LEVELS else None


def _blurred(planes: Floats, sigma: float) -> Floats:
    import cv2

    return np.asarray(cv2.GaussianBlur(planes, (0, 0), sigma), np.float32)
