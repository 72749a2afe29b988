"""Vectors in memory, searched exactly: a float32 product with a bound on its error, then float64 for the few left."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike_plugins.backends.lmdb.caching import capacity_for
from lookalike_server.api import Floats, Indices, Metric, checkpoint, unit
from lookalike_server.api.scoring import TIE_SLACK, exact_scores, product_errors

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Matrix:
    """The first `size` rows of arrays that may have room for more.

    Appending shares the arrays and leaves these rows alone, so searches need no lock.
    `removed_at` is a revision before which the row's item had not been removed.
    `lengths` are the vectors' own, and `spreads` their squared distances from `centre`, for l2 only.
    """

    size: int
    centre: Floats | None
    keys: Indices
    removed_at: Indices
    vectors: Floats
    lengths: Floats
    spreads: Floats

    @classmethod
    def empty(cls, metric: Metric, sample: Floats, capacity: int) -> Self:
        """A matrix for vectors like those of the sample."""
        centre = sample.mean(axis=0, dtype=np.float64) if metric == "l2" else None
        return cls._allocate(centre, sample.shape[1], capacity)

    @classmethod
    def _allocate(cls, centre: Floats | None, dimensions: int, capacity: int) -> Self:
        keys, removed_at = np.empty((2, capacity), np.int64)
        lengths, spreads = np.empty((2, capacity))
        return cls(0, centre, keys, removed_at, np.empty((capacity, dimensions), np.float32), lengths, spreads)

    def appended(self, keys: Indices, vectors: Floats) -> Self:
        """With rows for these ascending keys, which are above all others. Only the newest matrix may grow."""
        size = self.size + len(keys)
        roomy = self if size <= len(self.keys) else self.only(np.arange(self.size), size)
        rows = slice(self.size, size)
        roomy.keys[rows] = keys
        roomy.removed_at[rows] = _NEVER
        roomy.vectors[rows] = vectors
        wide = vectors.astype(np.float64)
        roomy.lengths[rows] = np.sqrt(np.einsum("ij,ij->i", wide, wide))
        if self.centre is not None:
            wide -= self.centre
            roomy.spreads[rows] = np.einsum("ij,ij->i", wide, wide)
        return replace(roomy, size=size)

    def only(self, rows: Indices, expected: int) -> Self:
        """A copy of these rows, with room for more than `expected`."""
        copy = self._allocate(self.centre, self.vectors.shape[1], capacity_for(expected))
        for name in ("keys", "removed_at", "vectors", "lengths", "spreads"):
            # In its default mode, `take` would go through a second copy.
            getattr(self, name).take(rows, axis=0, out=getattr(copy, name)[: len(rows)], mode="clip")
        return replace(copy, size=len(rows))

    def locate(self, keys: Indices) -> tuple[Indices, Indices]:
        """The rows of those of the keys that are here, and the keys that are not."""
        held = self.keys[: self.size]
        if not self.size:
            return held, keys
        rows = np.minimum(held.searchsorted(keys), self.size - 1)
        found = held[rows] == keys
        return rows[found], keys[~found]

    def rows_at(self, revision: int, next_key: int) -> Indices:
        """The rows that are known to be in the snapshot of this revision."""
        stored = self.keys[: self.size].searchsorted(next_key)
        return np.flatnonzero(self.removed_at[:stored] > revision)

    def mark_removed(self, keys: Indices, revision: int) -> None:
        rows, _ = self.locate(keys)
        self.removed_at[rows] = np.minimum(self.removed_at[rows], revision)


_PRODUCTS_AT_ONCE = 2**23
_RESCORED_AT_ONCE = 256
# Below this share of the matrix, copying out the wanted rows beats multiplying them all.
_GATHER_SHARE = 1 / 8


def contenders(matrix: Matrix, rows: Indices, probes: Floats, k: int) -> Iterator[tuple[Indices, Floats]]:
    """For each probe, the keys and exact scores of all the ascending rows that may be among its k closest."""
    probes = np.asarray(probes, np.float64)
    for probe, shortlist in zip(probes, _shortlists(matrix, rows, probes, k), strict=True):
        checkpoint()
        yield matrix.keys[shortlist], _scores_of_rows(matrix, shortlist, probe)


def _shortlists(matrix: Matrix, rows: Indices, probes: Floats, k: int) -> Iterator[Indices]:
    if len(rows) <= k:
        yield from (rows for _ in probes)
        return
    wanted = slice(matrix.size) if len(rows) == matrix.size else rows
    lengths = matrix.lengths[wanted]
    errors = product_errors(lengths, probes.shape[1])
    if matrix.centre is None:
        scales = 1 / np.where(lengths > 0, lengths, np.inf)
        errors = errors * scales + TIE_SLACK
        for products in _products(matrix, wanted, unit(probes)):
            yield rows[_may_be_best(products * scales, errors, k)]
    else:
        # −|x − p|² = 2 x·(p − c) − |x − c|² + a constant. With c amid the vectors, little cancels.
        spreads = matrix.spreads[wanted]
        offsets = probes - matrix.centre
        reaches = np.linalg.norm(offsets, axis=1)
        for reach, products in zip(reaches, _products(matrix, wanted, unit(offsets)), strict=True):
            slack = 2 * reach * errors + TIE_SLACK * (spreads + reach**2)
            yield rows[_may_be_best(2 * reach * products - spreads, slack, k)]


def _products(matrix: Matrix, wanted: Indices | slice, directions: Floats) -> Iterator[Floats]:
    vectors = matrix.vectors[: matrix.size]
    if not isinstance(wanted, slice) and len(wanted) < _GATHER_SHARE * matrix.size:
        vectors, wanted = vectors[wanted], slice(None)
    step = max(_PRODUCTS_AT_ONCE // len(vectors), 1)
    for start in range(0, len(directions), step):
        for products in (vectors @ directions[start : start + step].astype(np.float32).T).T:
            yield products[wanted]


def _may_be_best(scores: Floats, errors: Floats, k: int) -> Indices:
    at_least = scores - errors
    at_least.partition(-k)
    return np.flatnonzero(scores + errors >= at_least[-k])


def _scores_of_rows(matrix: Matrix, rows: Indices, probe: Floats) -> Floats:
    metric: Metric = "cosine" if matrix.centre is None else "l2"
    parts = (
        matrix.vectors[rows[start : start + _RESCORED_AT_ONCE]] for start in range(0, len(rows), _RESCORED_AT_ONCE)
    )
    return np.concatenate([np.empty(0), *(exact_scores(metric, part, probe) for part in parts)])
