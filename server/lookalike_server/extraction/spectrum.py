"""Signs, in patches of a full-size picture, that it was enlarged or was a JPEG before."""

import numpy as np

from lookalike_server.api import Floats
from lookalike_server.extraction.signature import COEFFICIENTS

PATCH_SIDE, JPEG_BLOCK = 32, 8

_BUSIEST_PATCHES, _MOST_DETAIL = 24, 0.8
# Weaker coefficients are mostly the noise of rounding and compression.
_NOISE = 4
# Coefficients are counted in quarters of a level, up to 128 levels, and tried against each step that fits a mask.
_BINS_A_LEVEL, _BINS = 4, 512
_STEPS = np.arange(2, 32)
_LEAST_COEFFICIENTS, _LEAST_FIT = 24, 0.45


def _cosines(side: int) -> Floats:
    """The orthonormal DCT-II, a frequency to a row."""
    waves = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    basis: Floats = (waves / np.linalg.norm(waves, axis=1, keepdims=True)).astype(np.float32)
    return basis


_PATCH_DCT, _BLOCK_DCT = _cosines(PATCH_SIDE), _cosines(JPEG_BLOCK)
_BLOCK_BASIS = np.array([np.kron(_BLOCK_DCT[row], _BLOCK_DCT[column]) for row, column in COEFFICIENTS])
_frequencies = np.arange(PATCH_SIDE)
_GRADIENT_WEIGHTS = np.add.outer(_frequencies**2, _frequencies**2).ravel().astype(np.float32)
_BANDS = np.maximum.outer(_frequencies, _frequencies).ravel()
# (bins, steps). Values near zero fit every step, so they are not counted.
_multiples = np.arange(_BINS)[:, None] / _BINS_A_LEVEL / _STEPS
_COUNTED = (_multiples > 0.5).astype(np.float32)
_FIT = (_COUNTED * np.cos(2 * np.pi * _multiples)).astype(np.float32)
_DIVIDES = (_STEPS[:, None] % _STEPS == 0) & (_STEPS[:, None] > _STEPS)


def sharpness(patches: Floats) -> int:
    """The frequency, in percent of the highest, below which lies most of the busiest patches' gradient energy.

    A sharp photo has about 80, and half of that once it is enlarged to twice its size.
    """
    power = np.square(_PATCH_DCT @ patches @ _PATCH_DCT.T).reshape(len(patches), -1)
    energy = np.where(power > _NOISE**2, power * _GRADIENT_WEIGHTS, 0)
    busiest = energy[np.argsort(energy.sum(axis=1))[-_BUSIEST_PATCHES:]].sum(axis=0)
    below = np.bincount(_BANDS, busiest).cumsum()
    return round(100 * (int(np.searchsorted(below, _MOST_DETAIL * below[-1])) + 1) / PATCH_SIDE)


def jpeg_traces(patches: Floats) -> tuple[int, ...]:
    """For each of `COEFFICIENTS`, a mask of the steps at whose multiples its values gather."""
    across = PATCH_SIDE // JPEG_BLOCK
    blocks = patches.reshape(-1, across, JPEG_BLOCK, across, JPEG_BLOCK).swapaxes(2, 3).reshape(-1, JPEG_BLOCK**2)
    bins = np.rint(np.abs(_BLOCK_BASIS @ blocks.T) * _BINS_A_LEVEL).astype(np.intp)
    histograms = np.array([np.bincount(row, minlength=_BINS)[:_BINS] for row in bins], np.float32)
    counted = histograms @ _COUNTED
    fits = (counted >= _LEAST_COEFFICIENTS) & (histograms @ _FIT > _LEAST_FIT * counted)
    # Multiples of 6 are multiples of 2 and 3 as well.
    return tuple(((fits & ~(fits @ _DIVIDES)) @ (1 << _STEPS)).tolist())
