"""Lays one working copy exactly over another, given a rough transform between them."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import Floats

# Rows, columns and perhaps colours. OpenCV's types do not say of what.
Pixels: TypeAlias = NDArray[Any]

_CORNERS, _FEWEST_CORNERS, _WINDOW = 120, 6, (15, 15)
# In pixels: how far a tracked corner may be from where the transform puts it, and the rim that resampling spoils.
_TRACKING_ERROR, _RIM = 0.6, 3
_SMALLEST_SIDE = 24
# A corner has moved if its detail is found again, within so many levels, over so many pixels away.
_SAME_DETAIL, _MOVED = 24, 1


@dataclass(frozen=True, eq=False)
class Overlay:
    """Two RGB pictures on the pixels of the coarser, cut to their overlap, in which `shared` is true.

    `transform`, (3, 3), takes the first's own pixels to the second's.
    """

    pictures: tuple[Pixels, Pixels]
    shared: Pixels
    transform: Floats


def overlay(first: Pixels, second: Pixels, rough: Floats) -> Overlay | None:
    """None if they hardly overlap, or too few corners can be tracked from one to the other."""
    if scale_of(rough) <= 1:
        return _onto_coarser(first, second, rough)
    found = _onto_coarser(second, first, np.linalg.inv(rough))
    return found and Overlay(found.pictures[::-1], found.shared, np.linalg.inv(found.transform))


def _onto_coarser(first: Pixels, second: Pixels, rough: Floats) -> Overlay | None:
    import cv2

    size = np.array(first.shape[1::-1])
    reduced_size = (size * scale_of(rough)).round().astype(int)
    if reduced_size.min() < _SMALLEST_SIDE:
        return None
    reduced = cv2.resize(first, reduced_size.tolist(), interpolation=cv2.INTER_AREA)
    x, y = reduced_size / size
    reduction = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    transform, target = rough @ np.linalg.inv(reduction), _detail(second)
    # The second round corrects what the first got wrong where the rough transform was far off.
    for _ in range(2):
        warped, shared = _warped(reduced, transform, second)
        if (correction := _correction(_detail(warped), target, shared)) is None:
            return None
        transform = correction @ transform
        if displacement(correction, second) < 1:
            break
    warped, shared = _warped(reduced, transform, second)
    left, top, width, height = cv2.boundingRect(shared)
    if min(width, height) < _SMALLEST_SIDE:
        return None
    box = np.s_[top : top + height, left : left + width]
    return Overlay((warped[box], second[box]), shared[box] > 0, transform @ reduction)


def has_moved(both: Overlay, changed: Pixels) -> bool:
    """Whether the corners in the changed area are still there but elsewhere, as with movement or parallax."""
    first, second = map(_detail, both.pictures)
    corners, moved, errors = _tracked(first, second, changed.astype(np.uint8), levels=2)
    count = np.count_nonzero((errors < _SAME_DETAIL) & (np.linalg.norm(moved - corners, axis=1) > _MOVED))
    return bool(count >= max(2, len(corners) / 6))


def scale_of(transform: Floats) -> float:
    return float(abs(np.linalg.det(transform)) ** 0.5)


def displacement(transform: Floats, picture: Pixels) -> float:
    """How far the transform moves a corner of the picture, at most."""
    height, width = picture.shape[:2]
    corners = np.array([[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]])
    return float(np.abs(transform @ corners - corners).max())


def footprint(picture: Pixels, transform: Floats, onto: Pixels) -> Pixels:
    """1 at the pixels of `onto` that the transformed picture covers."""
    import cv2

    whole = np.ones(picture.shape[:2], np.uint8)
    return cv2.warpAffine(whole, transform[:2], onto.shape[1::-1], flags=cv2.INTER_NEAREST)


def square(side: int) -> Pixels:
    return np.ones((side, side), np.uint8)


def blurred(pixels: Pixels, sigma: float) -> Pixels:
    import cv2

    return cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), sigma)


def luma(picture: Pixels) -> Pixels:
    import cv2

    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def _warped(picture: Pixels, transform: Floats, onto: Pixels) -> tuple[Pixels, Pixels]:
    import cv2

    warped = cv2.warpAffine(picture, transform[:2], onto.shape[1::-1], None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    covered = footprint(picture, transform, onto)
    return warped, cv2.erode(covered, square(2 * _RIM + 1), borderType=cv2.BORDER_CONSTANT, borderValue=0)


def _detail(picture: Pixels) -> Pixels:
    """Brightness with its local mean and contrast evened out, since tracking needs the same tones in both."""
    import cv2

    detail = blurred(luma(picture), 0.8)
    detail -= cv2.blur(detail, (9, 9))
    evened: Pixels = 128 + 48 * detail / (cv2.blur(np.abs(detail), (11, 11)) + 3)
    return evened.clip(0, 255).astype(np.uint8)


def _tracked(first: Pixels, second: Pixels, mask: Pixels, levels: int) -> tuple[Floats, Floats, Floats]:
    """The first's corners, where Lucas and Kanade's method finds them in the second, and how unlike they are there."""
    import cv2

    corners = cv2.goodFeaturesToTrack(first, _CORNERS, 0.05, max(first.shape) / 24, mask=mask)
    if corners is None:
        return np.empty((0, 2)), np.empty((0, 2)), np.empty(0)
    moved, found, errors = cv2.calcOpticalFlowPyrLK(first, second, corners, corners.copy(), None, None, _WINDOW, levels)
    before, after = (np.asarray(each, np.float32).reshape(-1, 2) for each in (corners, moved))
    return before, after, np.where(found, errors, np.inf).ravel()


def _correction(warped: Pixels, target: Pixels, shared: Pixels) -> Floats | None:
    """The affine map that most corners follow, so that a caption does not bias it."""
    import cv2

    corners, moved, errors = _tracked(warped, target, shared, levels=1)
    if np.count_nonzero(found := np.isfinite(errors)) < _FEWEST_CORNERS:
        return None
    affine, fits = cv2.estimateAffine2D(corners[found], moved[found], None, cv2.RANSAC, _TRACKING_ERROR, 300)
    if affine is None or np.count_nonzero(fits) < max(_FEWEST_CORNERS, len(corners) / 3):
        return None
    return np.vstack([affine, [0, 0, 1]])
