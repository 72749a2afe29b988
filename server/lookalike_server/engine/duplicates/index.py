"""k-d trees that find the signatures near a given one, by their sketches: 16 low DCT coefficients."""

from typing import TYPE_CHECKING

import numpy as np

from lookalike_server.api import Floats, Indices, checkpoint
from lookalike_server.api.signatures import LUMA_BYTES, LUMA_SIDE
from lookalike_server.extraction.inspection import dct_basis

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_FREQUENCIES = 4
SKETCH_LENGTH = _FREQUENCIES**2
# A copy's sketch is about 0.3 from its original's, and under 1.5 even for a thumbnail. A larger radius is much slower.
RADIUS = 1.5
# Recompression shifts the mean brightness more than the other frequencies.
_MEAN_WEIGHT = 0.4
# Up to this many sketches, a scan is faster than a tree.
_BLOCK = 4096
# The tree's `eps`: neighbours may be twice as far as the nearest, which keeps a cluster of near-equal sketches quick.
_EPS = 1.0

_waves = dct_basis(LUMA_SIDE)[:_FREQUENCIES]
_BASIS = np.kron(_waves, _waves).T / np.float32(LUMA_SIDE)
_BASIS[:, 0] *= _MEAN_WEIGHT


def sketch(signatures: Floats) -> Floats:
    """(..., SKETCH_LENGTH): the lowest cosine frequencies of the brightness.

    Two sketches are never farther apart than the root mean square of the cells' differences.
    """
    return (signatures[..., :LUMA_BYTES] - 128) @ _BASIS


def have_neighbours(sketches: Floats, radius: float) -> Indices:
    """The rows that have another within `radius`."""
    # A tree cannot split equal rows, and would compare each with all.
    rows = sketches.view(f"V{SKETCH_LENGTH * sketches.itemsize}").ravel()
    _, first, inverse, counts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
    tree = _tree(sketches[first])
    found = counts > 1
    # Querying in the tree's own order makes good use of the CPU cache.
    for start in range(0, len(first), _BLOCK):
        checkpoint()
        block = tree.indices[start : start + _BLOCK]
        # Any neighbour will do, so an approximate search comes first: it is quick even in a dense cluster.
        for eps in (10, 0):
            block = block[~found[block]]
            distances, _ = tree.query(tree.data[block], [2], eps, distance_upper_bound=radius)
            found[block] = np.isfinite(distances).ravel()
    return np.flatnonzero(found[inverse])


class GrowingIndex:
    """Sketches that arrive one by one, in k-d trees of doubling sizes (Bentley and Saxe's logarithmic method)."""

    def __init__(self) -> None:
        self._trees: list[KDTree] = []
        self._recent = np.empty((_BLOCK, SKETCH_LENGTH), np.float32)
        self._squares = np.empty(_BLOCK, np.float32)
        self._filled = 0

    def add(self, point: Floats) -> None:
        self._recent[self._filled], self._squares[self._filled] = point, point @ point
        self._filled += 1
        if self._filled == _BLOCK:
            points = self._recent.astype(np.float64)
            while self._trees and self._trees[-1].n == len(points):
                points = np.concatenate([self._trees.pop().data, points])
            self._trees.append(_tree(points))
            self._filled = 0

    def near(self, point: Floats, radius: float, count: int) -> list[int]:
        """The positions, in order of arrival, of the `count` nearest sketches within `radius` in each tree."""
        places, start = [], 0
        for tree in self._trees:
            _, rows = tree.query(point, count, _EPS, distance_upper_bound=radius * (1 + _EPS))
            places += [start + row for row in np.ravel(rows).tolist() if row < tree.n]
            start += tree.n
        squares = self._squares[: self._filled] - self._recent[: self._filled] @ (2 * point) + point @ point
        within = np.flatnonzero(squares <= radius**2)
        if len(within) > count:
            within = within[np.argpartition(squares[within], count)[:count]]
        return [*places, *(start + within).tolist()]


def _tree(points: Floats) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False)
