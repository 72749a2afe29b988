"""Exact search for backends: a float32 product with a bound on its error, then float64 for the few items left."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike_server.api.cancellation import checkpoint
from lookalike_server.api.features import Floats, Indices, unit
from lookalike_server.api.records import Metric
from lookalike_server.api.scoring import exact_scores

FEW_PER_WANTED = 3

_EPSILON = float(np.finfo(np.float32).eps)
_UNDERFLOW = float(np.finfo(np.float32).smallest_normal)
# Outside this range, a sum of float32 squares may have lost digits to underflow, or have overflowed.
_LEAST_SQUARE, _MOST_SQUARE = 1e-28, 1e36
_CENTRE_SAMPLE = 32
_PRODUCTS_AT_ONCE = 2**21
# The temporary arrays of this many rows stay in the processor's cache.
_ROWS_AT_ONCE = 256
# Below this share of a block, copying out the wanted rows beats multiplying them all.
_GATHER_SHARE = 1 / 8


def index_helps(count: int, k: int) -> bool:
    """With only a few items for each that is wanted, an approximate index saves nothing."""
    return count > FEW_PER_WANTED * k


@dataclass(frozen=True, eq=False)
class Block:
    """Vectors, with what every search of them needs. vectors: (items, dimensions). keys, lengths: (items,).

    `lengths` are measured from `centre`: for l2 a point amid the vectors, and for cosine None, which is the origin.
    If `rows` is given, only those are searched.
    """

    keys: Indices
    vectors: Floats
    lengths: Floats
    centre: Floats | None
    rows: Indices | None = None

    @classmethod
    def of(cls, metric: Metric, keys: Indices, vectors: Floats) -> Self:
        centre = centre_of(metric, vectors)
        return cls(keys, vectors, lengths_from(centre, vectors), centre)

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.vectors.nbytes + self.lengths.nbytes


def centre_of(metric: Metric, vectors: Floats) -> Floats | None:
    return vectors[:: len(vectors) // _CENTRE_SAMPLE + 1].mean(axis=0) if metric == "l2" else None


def lengths_from(centre: Floats | None, vectors: Floats) -> Floats:
    """In float64, and as precise as float32 at any magnitude."""
    squares = np.empty(len(vectors))
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        offsets = vectors[rows] if centre is None else vectors[rows] - centre
        squares[rows] = np.einsum("ij,ij->i", offsets, offsets)
    if (extreme := (squares < _LEAST_SQUARE) | (squares > _MOST_SQUARE)).any():
        offsets = vectors[extreme] - (0 if centre is None else centre)
        squares[extreme] = np.einsum("ij,ij->i", offsets, offsets, dtype=np.float64)
    lengths: Floats = np.sqrt(squares)
    return lengths


def closest(metric: Metric, blocks: Iterable[Block], probes: Floats, k: int) -> list[tuple[Indices, Floats]]:
    """For each probe, keys and exact scores that include its k closest and all that tie with them, in no set order."""
    probes = np.asarray(probes, np.float64)
    top_ks = [_TopK(k) for _ in probes]
    for block in blocks:
        for probe, found, (scores, errors) in zip(probes, top_ks, _estimates(block, probes), strict=True):
            checkpoint()
            floor = found.floor()
            if floor == -np.inf and len(scores) > k:
                at_least = scores - errors
                at_least.partition(-k)
                floor = at_least[-k]
            contenders: Indices = (scores >= floor - errors).nonzero()[0]
            if block.rows is not None:
                contenders = block.rows[contenders]
            for start in range(0, len(contenders), _ROWS_AT_ONCE):
                rows = contenders[start : start + _ROWS_AT_ONCE]
                found.add(block.keys[rows], exact_scores(metric, block.vectors.take(rows, axis=0), probe))
    return [found.joined() for found in top_ks]


def _estimates(block: Block, probes: Floats) -> Iterator[tuple[Floats, Floats | float]]:
    """For each probe, the scores of the block's rows from a float32 product, and the most by which they are off."""
    lengths = block.lengths if block.rows is None else block.lengths[block.rows]
    # Covers the rounding of the product, of the lengths and of `exact_scores`.
    precision, underflow = 2 * (probes.shape[1] + 8) * _EPSILON, probes.shape[1] * _UNDERFLOW
    if block.centre is None:
        scales = 1 / np.where(lengths > 0, lengths, np.inf)
        error = precision + underflow * float(scales.max(initial=0))
        for products in _products(block, unit(probes)):
            yield products * scales, error
    else:
        # −|x − p|² = 2 (x − c)·(p − c) − |x − c|² − |p − c|². With c amid the vectors, little cancels.
        centre, squares = block.centre.astype(np.float64), lengths**2
        offsets, from_origin = probes - centre, np.sqrt(centre @ centre)
        for offset, products in zip(offsets, _products(block, unit(offsets)), strict=True):
            reach = np.sqrt(offset @ offset)
            scores = 2 * reach * products - squares - (reach**2 + 2 * (offset @ centre))
            yield scores, 2 * precision * squares + 2 * reach * (precision * (reach + from_origin) + underflow)


def _products(block: Block, directions: Floats) -> Iterator[Floats]:
    vectors, wanted = block.vectors, block.rows
    if wanted is not None and len(wanted) < _GATHER_SHARE * len(vectors):
        vectors, wanted = vectors[wanted], None
    step = max(_PRODUCTS_AT_ONCE // max(len(vectors), 1), 1)
    for start in range(0, len(directions), step):
        for products in (vectors @ directions[start : start + step].astype(np.float32).T).T:
            yield products if wanted is None else products[wanted]


class _TopK:
    """The k best keys so far for one probe, with their ties and some that are yet to be dropped."""

    def __init__(self, k: int) -> None:
        self._floor = -np.inf
        self._k = self._room = k
        self._parts: list[tuple[Indices, Floats]] = []

    def add(self, keys: Indices, scores: Floats) -> None:
        self._parts.append((keys, scores))
        self._room -= len(keys)

    def floor(self) -> float:
        """Nothing below it can be among the k best. It is raised once enough has been added to repay the work."""
        if self._room <= 0:
            keys, scores = self.joined()
            self._floor = float(np.partition(scores, -self._k)[-self._k])
            kept = scores >= self._floor
            self._parts, self._room = [(keys[kept], scores[kept])], int(kept.sum()) // 2 + 1
        return self._floor

    def joined(self) -> tuple[Indices, Floats]:
        if len(self._parts) == 1:
            return self._parts[0]
        keys, scores = zip((np.empty(0, np.int64), np.empty(0)), *self._parts, strict=True)
        return np.concatenate(keys), np.concatenate(scores)
