"""Recognises pictures whose content lies in marks too fine for a working copy: small print, line art, stars.

A mark is thinner than `_STROKE` pixels and lies on a plain background, whereas a photo's fine detail is mostly texture
and edges. Marks are found with the morphological top-hat transform.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Luma = NDArray[np.uint8]

# Shrunk by more than this, print is no longer legible.
LEGIBLE_SHRINK = 2

_STROKE, _SURROUNDINGS = 7, 21
# In levels of 255: how much a plain background may vary, and how far ink stands out from it in a working copy.
_PLAIN, _INK, _FAINT_INK = 12, 24, 8
# Shares of the picture. A page has much ink, or little else besides its ink.
_MUCH_INK, _SOME_INK, _MOSTLY_PAPER = 0.03, 0.0002, 0.8
# Shrunk by more than this, lines of print run together into faint stripes, on a less plain background.
_BLURRING_SHRINK, _MUCH_FAINT_INK = 8, 0.3
# Shares of the picture above which a sky may hide stars: any sky, a dim sky, and a dim sky at night.
_ALL_SKY, _MOST_SKY, _MUCH_SKY = 0.92, 0.7, 0.35
_DIM, _NIGHT = 144, 40
# At full size, a mark stands out by this much, plus a multiple of the background's own variation.
_MARK, _MARK_OVER_BACKGROUND = 10, 2
_MANY_MARKS = 4
# Text in a screenshot stands out strongly from a background that has none of a photo's noise.
_LETTER, _BLANK, _MANY_LETTERS = 64, 2, 24


def shows_print(working: Luma) -> bool:
    """Whether a working copy is of a page, screenshot or drawing."""
    for contrast, variation in _marks(working):
        paper = variation <= _PLAIN
        ink = np.mean(paper & (contrast > _INK))
        if ink > _MUCH_INK or (ink > _SOME_INK and paper.mean() > _MOSTLY_PAPER):
            return True
    return False


def may_hide_marks(working: Luma, shrink: float) -> bool:
    """Whether a working copy looks as it would if stars had vanished from it, or dense print had run together."""
    if shrink <= 1:
        return False
    import cv2

    if shrink > _BLURRING_SHRINK:
        for contrast, variation in _marks(working):
            if np.mean((variation <= _PLAIN + _INK) & (contrast > _FAINT_INK)) > _MUCH_FAINT_INK:
                return True
    smooth = np.asarray(cv2.medianBlur(working, 5), np.uint8)
    sky = _morphed(smooth, cv2.MORPH_GRADIENT, _STROKE) <= _PLAIN // 2
    dim_sky = np.mean(sky & (smooth < _DIM))
    return bool(sky.mean() > _ALL_SKY or dim_sky > (_MUCH_SKY if smooth.mean() < _NIGHT else _MOST_SKY))


def has_marks(tiles: Iterable[Luma]) -> bool:
    """Whether the tiles of a full-size picture hold many separate marks."""
    return _has_at_least(
        tiles,
        _MANY_MARKS,
        lambda contrast, background: contrast > _MARK + _MARK_OVER_BACKGROUND * background.astype(np.int16),
    )


def has_lettering(tiles: Iterable[Luma]) -> bool:
    """Whether the tiles of a full-size picture hold on-screen text, however much of the rest is photos."""
    return _has_at_least(
        tiles, _MANY_LETTERS, lambda contrast, background: (contrast > _LETTER) & (background <= _BLANK)
    )


def _has_at_least(tiles: Iterable[Luma], least: int, is_mark: Callable[[Luma, Luma], NDArray[np.bool_]]) -> bool:
    import cv2

    count = 0
    for tile in tiles:
        for contrast, variation in _marks(tile):
            marks = is_mark(contrast, variation)
            if marks.any():
                count += cv2.connectedComponents(marks.view(np.uint8))[0] - 1
        if count >= least:
            return True
    return False


def _marks(luma: Luma) -> Iterator[tuple[Luma, Luma]]:
    """For dark marks, then light ones: each pixel's contrast with the background, and how much that varies there."""
    import cv2

    for plane in luma, ~luma:
        background = _morphed(plane, cv2.MORPH_CLOSE, _STROKE)
        yield background - plane, _morphed(background, cv2.MORPH_GRADIENT, _SURROUNDINGS)


def _morphed(luma: Luma, operation: int, side: int) -> Luma:
    import cv2

    return np.asarray(cv2.morphologyEx(luma, operation, np.ones((side, side), np.uint8)), np.uint8)
