"""Colour moments of the whole picture, of its ninths, and of patches round its corner points."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL.Image import Image

from lookalike_plugins.extractors.classic.pixels import Bytes, grey, standard_pixels
from lookalike_server.api import Floats, Indices

# R, G and B spread alike in most pictures, so two opponent channels are added: red-green and yellow-blue.
CHANNELS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 0], [0.5, 0.5, -1]], np.float32) / 255
GRID = 3
PATCH_SIDE = 10
MOST_CORNERS = 48


def colour_moments(picture: Image) -> Floats:
    """The moments of the whole and of each ninth; the mean and spread of the patches' moments; the patch count."""
    pixels = standard_pixels(picture)
    channels = (CHANNELS @ pixels.reshape(-1, 3).T.astype(np.float32)).reshape(-1, *pixels.shape[:2])
    ninths = [part for band in np.array_split(channels, GRID, 1) for part in np.array_split(band, GRID, 2)]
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
