"""Corners at several scales, each described by 128 bits of a histogram of its gradients.

The corners are ORB's (Rublee and others, ORB: An Efficient Alternative to SIFT or SURF). The histograms are RootSIFT's
(Arandjelović and Zisserman, Three Things Everyone Should Know to Improve Object Retrieval), from a coarser patch.
"""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from lookalike_server.api.codes import Codes
from lookalike_server.api.faiss_library import load_faiss
from lookalike_server.api.features import Array, Arrays, Floats

# The name and version of the stored array. Any change to `describe` or to the codebook needs a new version.
KEYPOINTS, VERSION = "geometry.keypoints", "3"
CODEBOOK = Path(__file__).with_name("codebook.npz")
BITS, WORDS, SUBWORDS = 128, 256, 128

# Each level of the pyramid is so many times smaller than the one before.
LEVEL_SCALE, MOST_LEVELS = 2**0.5, 7
_SMALLEST_SIDE = 28
# A picture has at most so many keypoints for each pixel of its mean side, chosen among so many times more corners.
_KEYPOINTS_PER_PIXEL, _SURPLUS = 2.2, 1.3
_MOST_KEYPOINTS = 1000
# The strongest corners of each square go first, or a tree would take all of a building's.
_SQUARE = 24
# A patch has so many samples a side, this many pixels apart, and is pooled into so many cells a side.
_SAMPLES, _SAMPLE_STEP, _CELLS = 8, 2.75, 4

# A position is in 64ths of a pixel, and an angle in 256ths of a turn. `word` is the nearest in the codebook,
# and `subword` the nearest to what that leaves.
_ROW = np.dtype(
    [
        ("bits", "u1", BITS // 8),
        ("place", "<u2", 2),
        ("level", "u1"),
        ("angle", "u1"),
        ("word", "u1"),
        ("subword", "u1"),
    ]
)
_PER_PIXEL = 64


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Those of one picture, of `size` pixels wide and high."""

    size: tuple[int, int]
    rows: NDArray[np.void]

    @classmethod
    def of(cls, stored: Array | None) -> Self | None:
        """From what `describe` gave. None for anything else, such as an imported array of another shape."""
        if stored is None or stored.dtype != np.uint8 or stored.shape[1:] != (_ROW.itemsize,) or not len(stored):
            return None
        rows = stored.view(_ROW)[:, 0]
        width, height = rows["place"][0].tolist()
        return cls((width, height), rows[1:]) if width and height else None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def identity(self) -> tuple[tuple[int, int], int]:
        """Equal for equal keypoints, within one process."""
        return self.size, hash(self.rows.tobytes())

    @property
    def bits(self) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self.rows["bits"])

    @property
    def codes(self) -> Codes:
        """The coarsest go first, since they survive resizing. A tag holds five bits of angle and three of level."""
        rows = self.rows[::-1]
        cells, tags = rows["word"].astype(np.uint16) << 8 | rows["subword"], rows["angle"] & 0xF8 | rows["level"] & 7
        return Codes(cells, rows["bits"][:, :8].copy().view("<u8"), tags)

    @property
    def points(self) -> NDArray[np.complex64]:
        """In pixels, as x + iy."""
        return np.asarray(self.rows["place"] / np.float32(_PER_PIXEL)).view(np.complex64)[:, 0]


NO_KEYPOINTS = Keypoints((1, 1), np.empty(0, _ROW))


def describe(picture: Image) -> NDArray[np.uint8]:
    """(1 + keypoints, 24): a row with the picture's size, which is at most 1,023 a side, then one for each keypoint."""
    corners, histograms = detect(picture)
    learnt = codebook()
    reduced = (histograms - learnt["mean"]) @ learnt["axes"]
    rows = np.zeros(1 + len(corners), _ROW)
    rows["place"][0] = picture.size
    found, bits = rows[1:], np.packbits(reduced @ learnt["rotation"] > 0, axis=1)
    found["bits"], found["place"] = bits, (_PER_PIXEL * corners[:, :2]).round()
    found["level"], found["angle"] = corners[:, 2], (corners[:, 3] * (256 / 360)).round() % 256
    found["word"] = load_faiss().knn_hamming(bits, learnt["words"], 1)[1][:, 0]
    found["subword"] = (reduced @ learnt["subwords"] - learnt["offsets"][found["word"]]).argmax(axis=1)
    return rows.view(np.uint8).reshape(len(rows), -1)


@cache
def codebook() -> Arrays:
    """The histograms' `mean`, their whitening `axes`, a `rotation` whose signs are the bits, and the `words`, as bits.

    Under a word, the nearest of the `subwords` has the highest product, less its entry in `offsets`.
    """
    with np.load(CODEBOOK) as arrays:
        return {name: array if name == "words" else array.astype(np.float32) for name, array in arrays.items()}


def detect(picture: Image) -> tuple[Floats, Floats]:
    """Each corner's x, y, level and angle in degrees, and its histogram: (keypoints, 4) and (keypoints, 128)."""
    import cv2

    grey = np.asarray(picture.convert("L"))
    scales = [LEVEL_SCALE**n for n in range(MOST_LEVELS) if min(grey.shape) >= _SMALLEST_SIDE * LEVEL_SCALE**n]
    most = min(_MOST_KEYPOINTS, int(_KEYPOINTS_PER_PIXEL * grey.size**0.5))
    corners = _spread(_corners(grey, len(scales), most), most)
    x, y, levels, angle = corners.T
    cos, sin, scale = np.cos(np.radians(angle)), np.sin(np.radians(angle)), np.float32(LEVEL_SCALE) ** levels
    across, down = (np.column_stack(row) @ _grid() for row in ([cos, -sin, x / scale], [sin, cos, y / scale]))
    samples, starts = np.empty(across.shape, np.uint8), levels.searchsorted(range(len(scales) + 1)).tolist()
    for number, own in enumerate(map(slice, starts, starts[1:])):
        if number:
            grey = cv2.resize(grey, (round(picture.width / scales[number]), round(picture.height / scales[number])))
        if own.start < own.stop:
            smooth = cv2.GaussianBlur(grey, (5, 5), 1.2)
            samples[own] = cv2.remap(smooth, across[own], down[own], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return corners, _histograms(samples)


def _corners(grey: NDArray[np.uint8], levels: int, most: int) -> Floats:
    """Somewhat more than `most`, as rows of x, y, level, angle and strength."""
    import cv2

    options = {"edgeThreshold": 10, "scoreType": cv2.ORB_FAST_SCORE, "fastThreshold": 8}
    if not levels or not (found := cv2.ORB.create(int(_SURPLUS * most), LEVEL_SCALE, levels, **options).detect(grey)):
        return np.empty((0, 5), np.float32)
    others = (np.fromiter(map(attrgetter(name), found), np.float32) for name in ("octave", "angle", "response"))
    return np.column_stack([cv2.KeyPoint.convert(found), *others])


def _spread(corners: Floats, most: int) -> Floats:
    """The strongest of each square, then the next, and so on. Drops the last column, the strength; sorts by level."""
    x, y, level, _, strength = corners.T.astype(np.float64)
    side = _SQUARE * LEVEL_SCALE**level
    squares = (level * 1000 + x // side) * 1000 + y // side
    order = np.lexsort((-strength, squares))
    turn = np.arange(len(order)) - squares[order].searchsorted(squares[order])
    return corners[order[np.sort(np.lexsort((-strength[order], turn))[:most])], :4]


def _histograms(samples: NDArray[Any]) -> Floats:
    """From each patch's samples, in a row. A gradient is shared between the two nearest of eight directions."""
    # With the patches along the last axis, each step runs over long rows.
    patches = samples.T.astype(np.int16, order="C").reshape(_SAMPLES + 2, _SAMPLES + 2, len(samples))
    dx, dy = patches[1:-1, 2:] - patches[1:-1, :-2], patches[2:, 1:-1] - patches[:-2, 1:-1]
    sideways, upright = np.array([dx, -dx]), np.array([dy, -dy])
    slanted = np.minimum(sideways[:, None], upright).reshape(4, *dx.shape)
    parts = np.concatenate([sideways - np.abs(dy), upright - np.abs(dx), slanted])
    np.maximum(parts, np.zeros_like(dx), out=parts)
    sums = _pooling() @ parts.reshape(8, _SAMPLES**2, len(samples)).astype(np.float32)
    sums[4:] *= 2**0.5
    sums /= sums.sum(axis=(0, 1)) + 1e-6
    roots: Floats = np.sqrt(sums, out=sums).reshape(8 * _CELLS**2, len(samples)).T
    return roots


@cache
def _grid() -> Floats:
    """(3, samples): the x, y and 1 of a patch's samples about its corner, with a border for the gradients."""
    steps = _SAMPLE_STEP * (np.arange(_SAMPLES + 2) - (_SAMPLES + 1) / 2)
    return np.stack(np.meshgrid(steps, steps, 1)).reshape(3, -1).astype(np.float32)


@cache
def _pooling() -> Floats:
    """(cells², samples²): bilinear weights, under a Gaussian window."""
    places = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    shares = np.maximum(0, 1 - np.abs(_CELLS * places[:, None] - 0.5 - np.arange(_CELLS)))
    weights = shares * np.exp(-(((places - 0.5) / 0.55) ** 2) / 2)[:, None]
    return np.kron(weights, weights).T.astype(np.float32, order="C")
