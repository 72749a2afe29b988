"""Groups a vision transformer's patch tokens into regions."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_server.api import Floats, Indices, Regions, unit

REGION_COUNT = 6
_MAX_ROUNDS = 20
_SAME_DIRECTION = 1 - 1e-4
_OUTLIER_SHARE = 0.1


def patch_regions(tokens: Floats, count: int = REGION_COUNT) -> Regions:
    """Clusters tokens of shape (rows, columns, dimensions) into at most `count` regions, largest first.

    A region's vector is the mean of its tokens and its weight is its area, so the weighted mean of the
    regions is the mean token.
    """
    rows, columns, dimensions = tokens.shape
    patches = tokens.reshape(-1, dimensions)
    labels = _spherical_k_means(unit(patches), count)
    members = labels == np.unique(labels)[:, None]
    members = members[np.argsort(-members.sum(axis=1), kind="stable")]
    areas = members.sum(axis=1, dtype=np.float32)
    return Regions(
        vectors=members.astype(np.float32) @ patches.astype(np.float32, copy=False) / areas[:, None],
        weights=areas / len(patches),
        boxes=np.array([_box(mask) for mask in members.reshape(-1, rows, columns)], np.float32),
    )


def region_count(picture: Image, patches: NDArray[np.uint8], patch_side: int) -> int:
    """Fewer regions for a flat or tiny picture. That is judged by pixels, since tokens differ by position alone."""
    different = len({patch.tobytes() for row in patches for patch in row})
    at_own_size = math.ceil(picture.width / patch_side) * math.ceil(picture.height / patch_side)
    return min(REGION_COUNT, different, at_own_size)


def _spherical_k_means(directions: Floats, count: int) -> Indices:
    labels: Indices = _nearest_seed(directions @ directions.T, count)
    for _ in range(_MAX_ROUNDS):
        members = labels == np.unique(labels)[:, None]
        centres = unit(members.astype(directions.dtype) @ directions)
        previous, labels = labels, (directions @ centres.T).argmax(axis=1)
        if np.array_equal(labels, previous):
            break
    return labels


def _nearest_seed(cosines: Floats, count: int) -> Indices:
    """Labels patches by seeds that are chosen in turn, each to raise most the total cosine to a nearest seed.

    This needs no random numbers and, unlike taking the farthest patch, spends no seeds on outliers.
    """
    seeds: list[int] = []
    closest = np.full(len(cosines), -1, cosines.dtype)
    while len(seeds) < count and closest.min() < _SAME_DIRECTION:
        seeds.append(int(np.maximum(cosines, closest).sum(axis=1).argmax()))
        closest = np.maximum(closest, cosines[seeds[-1]])
    labels: Indices = cosines[seeds].argmax(axis=0)
    return labels


def _box(mask: NDArray[np.bool_]) -> tuple[float, float, float, float]:
    left, right = _extent(mask.sum(axis=0))
    top, bottom = _extent(mask.sum(axis=1))
    return left, top, right, bottom


def _extent(counts: Indices) -> tuple[float, float]:
    """Where a region lies along one axis, given its patches in each line of the grid.

    The span of its central part is stretched to the whole: exact for a rectangle, and robust to outlying patches.
    """
    edges = np.arange(len(counts) + 1) / len(counts)
    share_before = np.concatenate([[0], counts.cumsum()]) / counts.sum()
    start, end = np.interp([_OUTLIER_SHARE, 1 - _OUTLIER_SHARE], share_before, edges)
    margin = (end - start) * _OUTLIER_SHARE / (1 - 2 * _OUTLIER_SHARE)
    occupied = np.flatnonzero(counts)
    return max(start - margin, edges[occupied[0]]), min(end + margin, edges[occupied[-1] + 1])
