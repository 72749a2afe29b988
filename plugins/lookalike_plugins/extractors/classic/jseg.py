"""Segments a picture with JSEG, and describes each region by the blocks that it covers, after Li, Dai, Xu and Er.

JSEG is from Deng and Manjunath, "Unsupervised segmentation of color-texture regions in images and video". Coarseness
and directionality are after Tamura, Mori and Yamawaki.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_plugins.extractors.classic.pixels import (
    BLOCK_SIDE,
    Bytes,
    Palette,
    gradients,
    grey,
    luv,
    standard_pixels,
)
from lookalike_server.api import Floats, Indices, Regions

PALETTE = Palette(hues=12, shades=2, greys=6)
MOMENTS = 9
# Brings LUV moments to the range of the histograms' square roots.
MOMENT_SCALE = 1 / 50
# A floor on a region's mean distance from the centre, in blocks.
LEAST_CENTRE_DISTANCE = 0.5

COLOUR_CLASSES = 10
# In LUV. No class is started nearer than this to another, or a smooth sky would break into bands.
LEAST_CLASS_DISTANCE = 12.0
QUANTISING_ROUNDS = 4
COARSE_WINDOW, FINE_WINDOW = 13, 5
# Seeds lie below the mean J plus one of these times its spread: whichever gives the most.
SEED_LEVELS = (-0.6, -0.3, 0.0, 0.3)
LEAST_SEED_AREA = 32
NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

# The sides of the squares that `coarseness` compares.
COARSENESS_SIZES = (1, 2, 4, 8, 16)
DIRECTIONS = 8
# In grey levels a pixel: a gradient has no direction below the first, and is strong from the second.
LEAST_GRADIENT, STRONG_GRADIENT = 2, 12
DIRECTION_BINS = 2 * DIRECTIONS + 1


def jseg_regions(picture: Image, merge_below: float) -> Regions:
    pixels = standard_pixels(picture)
    colours = luv(pixels)
    halved = np.asarray(cv2.resize(colours, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.float32)
    owners = block_owners(segment(halved, merge_below), BLOCK_SIDE // 2)
    members = owners.ravel() == np.unique(owners)[:, None]
    means = members @ block_features(pixels, colours) / members.sum(1, keepdims=True)
    vectors = np.hstack([means[:, :MOMENTS] * MOMENT_SCALE, np.sqrt(means[:, MOMENTS:])])
    return Regions(vectors, saliencies(owners), boxes(owners))


def block_owners(regions: Indices, side: int) -> Indices:
    """The region that covers most of each block: (rows, columns)."""
    shares = _block_histograms(regions, int(regions.max()) + 1, side)
    return np.asarray(shares.argmax(1).reshape(len(regions) // side, -1))


def block_features(pixels: Bytes, colours: Floats) -> Floats:
    """(blocks, features): LUV means, spreads and skews, then histograms of colour, coarseness and direction."""
    values = _blocks(np.moveaxis(colours, 2, 0), BLOCK_SIDE)
    means = values.mean(2)
    offsets = values - means[..., None]
    squares = offsets * offsets
    levels = grey(pixels)
    return np.hstack(
        [
            means.T,
            np.sqrt(squares.mean(2)).T,
            np.cbrt((squares * offsets).mean(2)).T,
            _block_histograms(PALETTE.quantise(pixels), len(PALETTE), BLOCK_SIDE),
            _block_histograms(coarseness(levels), len(COARSENESS_SIZES), BLOCK_SIDE),
            _block_histograms(directionality(levels), DIRECTION_BINS, BLOCK_SIDE),
        ]
    )


def saliencies(owners: Indices) -> Floats:
    """Each region's area over its blocks' mean distance from the centre, as shares of 1."""
    rows, columns = np.indices(owners.shape)
    distances = np.hypot(rows - rows.mean(), columns - columns.mean())
    _, regions, areas = np.unique(owners.ravel(), return_inverse=True, return_counts=True)
    saliency = areas / np.maximum(np.bincount(regions, distances.ravel()) / areas, LEAST_CENTRE_DISTANCE)
    return np.asarray(saliency / saliency.sum())


def boxes(owners: Indices) -> Floats:
    """The bounds of each region's blocks, as fractions: (regions, 4)."""
    places = [np.nonzero(owners == region) for region in np.unique(owners)]
    edges = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] for rows, columns in places])
    return np.asarray(edges / np.tile(owners.shape[::-1], 2))


def _blocks(planes: Floats, side: int) -> Floats:
    """From (planes, height, width) to (planes, blocks, pixels)."""
    count, height, _ = planes.shape
    return planes.reshape(count, height // side, side, -1, side).swapaxes(2, 3).reshape(count, -1, side * side)


def _block_histograms(bins: Indices, count: int, side: int) -> Floats:
    """From each pixel's bin, (height, width), to (blocks, count), each summing to 1."""
    rows, columns = bins.shape[0] // side, bins.shape[1] // side
    first_bins = np.arange(rows * columns).reshape(rows, 1, columns, 1) * count
    tallies = np.bincount(
        (first_bins + bins.reshape(rows, side, columns, side)).ravel(), minlength=rows * columns * count
    )
    return tallies.reshape(-1, count) / side**2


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
    while len(chosen) < COLOUR_CLASSES and gaps.max() > LEAST_CLASS_DISTANCE:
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
    tallies = np.bincount((regions * COLOUR_CLASSES + classes).ravel(), minlength=count * COLOUR_CLASSES).reshape(
        count, COLOUR_CLASSES
    )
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


def coarseness(levels: Floats) -> Bytes:
    """Which size gives most contrast between the squares on either side of each pixel. The largest wins ties."""
    height, width = levels.shape
    margin = max(COARSENESS_SIZES)
    padded = np.pad(levels, margin, "symmetric")
    best, most = np.zeros(levels.shape, np.uint8), np.zeros_like(levels)
    for index, size in enumerate(COARSENESS_SIZES):
        # The mean of the square that begins at each pixel.
        means = cv2.blur(padded, (size, size), anchor=(0, 0))
        before, centred = margin - size, margin - size // 2
        rows, columns = means[centred : centred + height], means[:, centred : centred + width]
        across = cv2.absdiff(rows[:, before : before + width], rows[:, margin : margin + width])
        down = cv2.absdiff(columns[before : before + height], columns[margin : margin + height])
        contrast = np.maximum(across, down)
        best = np.maximum(best, (contrast >= most) * np.uint8(index))
        most = np.maximum(most, contrast)
    return best


def directionality(levels: Floats) -> Bytes:
    """Each pixel's bin: 0 if it is flat, then the directions of weak gradients, then those of strong ones."""
    magnitudes, directions = gradients(levels)
    nearest = np.rint(directions * DIRECTIONS).astype(np.uint8) % DIRECTIONS
    return np.asarray(
        (1 + nearest + (magnitudes >= STRONG_GRADIENT) * np.uint8(DIRECTIONS)) * (magnitudes >= LEAST_GRADIENT)
    )
