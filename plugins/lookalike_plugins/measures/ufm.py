"""Unified feature matching (Chen and Wang), for pictures with any numbers of regions."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from lookalike_plugins.measures.vectors import PairwiseMeasure
from lookalike_server.api import FeatureBatch, Floats, RegionBatch, checkpoint

# A floor on a picture's width, as a share of its regions' mean length. With one region, the width would be 0.
_LEAST_WIDTH = 0.1
# Regions compared at once on each side. It bounds memory, and keeps the work in the processor's cache.
_BLOCK = 1024


class Ufm(PairwiseMeasure):
    """Unified feature matching: how well each picture's regions are matched among the other's, from 0 to 1."""

    name = "ufm"
    needs_regions = True

    def pairwise(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        similarities = np.empty((len(queries), len(items)), np.float32)
        if not similarities.size:
            return similarities
        assert queries.regions is not None
        assert items.regions is not None
        rows = list(_blocks(queries.regions))
        if queries is items:
            for index, x in enumerate(rows):
                for y in rows[index:]:
                    similarities[x.span, y.span] = _ufm(x, y)
                    similarities[y.span, x.span] = similarities[x.span, y.span].T
        else:
            for y in _blocks(items.regions):
                for x in rows:
                    similarities[x.span, y.span] = _ufm(x, y)
        return similarities

    def distances(self, similarities: Floats) -> Floats:
        return 1 / similarities


class _Block:
    """The regions of a span of pictures, in layers: every picture's first, then the second of those that have one...

    Pictures with more regions come first, so a layer always covers the first few pictures. Reducing over each
    picture's regions then takes one slice a layer, which is far quicker than `reduceat`, and needs no padding.
    """

    def __init__(self, regions: RegionBatch, span: slice) -> None:
        counts = regions.counts[span]
        order = np.argsort(-counts, kind="stable")
        layer, self.owners = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
        rows = regions.starts[span][order][self.owners] + layer
        self.span = span
        self.places = np.argsort(order)
        self.layers = [slice(*ends) for ends in pairwise([0, *np.cumsum(np.bincount(layer)).tolist()])]
        self.vectors = regions.vectors[rows].astype(np.float32, copy=False)
        _round_for_exact_products(self.vectors)
        self.squares = np.vecdot(self.vectors, self.vectors)
        self.weights = regions.weights[rows].astype(np.float32)
        self.widths = self._widths(counts[order].astype(np.float32))

    def reduce(self, function: np.ufunc, values: Floats) -> Floats:
        """(regions, ...) to (pictures, ...)."""
        reduced = values[self.layers[0]].copy(order="K")
        for layer in self.layers[1:]:
            covered = reduced[: layer.stop - layer.start]
            function(covered, values[layer], out=covered)
        return reduced

    def _widths(self, counts: Floats) -> Floats:
        """The mean distance between each picture's own regions."""
        to_earlier = np.zeros_like(self.squares)
        for index, layer in enumerate(self.layers):
            for earlier in self.layers[:index]:
                partners = slice(earlier.start, earlier.start + layer.stop - layer.start)
                products = np.vecdot(self.vectors[layer], self.vectors[partners])
                to_earlier[layer] += np.sqrt(np.abs(self.squares[layer] + self.squares[partners] - 2 * products))
        widths = self.reduce(np.add, to_earlier) / np.maximum(counts * (counts - 1) / 2, 1)
        lengths = self.reduce(np.add, np.sqrt(self.squares)) / counts
        return np.maximum(widths, np.maximum(_LEAST_WIDTH * lengths, 1e-12))


def _blocks(regions: RegionBatch) -> Iterator[_Block]:
    cuts = np.flatnonzero(np.diff(regions.starts // _BLOCK)) + 1
    return (_Block(regions, slice(*ends)) for ends in pairwise([0, *cuts.tolist(), len(regions)]))


def _round_for_exact_products(vectors: Floats) -> None:
    """Rounds each row, in place, to whole steps of a power of two, such that it is under 4,096 steps long.

    Every partial sum of a dot product is then a whole number below 2²⁴, which float32 holds exactly. So equal
    regions give equal distances in whatever order BLAS adds, and at twice the speed of float64.
    """
    _, exponents = np.frexp(np.sqrt(np.vecdot(vectors, vectors)) * np.float32(1.1))
    # A float32 of this size has no bits left for a part of a step.
    large = np.ldexp(np.float32(1.5 * 2**23), exponents - 12)[:, None]
    vectors += large
    vectors -= large


def _ufm(x: _Block, y: _Block) -> Floats:
    """(x's pictures, y's pictures): ½ Σ_i v_i max_j s_ij + ½ Σ_j v_j max_i s_ij."""
    checkpoint()
    products = x.vectors @ y.vectors.T
    products *= 2
    squares = np.add.outer(x.squares, y.squares)
    squares -= products
    similarities: Floats = (_matched(x, y, squares) + _matched(y, x, squares.T).T) / 2
    return similarities[x.places][:, y.places]


def _matched(x: _Block, y: _Block, squares: Floats) -> Floats:
    """Σ_i v_i max_j s_ij, where s = w / (w + ‖a − b‖). squares: (x's regions, y's regions), squared distances."""
    nearest = np.sqrt(np.abs(y.reduce(np.minimum, squares.T).T))
    widths = np.add(x.widths[x.owners, None], y.widths, out=np.empty_like(nearest))
    # Dividing by the weights' own sum makes a picture's match with itself exactly 1.
    return x.reduce(np.add, widths / (widths + nearest) * x.weights[:, None]) / x.reduce(np.add, x.weights)[:, None]
