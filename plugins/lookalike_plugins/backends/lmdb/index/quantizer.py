"""What an approximate index learns from a sample: where its lists lie, and how far vectors stray from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lookalike_plugins.backends.lmdb.filters.selection import Mask
from lookalike_server.api import Floats, Indices, Metric, unit
from lookalike_server.api.faiss_library import load_faiss

SAMPLED_PER_LIST = 32
_MOST_SAMPLED_BYTES = 128 * 2**20
_ITERATIONS = 8
_AT_ONCE = 1024
# A vector is an outlier if clipping it to the codes' range would move it by this share of that range.
_MOST_CLIPPED = 0.1
# Squares of anything farther out could overflow.
_HORIZON = 1e12


def list_count(items: int) -> int:
    return max(min(round(2 * items**0.5), items // SAMPLED_PER_LIST, 2**14), 1)


def sample_size(items: int, dimensions: int) -> int:
    lists = list_count(items)
    return max(min(max(lists * SAMPLED_PER_LIST, 4096), _MOST_SAMPLED_BYTES // (4 * dimensions)), lists)


@dataclass(frozen=True, eq=False)
class Quantizer:
    """Works on points, whose Euclidean distances are in the metric's order.

    For cosine they are the vectors at length 1. For l2 they are (vector − `origin`) / `scale`.
    A code spans ±`reach` round its list's centroid, in each dimension.
    `radii` are the root mean square distances of each list's points from its centroid.
    """

    metric: Metric
    origin: Floats
    scale: float
    centroids: Floats
    reach: float
    radii: Floats

    @classmethod
    def trained(cls, metric: Metric, sample: Floats, lists: int, check: Callable[[], None]) -> Self:
        """Overwrites the sample. `check` is called between steps, and may raise."""
        few = sample[:: len(sample) // _AT_ONCE + 1].astype(np.float64)
        origin = np.median(few, axis=0)
        scale = float(np.median(np.linalg.norm(few - origin, axis=1))) or 1.0
        parts = np.array_split(sample, len(sample) // _AT_ONCE + 1)
        for part in parts:
            part[:], _ = cls(metric, origin, scale, sample[:0], 0, np.empty(0)).points(part)
        kmeans = load_faiss().Kmeans(sample.shape[1], min(lists, len(sample)), niter=1, min_points_per_centroid=1)
        for _ in range(_ITERATIONS):
            check()
            kmeans.train(sample, init_centroids=kmeans.centroids)
        rough = cls(metric, origin, scale, kmeans.centroids, 0, np.empty(0))
        homes = np.concatenate([rough.distances(part).argmin(axis=1) for part in parts])
        for part, its_homes in zip(parts, np.array_split(homes, len(parts)), strict=True):
            part -= rough.centroids[its_homes]
        reach = max(1.25 * float(np.quantile(np.maximum(sample.max(axis=1), -sample.min(axis=1)), 0.999)), 1e-4)
        squares, lists = np.einsum("ij,ij->i", sample, sample), len(rough.centroids)
        # The median is added, so that a list with one point, which is its own centroid, does not get a radius of 0.
        means = (np.bincount(homes, squares, lists) + np.median(squares)) / np.bincount(homes, None, lists).clip(1)
        return replace(rough, reach=reach, radii=np.sqrt(means).astype(np.float32))

    @cached_property
    def _squares(self) -> Floats:
        squares: Floats = np.einsum("ij,ij->i", self.centroids, self.centroids)
        return squares

    def points(self, vectors: Floats) -> tuple[Floats, Mask]:
        """The float32 points, and whether each represents its vector: not if that is zero or had to be clipped."""
        if self.metric == "cosine":
            return unit(vectors).astype(np.float32, copy=False), np.asarray(vectors.any(axis=1))
        points = (vectors - self.origin) / self.scale
        return points.clip(-_HORIZON, _HORIZON).astype(np.float32), np.abs(points).max(axis=1) < _HORIZON

    def distances(self, points: Floats) -> Floats:
        """(points, lists): squared, less the point's own square."""
        distances: Floats = (-2 * points) @ self.centroids.T
        distances += self._squares
        return distances

    def place(self, vectors: Floats) -> tuple[Floats, Indices, Mask]:
        """Each vector's point and list, and whether a code can stand for it."""
        points, representable = self.points(vectors)
        lists = self.distances(points).argmin(axis=1)
        clipped = np.maximum(np.abs(points - self.centroids[lists]) - self.reach, 0)
        return points, lists, representable & (np.linalg.norm(clipped, axis=1) <= _MOST_CLIPPED * self.reach)
