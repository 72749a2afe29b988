"""The colour and texture descriptors of a whole picture. Each function has the name of its extractor."""

from functools import cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL.Image import Image
from scipy import fft

from lookalike_plugins.extractors.classic.pixels import Bytes, Palette, gradients, grey, resized, standard_pixels
from lookalike_server.api import Floats, Indices

HISTOGRAM_PALETTE = Palette(hues=18, shades=3, greys=8)
SIMILARITY_RANGE = 0.1


def hsv_histogram(picture: Image) -> Floats:
    """A^½ h, so that the squared distance between two of these is (h − h′)ᵀ A (h − h′)."""
    pixels = standard_pixels(picture)
    colours = HISTOGRAM_PALETTE.quantise(pixels).ravel()
    return _similarity_root() @ (np.bincount(colours, minlength=len(HISTOGRAM_PALETTE)) / len(colours))


def _colour_similarities() -> Floats:
    """A: (colours, colours). An exponential kernel is positive definite, so it has a real square root."""
    centres = HISTOGRAM_PALETTE.centres()
    return np.asarray(np.exp(-np.linalg.norm(centres[:, None] - centres, axis=2) / SIMILARITY_RANGE))


@cache
def _similarity_root() -> Floats:
    values, vectors = np.linalg.eigh(_colour_similarities())
    return np.asarray(vectors * np.sqrt(values) @ vectors.T)


CORRELOGRAM_PALETTE = Palette(hues=12, shades=3, greys=8)
CORRELOGRAM_DISTANCES = (1, 3, 7)
# Pairs added to each colour's count, so that a few stray pixels do not pass for a solid area.
PRIOR_PAIRS = 200


def correlogram(picture: Image) -> Floats:
    """The chance that the pixel at a distance along a row or column has the same colour: (distances × colours,)."""
    pixels = standard_pixels(picture)
    colours = CORRELOGRAM_PALETTE.quantise(pixels)
    chances = []
    for step in CORRELOGRAM_DISTANCES:
        pairs = _pairs(colours[:, :-step], colours[:, step:]) + _pairs(colours[:-step], colours[step:])
        chances.append(2 * pairs.diagonal() / (pairs.sum(0) + pairs.sum(1) + PRIOR_PAIRS))
    return np.concatenate(chances)


def _pairs(first: Bytes, second: Bytes) -> Floats:
    """How often each two colours are at the same place in two pictures: (colours, colours)."""
    count = len(CORRELOGRAM_PALETTE)
    return np.asarray(cv2.calcHist([first, second], [0, 1], None, [count, count], [0, count, 0, count]))


# R, G and B spread alike in most pictures, so two opponent channels are added: red-green and yellow-blue.
MOMENT_CHANNELS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 0], [0.5, 0.5, -1]], np.float32) / 255
MOMENT_GRID = 3
PATCH_SIDE = 10
MOST_CORNERS = 48


def colour_moments(picture: Image) -> Floats:
    """The moments of the whole and of each ninth; the mean and spread of the patches' moments; the patch count."""
    pixels = standard_pixels(picture)
    channels = (MOMENT_CHANNELS @ pixels.reshape(-1, 3).T.astype(np.float32)).reshape(-1, *pixels.shape[:2])
    ninths = [
        part for band in np.array_split(channels, MOMENT_GRID, 1) for part in np.array_split(band, MOMENT_GRID, 2)
    ]
    tops, lefts = patch_origins(pixels).T
    patches = _moments(sliding_window_view(channels, (PATCH_SIDE, PATCH_SIDE), (1, 2))[:, tops, lefts])
    areas = [_moments(area) for area in (channels, *ninths)]
    return np.concatenate([*areas, patches.mean(1), patches.std(1), [len(tops) / MOST_CORNERS]])


def patch_origins(pixels: Bytes) -> Indices:
    """The top and left of a patch round each strong Harris corner, or round the centre if there is none."""
    size = np.array(pixels.shape[:2])
    found = cv2.goodFeaturesToTrack(grey(pixels), MOST_CORNERS, 0.01, PATCH_SIDE / 2, useHarrisDetector=True)
    centres = size[None] // 2 if found is None else found.reshape(-1, 2)[:, ::-1].astype(int)
    return np.asarray(np.clip(centres - PATCH_SIDE // 2, 0, size - PATCH_SIDE))


def _moments(areas: Floats) -> Floats:
    """(channels, ..., height, width) to the means and then the standard deviations: (2 × channels, ...)."""
    values = areas.reshape(*areas.shape[:-2], -1)
    means = values.mean(-1)
    offsets = values - means[..., None]
    return np.concatenate([means, np.sqrt(np.vecdot(offsets, offsets) / values.shape[-1])])


HOG_SIDE = 128
CELL_SIDE = 4
CELLS = HOG_SIDE // CELL_SIDE
HOG_BINS = 8
HOG_GRID = 4
# In grey levels a pixel. Keeps noise in a smooth cell from being scaled up to a texture.
FAINT = 2.0


def hog(picture: Image) -> Floats:
    """The cells' mean histogram in each part of a 4×4 grid, then the mean product of each two bins of a cell."""
    pixels = standard_pixels(picture)
    cells = _cell_histograms(grey(resized(pixels, HOG_SIDE, HOG_SIDE)))
    layout = cells.reshape(HOG_GRID, CELLS // HOG_GRID, HOG_GRID, CELLS // HOG_GRID, -1).mean((1, 3))
    listed = cells.reshape(CELLS * CELLS, -1)
    products = listed.T @ listed / len(listed)
    return np.concatenate([layout.ravel(), products[np.triu_indices(HOG_BINS + 1)]])


def _cell_histograms(levels: Floats) -> Floats:
    """(cells, cells, 9), of length 1: gradients shared between their two nearest directions, and a bin for flatness."""
    magnitudes, directions = gradients(levels)
    position = directions * HOG_BINS
    lower = position.astype(np.intp)
    upper_share = magnitudes * (position - lower)
    along = np.arange(HOG_SIDE) // CELL_SIDE
    first_bins = (along[:, None] * CELLS + along) * (HOG_BINS + 1)
    histograms = np.zeros(CELLS * CELLS * (HOG_BINS + 1))
    for bins, votes in (lower, magnitudes - upper_share), (lower + 1, upper_share):
        histograms += np.bincount((first_bins + bins % HOG_BINS).ravel(), votes.ravel(), len(histograms))
    cells = histograms.reshape(CELLS, CELLS, HOG_BINS + 1) / CELL_SIDE**2
    cells[..., HOG_BINS] = FAINT
    return np.asarray(cells / np.sqrt(np.vecdot(cells, cells))[..., None])


# Cycles a pixel, each with the step in pixels at which its energy is sampled.
GABOR_FREQUENCIES = {0.32: 2, 0.16: 4, 0.08: 8, 0.04: 8}
GABOR_DIRECTIONS = 8
# The Gaussian's σ, in wavelengths.
GABOR_SIGMA = 0.6
GABOR_MARGIN = 16
GABOR_BANDS = 4
# In grey levels: the energy of rounding to 8 bits, roughly. Added so that a flat picture's vector is not zero.
ENERGY_FLOOR = 0.05


def gabor(picture: Image) -> Floats:
    """For each frequency: the mean and spread of energy by direction, and its mean in four bands from top to bottom."""
    pixels = standard_pixels(picture)
    parts = []
    for energy in _gabor_energies(grey(pixels)):
        bands = energy.reshape(GABOR_DIRECTIONS, GABOR_BANDS, -1).mean((0, 2))
        parts += [energy.mean((1, 2)), energy.std((1, 2)), bands]
    return np.asarray(np.concatenate(parts) + ENERGY_FLOOR)


def _gabor_energies(levels: Floats) -> list[Floats]:
    """For each frequency, the magnitudes of the responses: (directions, height / step, width / step).

    A filter passes only a small window of the spectrum. Inverting that window alone gives the response at every
    step-th pixel, but for its phase, at a fraction of the cost. The window leaves out gains under 2% of the peak.
    """
    spectrum = fft.fft2(np.pad(levels - levels.mean(), GABOR_MARGIN, "symmetric"))
    found = []
    for frequency, step in GABOR_FREQUENCIES.items():
        windows, gains = _gabor_filters(*spectrum.shape, frequency, step)
        inside = slice(GABOR_MARGIN // step, -GABOR_MARGIN // step)
        found.append(np.abs(fft.ifft2(spectrum.take(windows) * gains)[:, inside, inside]))
    return found


@cache
def _gabor_filters(height: int, width: int, frequency: float, step: int) -> tuple[Indices, Floats]:
    """Each direction's window, as places in the flattened spectrum, and the filter's gains there."""
    angles = np.pi * np.arange(GABOR_DIRECTIONS)[:, None, None] / GABOR_DIRECTIONS
    down, across = frequency * np.sin(angles), frequency * np.cos(angles)
    rows = np.rint(down * height).astype(int) + np.arange(height // step)[:, None] - height // step // 2
    columns = np.rint(across * width).astype(int) + np.arange(width // step) - width // step // 2
    squared_offsets = (rows / height - down) ** 2 + (columns / width - across) ** 2
    gains = np.exp(-2 * (np.pi * GABOR_SIGMA / frequency) ** 2 * squared_offsets) / step**2
    return (rows % height * width + columns % width).astype(np.int32), gains.astype(np.float32)


HAAR_LEVELS = 4
# From the four pixels of a square, in reading order, to its mean and its vertical, horizontal and diagonal detail.
HAAR = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32) / 4


def wavelet(picture: Image) -> Floats:
    """The mean magnitude and root mean square of each sub-band: (levels × 2 × 3 sub-bands × Y, Cr and Cb,)."""
    pixels = standard_pixels(picture)
    planes = np.array(cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)), np.float32)
    parts = []
    for _ in range(HAAR_LEVELS):
        squares = np.stack([planes[:, row::2, column::2] for row in (0, 1) for column in (0, 1)])
        bands = (HAAR @ squares.reshape(4, -1)).reshape(squares.shape)
        planes, details = bands[0], bands[1:].reshape(9, -1)
        parts += [np.abs(details).mean(1), np.sqrt(np.square(details).mean(1))]
    return np.asarray(np.concatenate(parts) + ENERGY_FLOOR)
