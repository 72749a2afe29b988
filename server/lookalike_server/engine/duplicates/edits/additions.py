"""Tells what an editor adds to a picture, such as text, bars and margins, from what a camera saw."""

import enum

import numpy as np

from lookalike_server.api import Floats
from lookalike_server.engine.duplicates.edits.overlay import (
    Overlay,
    Pixels,
    footprint,
    has_moved,
    luma,
    scale_of,
    square,
)

# In levels of 255: how far a fill's pixels may be from its colour, and that from black or white.
_FLAT, _EXTREME = 14, 20
# Frames that differ by this many of the coarser picture's pixels are the same, as are those with less than this share.
_FRAME_PIXELS, _LEAST_MARGIN = 1, 0.002
# The sine of the smallest turn that leaves corners to fill.
_TILT = 0.01

# Shares of the longer side: the widest gap within a line of text, and the shortest line and bar.
_WORD_GAP, _SHORTEST_LINE, _SHORTEST_BAR = 0.14, 0.1, 0.2
_ELONGATION, _MOST_COVERED = 2.2, 0.4
# A stroke's edge is a step of so many levels, and a line of text crosses so many.
_STROKE_LEVELS, _FEWEST_STROKES = 20, 7


class Margin(enum.IntEnum):
    """What a picture has beyond the other's frame. A source has more than its edit, except for padding."""

    PADDING = -1
    NONE = 0
    BLANK = 1  # black or white, like the background next to it
    SCENE = 2


def margin(picture: Pixels, other: Pixels, to_picture: Floats) -> Margin:
    """`to_picture` takes the other's pixels to this picture's."""
    import cv2

    reach = round(_FRAME_PIXELS * max(1, scale_of(to_picture)))
    covered = footprint(other, to_picture, picture)
    outside = cv2.dilate(covered, square(2 * reach + 1)) == 0
    if outside.mean() < _LEAST_MARGIN:
        return Margin.NONE
    grey = luma(picture).astype(np.int16)
    level = np.median(grey[outside])
    is_fill = np.abs(grey - level) <= _FLAT
    flatness = is_fill[outside].mean()
    # Padding may hold text, but that does not reach the picture's edge, as the things in a dark scene do.
    at_edge = outside.copy()
    at_edge[1:-1, 1:-1] = False
    if flatness < 0.6 or np.count_nonzero(at_edge & is_fill) < 0.9 * np.count_nonzero(at_edge):
        return Margin.SCENE
    # Padding ends at the other's frame, whereas a plain sky goes on within it.
    beside_fill = cv2.dilate((is_fill & outside).view(np.uint8), square(4 * reach + 5)) > 0
    within = beside_fill & (cv2.erode(covered, square(2 * reach + 1)) > 0)
    if within.any() and is_fill[within].mean() < 0.5:
        return Margin.PADDING
    if flatness < 0.85 or _EXTREME < level < 255 - _EXTREME:
        return Margin.SCENE
    # The corners that a turn leaves are empty, whereas around a close-up the thing goes on.
    is_tilted = np.abs(to_picture[0, :2]).min() > _TILT * scale_of(to_picture)
    is_empty = np.mean(np.abs(grey[outside] - level) > 2 * _FLAT) < _LEAST_MARGIN
    return Margin.PADDING if is_tilted and is_empty else Margin.BLANK


def captioned(both: Overlay, changed: Pixels, speck: int) -> int | None:
    """Which picture, 0 or 1, has bars and text that explain every change of more than `speck` pixels, if either has."""
    if changed.sum() > _MOST_COVERED * both.shared.sum() or has_moved(both, changed):
        return None
    authors = []
    for author in 0, 1:
        own, other = both.pictures[author], both.pictures[1 - author]
        rest = changed & ~_bars(own, other, changed, both.shared)
        if _is_text(own, other, rest, speck) or _is_text(own.swapaxes(0, 1), other.swapaxes(0, 1), rest.T, speck):
            authors.append((rest.sum(), author))
    # The texture that a bar hides can pass for text, so the explanation by bars wins.
    authors.sort()
    # If both explain it equally, the changes are scattered specks and no caption.
    return authors[0][1] if authors and (len(authors) == 1 or authors[0][0] < authors[1][0]) else None


def _bars(own: Pixels, other: Pixels, changed: Pixels, shared: Pixels) -> Pixels:
    """Where `own` has a long patch of one tone over the other's scene: a bar, or a corner filled after a turn."""
    import cv2

    grey, scene, bars = luma(own), luma(other), np.zeros(changed.shape, np.uint8)
    edges = [cv2.morphologyEx(each, cv2.MORPH_GRADIENT, square(5)) for each in (grey, scene)]
    inner = cv2.erode(shared.view(np.uint8), square(5), borderValue=0) > 0
    joined = cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_CLOSE, square(7))
    for outline in cv2.findContours(joined, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        _, sides, _ = cv2.minAreaRect(outline)
        if max(sides) < _SHORTEST_BAR * max(changed.shape):
            continue
        patch = cv2.drawContours(np.zeros_like(bars), [outline], 0, 1, cv2.FILLED)
        x, y = outline[:, 0].T
        rim = y[inner[y, x]], x[inner[y, x]]
        # It runs along the frame, or is a rectangle.
        is_placed = inner[y, x].mean() < 0.7 or cv2.contourArea(outline) > 0.88 * sides[0] * sides[1]
        is_placed |= max(sides) > 0.85 * min(changed.shape) and max(sides) > _ELONGATION * min(sides)
        if not (is_placed and _is_painted(grey, scene, patch > 0, changed)):
            continue
        # Where a thing has left a plain sky, the outline is an edge in the other picture only.
        if edges[0][rim].sum() >= 0.9 * edges[1][rim].sum():
            bars[patch > 0] = 1
            # Parts of the bar hide what had its own tone, and its text lies on those too.
            if _thickness(patch) > min(sides) / 3:
                cv2.fillConvexPoly(bars, cv2.convexHull(outline), 1)
    covered: Pixels = cv2.dilate(bars, square(5)) > 0
    return covered


def _is_painted(grey: Pixels, scene: Pixels, patch: Pixels, changed: Pixels) -> bool:
    """Whether the patch changed mostly to one tone, which it did not have before."""
    if not len(tones := grey[patch & changed]):
        return False
    tone = np.median(tones)
    now, before = (np.mean(np.abs(each - tone) <= _FLAT / 2) for each in (tones, scene[patch]))
    return bool(now > 0.5 and before < 0.35)


def _thickness(patch: Pixels) -> float:
    import cv2

    return 2 * float(cv2.distanceTransform(np.pad(patch, 1), cv2.DIST_L1, 3).max())


def _is_text(own: Pixels, other: Pixels, changed: Pixels, speck: int) -> bool:
    """Whether all the changes are level lines of strokes in `own`, as a thing that moved is not."""
    import cv2

    side = max(changed.shape)
    gap = round(_WORD_GAP * side) | 1
    padded = np.pad(changed, gap).astype(np.uint8)
    joined = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((3, gap), np.uint8))[gap:-gap, gap:-gap]
    count, labels, boxes, _ = cv2.connectedComponentsWithStats(joined)
    for label in np.flatnonzero(np.bincount(labels[changed], minlength=count) > speck):
        left, top, width, height, _ = boxes[label].tolist()
        if width < max(_SHORTEST_LINE * side, _ELONGATION * height):
            return False
        columns = np.s_[max(left - 2, 0) : left + width + 2]
        ours, theirs = (_steps(each[:, columns]) for each in (own, other))
        line = np.s_[top : top + height]
        added, removed = _strokes(ours[line], theirs[line]), _strokes(theirs[line], ours[line])
        if added < max(_FEWEST_STROKES, 1.6 * removed):
            return False
        # Text hides the scene's texture, which goes on above or below it. Strokes that do not were other text.
        beside = np.concatenate([theirs[max(top - 5, 0) : max(top - 2, 0)], theirs[top + height + 2 :][:3]])
        had, around = (_strokes(each, np.full_like(each, _STROKE_LEVELS)) for each in (theirs[line], beside))
        if had >= _FEWEST_STROKES and had > 2.5 * around:
            return False
    return True


def _steps(picture: Pixels) -> Pixels:
    """How much the colour changes along each row."""
    steps: Pixels = np.abs(picture[:, 2:].astype(np.int16) - picture[:, :-2]).max(axis=2)
    return steps


def _strokes(steps: Pixels, other: Pixels) -> float:
    """How many edges a row crosses that the other picture lacks, in the three rows with the most."""
    edges = steps > _STROKE_LEVELS + 1.5 * other
    return float(np.sort((edges[:, 1:] & ~edges[:, :-1]).sum(axis=1))[-3:].sum() / 3)
