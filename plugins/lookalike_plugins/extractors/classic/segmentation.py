"""JSEG, after Deng and Manjunath, "Unsupervised segmentation of color-texture regions in images and video"."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lookalike_plugins.extractors.classic.pixels import Bytes
from lookalike_server.api import Floats, Indices

CLASSES = 10
# In LUV. No class is started nearer than this to another, or a smooth sky would break into bands.
LEAST_CLASS_DISTANCE = 12.0
QUANTISING_ROUNDS = 4
COARSE_WINDOW, FINE_WINDOW = 13, 5
# Seeds lie below the mean J plus one of these times its spread: whichever gives the most.
SEED_LEVELS = (-0.6, -0.3, 0.0, 0.3)
LEAST_SEED_AREA = 32
NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def segment(colours: Floats, merge_below: float) -> Indices:
    """From LUV colours, (height, width, 3), to region numbers, (height, width). Some numbers may be unused."""
    classes = quantise(colours)
    coarse, fine = j_image(classes, COARSE_WINDOW), j_image(classes, FINE_WINDOW)
    regions = _seeds(coarse)
    for j in coarse, fine:
        if not regions.all():
            regions = _grow(regions, j <= j[regions == 0].mean())
    for level in np.quantile(fine, [0.8, 0.9, 1]):
        regions = _grow(regions, fine <= level)
    return merge(regions.astype(np.intp) - 1, classes, merge_below)


def quantise(colours: Floats) -> Indices:
    """Each pixel's colour class, by k-means from far-apart starts, which needs no random numbers."""
    sample = np.asarray(cv2.blur(colours, (2, 2)), np.float32)[::2, ::2].reshape(-1, 3)
    starts = cv2.blur(colours, (5, 5))[2::4, 2::4].reshape(-1, 3)
    chosen = [starts.mean(0)]
    gaps = np.linalg.norm(starts - chosen[0], axis=1)
    while len(chosen) < CLASSES and gaps.max() > LEAST_CLASS_DISTANCE:
        chosen.append(starts[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(starts - chosen[-1], axis=1))
    centres = np.array(chosen)
    for _ in range(QUANTISING_ROUNDS):
        members = np.eye(len(centres), dtype=np.float32)[_nearest(sample, centres)]
        counts = members.sum(0)
        centres = (members.T @ sample)[counts > 0] / counts[counts > 0, None]
    return _nearest(colours.reshape(-1, 3), centres).reshape(colours.shape[:2])


def _nearest(points: Floats, centres: Floats) -> Indices:
    return np.asarray((points @ centres.T - np.vecdot(centres, centres) / 2).argmax(1))


def j_image(classes: Indices, window: int) -> Floats:
    """J = (S_T − S_W) / S_W in the square round each pixel, cut off at the picture's edges: (height, width)."""
    height, width = classes.shape
    rows, columns = np.indices(classes.shape, np.float32)
    rows, columns = rows - height // 2, columns - width // 2

    def sums(values: Floats) -> Floats:
        return np.asarray(cv2.boxFilter(values, -1, (window, window), normalize=False, borderType=cv2.BORDER_CONSTANT))

    def central_part(members: Floats) -> Floats:
        """n‖mean position‖², which is Σ‖position‖² less the members' scatter."""
        return (sums(members * rows) ** 2 + sums(members * columns) ** 2) / np.maximum(sums(members), 1)

    squares = sums(rows**2 + columns**2)
    total = squares - central_part(np.ones_like(rows))
    within = squares - sum(central_part((classes == kind).astype(np.float32)) for kind in range(classes.max() + 1))
    # Only lone pixels have no scatter; two side by side have ½.
    return np.asarray(np.maximum(total - within, 0) / np.maximum(within, 0.5))


def _seeds(j: Floats) -> Bytes:
    """Large connected areas of low J, numbered from 1, with 0 elsewhere. Without any, the whole picture is one."""
    seeds: Bytes = np.ones(j.shape, np.uint8)
    most = 0
    for level in j.mean() + j.std() * np.array(SEED_LEVELS):
        _, areas = cv2.connectedComponents((j < level).view(np.uint8), connectivity=4)
        large = np.bincount(areas.ravel()) >= LEAST_SEED_AREA
        large[0] = False
        if large.sum() > most:
            seeds, most = np.asarray((np.cumsum(large) * large).take(areas), np.uint8), large.sum()
    return seeds


def _grow(regions: Bytes, allowed: NDArray[np.bool_]) -> Bytes:
    """Spreads the regions a pixel at a time over all the allowed, unclaimed pixels that they can reach."""
    free = (allowed & (regions == 0)).view(np.uint8)
    while True:
        claimed = cv2.dilate(regions, NEIGHBOURS) * free
        if not cv2.countNonZero(claimed):
            return regions
        regions = regions + claimed
        free = free * (claimed == 0)


def merge(regions: Indices, classes: Indices, below: float) -> Indices:
    """Keeps joining the two neighbours with the closest class histograms, until none are closer than `below`."""
    count = int(regions.max()) + 1
    tallies = np.bincount((regions * CLASSES + classes).ravel(), minlength=count * CLASSES).reshape(count, CLASSES)
    touching = np.zeros((count, count), bool)
    touching[regions[:, :-1], regions[:, 1:]] = touching[regions[:-1], regions[1:]] = True
    touching |= touching.T
    owners = np.arange(count)
    while True:
        np.fill_diagonal(touching, False)
        histograms = tallies / tallies.sum(1, keepdims=True)
        gaps = np.where(touching, np.linalg.norm(histograms[:, None] - histograms, axis=2), np.inf)
        kept, gone = divmod(gaps.argmin(), count)
        if gaps[kept, gone] >= below:
            return owners[regions]
        tallies[kept] += tallies[gone]
        touching[kept] = touching[:, kept] = touching[kept] | touching[gone]
        touching[gone] = touching[:, gone] = False
        owners[owners == gone] = kept
