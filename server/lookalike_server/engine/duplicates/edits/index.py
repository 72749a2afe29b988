"""Finds the pictures that share keypoints, by sorting their descriptors in several orders.

After Charikar, Similarity Estimation Techniques from Rounding Algorithms: close descriptors often share leading bits.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import Indices, checkpoint
from lookalike_server.api.geometry import Keypoints

# Of a picture, and as many of its mirror image. The coarsest are taken, since they survive resizing.
_KEPT = 64
_ORDERS, _WINDOW = 24, 2
_BLOCK = 2**16
# A match weighs as many bits as it is closer than this.
_FAR_BITS = 30
_LEAST_WEIGHT, _PARTNERS = 24, 4


class KeypointIndex:
    """Holds about 4 kB for each of `count` pictures, which are known by their places."""

    def __init__(self, count: int) -> None:
        size = 2 * _KEPT * count
        self._bits = np.empty((size, 16), np.uint8)
        self._angles = np.empty(size, np.uint8)
        # Twice the picture's place, plus 1 for its mirror image.
        self._owners = np.empty(size, np.int32)
        self._filled = 0

    def add(self, place: int, keypoints: Keypoints, mirrored: bool) -> None:
        rows = keypoints.rows[np.argsort(keypoints.rows["level"], kind="stable")[-_KEPT:]]
        span = slice(self._filled, self._filled + len(rows))
        self._bits[span], self._angles[span], self._owners[span] = rows["bits"], rows["angle"], 2 * place + mirrored
        self._filled = span.stop

    def partners(self) -> Iterator[tuple[int, int, bool]]:
        """Each picture's place with those of its few likeliest partners, and whether one mirrors the other."""
        nearest, distances = self._nearest()
        owners = self._owners[: self._filled]
        starts = np.flatnonzero(np.diff(owners >> 1, prepend=-1, append=-1)).tolist()
        for start, end in zip(starts, starts[1:], strict=False):  # noqa: RUF007
            checkpoint()
            own = start + np.flatnonzero(distances[start:end] < _FAR_BITS)
            other, is_mirror = nearest[own], owners[own] & 1
            partners, inverse = np.unique(owners[other] ^ is_mirror, return_inverse=True)
            # Summed as vectors, the matches that agree on a turn add up and the others cancel.
            turns = (self._angles[other] - self._angles[own]) * (1 - 2 * is_mirror) * (2 * np.pi / 256)
            across, down = (np.bincount(inverse, (_FAR_BITS - distances[own]) * f(turns)) for f in (np.cos, np.sin))
            weights = np.hypot(across, down)
            for best in np.argsort(-weights, kind="stable")[:_PARTNERS]:
                if weights[best] >= _LEAST_WEIGHT:
                    yield int(owners[start] >> 1), int(partners[best] >> 1), bool(partners[best] & 1)

    def _nearest(self) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        """For each descriptor, a close one of another picture, and their Hamming distance."""
        nearest, distances = np.zeros(self._filled, np.uint32), np.full(self._filled, _FAR_BITS, np.uint8)
        random = np.random.default_rng(0)
        for _ in range(_ORDERS):
            order = self._sorted_by(random.permutation(16)[:4])
            for start in range(0, self._filled, _BLOCK):
                checkpoint()
                rows = order[start : start + _BLOCK + _WINDOW].astype(np.int64)
                bits, pictures = self._bits.take(rows, axis=0).view(np.uint64), self._owners[rows] >> 1
                for step in range(1, _WINDOW + 1):
                    halves = np.bitwise_count(bits[step:] ^ bits[:-step])
                    gaps = halves[:, 0] + halves[:, 1]
                    close = np.flatnonzero((gaps < _FAR_BITS) & (pictures[step:] != pictures[:-step]))
                    for own, other in (rows[close], rows[close + step]), (rows[close + step], rows[close]):
                        closer = gaps[close] < distances[own]
                        nearest[own[closer]], distances[own[closer]] = other[closer], gaps[close][closer]
        return nearest, distances

    def _sorted_by(self, columns: Indices) -> NDArray[np.uint32]:
        """The descriptors' rows, in order of four of their bytes."""
        # With the row in the low half of the key, a plain sort does for an argsort, which is several times slower.
        keys = np.arange(self._filled, dtype="<u8")
        for place, column in enumerate(columns, 4):
            keys.view(np.uint8)[place::8] = self._bits[: self._filled, column]
        keys.sort()
        return keys.view("<u4")[::2]
