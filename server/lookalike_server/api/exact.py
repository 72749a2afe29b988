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
_CENTRE_SAMPLE = 64
_PRODUCTS_AT_ONCE = 2**21
_RESCORED_AT_ONCE = 256
# Below this share of a block, copying out the wanted rows beats multiplying them all.
_GATHER_SHARE = 1 / 8


def index_helps(count: int, k: int) -> bool:
    """With only a few items for each that is wanted, an approximate index saves nothing."""
    return count > FEW_PER_WANTED * k


@dataclass(frozen=True, eq=False)
class Block:
    """Vectors, with what every search of them needs. vectors: (items, dimensions). keys, lengths, spreads: (items,).

    For l2, `centre` is a point amid the vectors and `spreads` are their squared distances from it.
    For cosine, `centre` is None and `spreads` are not used. If `rows` is given, only those are searched.
    """

    keys: Indices
    vectors: Floats
    lengths: Floats
    spreads: Floats
    centre: Floats | None
    rows: Indices | None = None

    @classmethod
    def of(cls, metric: Metric, keys: Indices, vectors: Floats) -> Self:
        return cls.around(centre_of(metric, vectors), keys, vectors)

    @classmethod
    def around(cls, centre: Floats | None, keys: Indices, vectors: Floats) -> Self:
        squares = _squares(vectors)
        return cls(keys, vectors, np.sqrt(squares), squares if centre is None else _squares(vectors - centre), centre)

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.vectors.nbytes + self.lengths.nbytes + self.spreads.nbytes


def centre_of(metric: Metric, vectors: Floats) -> Floats | None:
    sample = vectors[:: len(vectors) // _CENTRE_SAMPLE + 1]
    return sample.mean(axis=0, dtype=np.float64).astype(np.float32) if metric == "l2" else None


def closest(metric: Metric, blocks: Iterable[Block], probes: Floats, k: int) -> list[tuple[Indices, Floats]]:
    """For each probe, the keys and exact scores of its k closest and of all that tie with them, in no set order."""
    probes = np.asarray(probes, np.float64)
    leaders = [_Leaders(k) for _ in probes]
    for block in blocks:
        for probe, found, (scores, errors) in zip(probes, leaders, _estimates(block, probes), strict=True):
            checkpoint()
            floor = found.floor
            if floor == -np.inf and len(scores) > k:
                floor = np.partition(scores - errors, -k)[-k]
            hopeful: Indices = np.flatnonzero(scores + errors >= floor)
            if block.rows is not None:
                hopeful = block.rows[hopeful]
            for start in range(0, len(hopeful), _RESCORED_AT_ONCE):
                rows = hopeful[start : start + _RESCORED_AT_ONCE]
                found.add(block.keys[rows], exact_scores(metric, block.vectors[rows], probe))
    return [found.trimmed() for found in leaders]


def _estimates(block: Block, probes: Floats) -> Iterator[tuple[Floats, Floats]]:
    """For each probe, the scores of the block's rows from a float32 product, and the most by which each is off."""
    wanted = slice(None) if block.rows is None else block.rows
    lengths, dimensions = block.lengths[wanted], probes.shape[1]
    # Covers the rounding of the product, of the lengths and spreads, and of `exact_scores`.
    precision = 2 * (dimensions + 8) * _EPSILON
    product_errors = precision * lengths + dimensions * _UNDERFLOW
    if block.centre is None:
        scales = 1 / np.where(lengths > 0, lengths, np.inf)
        errors = product_errors * scales
        for products in _products(block, unit(probes)):
            yield products * scales, errors
    else:
        # −|x − p|² = 2 (x − c)·(p − c) − |x − c|² − |p − c|². With c amid the vectors, little cancels.
        spreads, offsets = block.spreads[wanted], probes - block.centre
        for offset, products in zip(offsets, _products(block, unit(offsets)), strict=True):
            reach = np.linalg.norm(offset)
            scores = 2 * reach * products - spreads - (reach**2 + 2 * (offset @ block.centre))
            yield scores, 2 * reach * product_errors + precision * (spreads + reach**2)


def _products(block: Block, directions: Floats) -> Iterator[Floats]:
    vectors, wanted = block.vectors, block.rows
    if wanted is not None and len(wanted) < _GATHER_SHARE * len(vectors):
        vectors, wanted = vectors[wanted], None
    step = max(_PRODUCTS_AT_ONCE // max(len(vectors), 1), 1)
    for start in range(0, len(directions), step):
        for products in (vectors @ directions[start : start + step].astype(np.float32).T).T:
            yield products if wanted is None else products[wanted]


def _squares(vectors: Floats) -> Floats:
    """The squared lengths, as precise as float32 is at any magnitude."""
    squares: Floats = np.einsum("ij,ij->i", vectors, vectors).astype(np.float64)
    if (extreme := (squares < _LEAST_SQUARE) | (squares > _MOST_SQUARE)).any():
        squares[extreme] = np.einsum("ij,ij->i", vectors[extreme], vectors[extreme], dtype=np.float64)
    return squares


class _Leaders:
    """The best so far. Nothing below `floor` can be among the k best."""

    def __init__(self, k: int) -> None:
        self.floor = np.float64(-np.inf)
        self._k = self._room = k
        self._keys: list[Indices] = [np.empty(0, np.int64)]
        self._scores: list[Floats] = [np.empty(0)]

    def add(self, keys: Indices, scores: Floats) -> None:
        self._keys.append(keys)
        self._scores.append(scores)
        self._room -= len(keys)
        if self._room <= 0:
            self.trimmed()

    def trimmed(self) -> tuple[Indices, Floats]:
        if len(self._keys) > 1:
            keys, scores = np.concatenate(self._keys), np.concatenate(self._scores)
            if len(keys) >= self._k:
                self.floor = np.partition(scores, -self._k)[-self._k]
                keys, scores = keys[scores >= self.floor], scores[scores >= self.floor]
            self._keys, self._scores, self._room = [keys], [scores], len(keys) // 2
        return self._keys[0], self._scores[0]
