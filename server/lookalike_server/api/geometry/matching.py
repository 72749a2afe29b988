"""Matches keypoints: roughly against many pictures, to choose among them, and then fully against one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api.codes import CodeIndex
from lookalike_server.api.faiss_library import load_faiss
from lookalike_server.api.features import Floats, Indices
from lookalike_server.api.geometry.keypoints import BITS, LEVEL_SCALE, MOST_LEVELS, WORDS, Keypoints, codebook

# Each keypoint votes for its nearest few in all the pictures, which are sought under its nearest few words.
VOTED_FOR, _WORDS_PROBED = 4, 3
_MOST_WEIGHT = 12
# A match closer than this counts even without a lead, as when many pictures are copies of one.
_SURE_BITS = 20
_ANGLE_BINS = 12
# In an index, a match is within so many of 64 bits. For each picture wanted, so many have their matches tallied.
_INDEX_RADIUS, _TALLIED = 14, 5

# A match is within so many bits, and within this share of the next best's distance.
_MOST_BITS, _RATIO = 40, 0.9
_MOST_MATCHES = 200
# An affine map needs three matches, so it fits any three.
_FEWEST = 5
# Tolerances: a share of the picture's longer side, and a turn's cosine.
_NEAR, _SAME_TURN = 0.014, 0.8
_MOST_STRETCH = 3
_DIRECTIONS = 24


def votes(example: Keypoints, pictures: Sequence[Keypoints]) -> Floats:
    """For each picture, the weight of the matches that agree on one turn and one scale.

    After Jégou, Douze and Schmid, Hamming Embedding and Weak Geometric Consistency for Large Scale Image Search.
    """
    rows = np.concatenate([each.rows.view(f"V{each.rows.itemsize}") for each in pictures]).view(example.rows.dtype)
    if not len(rows) or not len(example):
        return np.zeros(len(pictures))
    faiss = load_faiss()
    index = faiss.IndexBinaryIVF(_words(), BITS, WORDS)
    bits, words = np.ascontiguousarray(rows["bits"]), rows["word"].astype(np.int64)
    index.add_core(len(rows), faiss.swig_ptr(bits), None, faiss.swig_ptr(words))
    index.nprobe = _WORDS_PROBED
    distances, nearest = index.search(example.bits, VOTED_FOR + 1)
    # A match counts by its lead over the first that gets no vote, so a pattern that is everywhere counts for little.
    distances = distances.clip(0, _MOST_BITS + _MOST_WEIGHT)
    weights, nearest = (distances[:, -1:].clip(_SURE_BITS) - distances[:, :-1]).clip(0, _MOST_WEIGHT), nearest[:, :-1]
    owners = np.cumsum([len(each) for each in pictures]).searchsorted(nearest, "right")
    turns = rows["angle"][nearest] - example.rows["angle"][:, None]
    zooms = rows["level"][nearest].astype(int) - example.rows["level"][:, None]
    return _agreeing(len(pictures), owners, turns, zooms, weights)


def likeliest(example: Keypoints, index: CodeIndex, count: int, budget: int) -> Indices:
    """The keys of the items with the most votes in a whole collection, best first."""
    codes = example.codes
    places, keys, distances, tags = index.matches(codes, _INDEX_RADIUS, budget)
    weights = _INDEX_RADIUS + 1.0 - distances
    # A keypoint with many matches counts less (Jégou, Douze and Schmid, On the Burstiness of Visual Elements).
    weights /= np.sqrt(np.bincount(places, weights)[places] + _INDEX_RADIUS)
    keys, owners = np.unique(keys, return_inverse=True)
    best = np.argsort(-np.bincount(owners, weights), kind="stable")[: _TALLIED * count]
    ranks = np.full(len(keys), len(best))
    ranks[best] = np.arange(len(best))
    own = codes.tags[places]
    turns, zooms = (tags & 0xF8) - (own & 0xF8), (tags & 7).astype(int) - (own & 7)
    tally = _agreeing(len(best) + 1, ranks[owners], turns, zooms, weights)[:-1]
    chosen: Indices = keys[best[np.argsort(-tally, kind="stable")[:count]]]
    return chosen


def _agreeing(count: int, owners: Indices, turns: NDArray[np.uint8], zooms: Indices, weights: Floats) -> Floats:
    """For each of `count` owners, the most weight that lies on one turn and one scale."""
    shape = count, _ANGLE_BINS, 2 * MOST_LEVELS
    bins = np.ravel_multi_index(
        (owners, turns.astype(int) * _ANGLE_BINS // 256, zooms + MOST_LEVELS), shape, mode="clip"
    )
    tally = np.bincount(bins.ravel(), weights.ravel(), np.prod(shape)).reshape(shape)
    tally += np.roll(tally, 1, axis=1)
    best: Floats = (tally[..., 1:] + tally[..., :-1]).max(axis=(1, 2))
    return best


@cache
def _words() -> Any:
    index = load_faiss().IndexBinaryFlat(BITS)
    index.add(codebook()["words"])
    return index


@dataclass(frozen=True, eq=False)
class Alignment:
    """An affine map, (2, 3), from the example's pixels to the picture's.

    `inliers` counts the matches that it fits, at distinct places. They lie in a strip whose width is the share
    `breadth` of the picture in which that is more. `box` is the example's frame in the picture, in fractions, and may
    reach past it.
    """

    affine: Floats
    inliers: int
    breadth: float
    box: Floats


def align(example: Keypoints, picture: Keypoints) -> Alignment | None:
    """None unless several matches agree on a map that neither mirrors nor stretches much."""
    import cv2

    if min(len(example), len(picture)) < _FEWEST:
        return None
    own, other = _matches(example, picture)
    if len(own) < _FEWEST:
        return None
    ours, theirs = example.rows[own], picture.rows[other]
    source, target = example.points[own], picture.points[other]
    turns = np.exp((theirs["angle"] - ours["angle"]) * np.complex64(2j * np.pi / 256))
    zooms = theirs["level"].astype(np.float32) - ours["level"]
    # Each match proposes a turn and a scale about itself. The best supported leaves RANSAC few outliers.
    expected = (turns * np.float32(LEVEL_SCALE) ** zooms)[:, None] * (source - source[:, None])
    near = _NEAR * max(picture.size)
    agree = np.abs(expected - (target - target[:, None])) < 0.35 * np.abs(expected) + near
    agree &= ((turns * turns.conj()[:, None]).real > _SAME_TURN) & (np.abs(zooms - zooms[:, None]) <= 1)
    leader = np.count_nonzero(agree, axis=1).argmax()
    if np.count_nonzero(agreed := agree[leader]) < _FEWEST:
        return None
    affine: Any = cv2.estimateAffine2D(_pairs(source[agreed]), _pairs(target[agreed]), None, cv2.RANSAC, near, 200)[0]
    if affine is None or not _is_plausible(affine):
        return None
    fits = np.linalg.norm(_pairs(source) @ affine[:, :2].T + affine[:, 2] - _pairs(target), axis=1) < near
    fits &= (turns * turns[leader].conj()).real > _SAME_TURN
    if np.count_nonzero(fits) < _FEWEST:
        return None
    sides = (source[fits], example.size), (target[fits], picture.size)
    inliers = min(len(np.unique(_pairs(points) // (_NEAR * max(size)) @ (1, 1000))) for points, size in sides)
    breadth = max(_breadth(_pairs(points) / size) for points, size in sides)
    frame = (np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * example.size @ affine[:, :2].T + affine[:, 2]) / picture.size
    return Alignment(affine, inliers, breadth, np.concatenate([frame.min(axis=0), frame.max(axis=0)]))


def _matches(example: Keypoints, picture: Keypoints) -> tuple[Indices, Indices]:
    """The places in each of the closest one-to-one matches that pass Lowe's ratio test."""
    distances, nearest = load_faiss().knn_hamming(example.bits, picture.bits, 2)
    (own,) = ((distances[:, 0] <= _MOST_BITS) & (distances[:, 0] <= _RATIO * distances[:, 1])).nonzero()
    own = own[distances[own, 0].argsort(kind="stable")]
    own = own[np.sort(np.unique(nearest[own, 0], return_index=True)[1])[:_MOST_MATCHES]]
    return own, nearest[own, 0]


def _breadth(points: Floats) -> float:
    """The width of the narrowest strip that holds them, but for an eighth on each side, which may be strays."""
    directions = np.exp(1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    along = np.sort(points @ [directions.real, directions.imag], axis=0)
    return float((along[-1 - len(points) // 8] - along[len(points) // 8]).min())


def _pairs(points: Any) -> Floats:
    pairs: Floats = points.view(np.float32).reshape(-1, 2)
    return pairs


def _is_plausible(affine: Floats) -> bool:
    (a, b, _), (c, d, _) = affine.tolist()
    # The determinant is the product of the two stretches, and the other the sum of their squares.
    return bool(a * a + b * b + c * c + d * d < (_MOST_STRETCH + 1 / _MOST_STRETCH) * (a * d - b * c))
