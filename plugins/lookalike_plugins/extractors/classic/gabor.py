"""A bank of Gabor filters, applied to the spectrum."""

from functools import cache

import numpy as np
from PIL.Image import Image
from scipy import fft

from lookalike_plugins.extractors.classic.pixels import grey, standard_pixels
from lookalike_server.api import Floats, Indices

# Cycles a pixel, each with the step in pixels at which its energy is sampled.
FREQUENCIES = {0.32: 2, 0.16: 4, 0.08: 8, 0.04: 8}
DIRECTIONS = 8
# The Gaussian's σ, in wavelengths.
SPREAD = 0.6
MARGIN = 16
BANDS = 4
# In grey levels: the energy of rounding to 8 bits, roughly. It gives a flat picture a direction.
FLOOR = 0.05


def gabor(picture: Image) -> Floats:
    """For each frequency: the mean and spread of energy by direction, and its mean in four bands from top to bottom."""
    pixels = standard_pixels(picture)
    parts = []
    for energy in energies(grey(pixels)):
        bands = energy.reshape(DIRECTIONS, BANDS, -1).mean((0, 2))
        parts += [energy.mean((1, 2)), energy.std((1, 2)), bands]
    return np.asarray(np.concatenate(parts) + FLOOR)


def energies(levels: Floats) -> list[Floats]:
    """For each frequency, the magnitudes of the responses: (directions, height / step, width / step).

    A filter passes only a small window of the spectrum. Inverting that window alone gives the response at every
    step-th pixel, but for its phase, at a fraction of the cost. The window leaves out gains under 2% of the peak.
    """
    spectrum = fft.fft2(np.pad(levels - levels.mean(), MARGIN, "symmetric"))
    found = []
    for frequency, step in FREQUENCIES.items():
        windows, gains = _filters(*spectrum.shape, frequency, step)
        inside = slice(MARGIN // step, -MARGIN // step)
        found.append(np.abs(fft.ifft2(spectrum.take(windows) * gains)[:, inside, inside]))
    return found


@cache
def _filters(height: int, width: int, frequency: float, step: int) -> tuple[Indices, Floats]:
    """Each direction's window, as places in the flattened spectrum, and the filter's gains there."""
    angles = np.pi * np.arange(DIRECTIONS)[:, None, None] / DIRECTIONS
    down, across = frequency * np.sin(angles), frequency * np.cos(angles)
    rows = np.rint(down * height).astype(int) + np.arange(height // step)[:, None] - height // step // 2
    columns = np.rint(across * width).astype(int) + np.arange(width // step) - width // step // 2
    squared_offsets = (rows / height - down) ** 2 + (columns / width - across) ** 2
    gains = np.exp(-2 * (np.pi * SPREAD / frequency) ** 2 * squared_offsets) / step**2
    return (rows % height * width + columns % width).astype(np.int32), gains.astype(np.float32)
