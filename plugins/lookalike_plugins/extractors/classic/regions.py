"""Describes JSEG regions by the blocks that they win, after Li, Dai, Xu and Er."""

import cv2
import numpy as np
from PIL.Image import Image

from lookalike_plugins.extractors.classic import tamura
from lookalike_plugins.extractors.classic.palette import Palette
from lookalike_plugins.extractors.classic.pixels import BLOCK_SIDE, Bytes, grey, luv, standard_pixels
from lookalike_plugins.extractors.classic.segmentation import segment
from lookalike_server.api import Floats, Indices, Regions

PALETTE = Palette(hues=12, shades=2, greys=6)
MOMENTS = 9
# Brings LUV moments to the range of the histograms' square roots.
MOMENT_SCALE = 1 / 50
# In blocks.
LEAST_DISTANCE = 0.5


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
            _block_histograms(tamura.coarseness(levels), len(tamura.SIZES), BLOCK_SIDE),
            _block_histograms(tamura.directionality(levels), tamura.DIRECTION_BINS, BLOCK_SIDE),
        ]
    )


def saliencies(owners: Indices) -> Floats:
    """Each region's area over its blocks' mean distance from the centre, as shares of 1."""
    rows, columns = np.indices(owners.shape)
    distances = np.hypot(rows - rows.mean(), columns - columns.mean())
    _, regions, areas = np.unique(owners.ravel(), return_inverse=True, return_counts=True)
    saliency = areas / np.maximum(np.bincount(regions, distances.ravel()) / areas, LEAST_DISTANCE)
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
