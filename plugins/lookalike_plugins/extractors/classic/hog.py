"""Histograms of oriented gradients."""

import numpy as np
from PIL.Image import Image

from lookalike_plugins.extractors.classic.pixels import gradients, grey, resized, standard_pixels
from lookalike_server.api import Floats

SIDE = 128
CELL_SIDE = 4
CELLS = SIDE // CELL_SIDE
BINS = 8
GRID = 4
# In grey levels a pixel. Keeps noise in a smooth cell from being scaled up to a texture.
FAINT = 2.0


def hog(picture: Image) -> Floats:
    """The cells' mean histogram in each part of a 4×4 grid, then the mean product of each two bins of a cell."""
    pixels = standard_pixels(picture)
    cells = cell_histograms(grey(resized(pixels, SIDE, SIDE)))
    layout = cells.reshape(GRID, CELLS // GRID, GRID, CELLS // GRID, -1).mean((1, 3))
    listed = cells.reshape(CELLS * CELLS, -1)
    products = listed.T @ listed / len(listed)
    return np.concatenate([layout.ravel(), products[np.triu_indices(BINS + 1)]])


def cell_histograms(levels: Floats) -> Floats:
    """(cells, cells, 9), of length 1: gradients shared between their two nearest directions, and a bin for flatness."""
    magnitudes, directions = gradients(levels)
    position = directions * BINS
    lower = position.astype(np.intp)
    upper_share = magnitudes * (position - lower)
    along = np.arange(SIDE) // CELL_SIDE
    first_bins = (along[:, None] * CELLS + along) * (BINS + 1)
    histograms = np.zeros(CELLS * CELLS * (BINS + 1))
    for bins, votes in (lower, magnitudes - upper_share), (lower + 1, upper_share):
        histograms += np.bincount((first_bins + bins % BINS).ravel(), votes.ravel(), len(histograms))
    cells = histograms.reshape(CELLS, CELLS, BINS + 1) / CELL_SIDE**2
    cells[..., BINS] = FAINT
    return np.asarray(cells / np.sqrt(np.vecdot(cells, cells))[..., None])
