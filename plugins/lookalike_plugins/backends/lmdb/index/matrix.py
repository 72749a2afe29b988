"""A collection's vectors in memory, which grow while searches read them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike_plugins.backends.lmdb.caching import capacity_for
from lookalike_server.api import Floats, Indices, Metric
from lookalike_server.api.exact import Block, centre_of, lengths_from

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Matrix:
    """The first `size` rows of arrays that may have room for more.

    Appending shares the arrays and leaves these rows alone, so searches need no lock.
    `removed_at` is a revision before which the row's item had not been removed.
    The other fields are those of a `Block`.
    """

    size: int
    centre: Floats | None
    keys: Indices
    removed_at: Indices
    vectors: Floats
    lengths: Floats

    @classmethod
    def empty(cls, metric: Metric, sample: Floats, capacity: int) -> Self:
        """A matrix for vectors like those of the sample."""
        return cls._allocate(centre_of(metric, sample), sample.shape[1], capacity)

    @classmethod
    def _allocate(cls, centre: Floats | None, dimensions: int, capacity: int) -> Self:
        keys, removed_at = np.empty((2, capacity), np.int64)
        return cls(0, centre, keys, removed_at, np.empty((capacity, dimensions), np.float32), np.empty(capacity))

    def appended(self, keys: Indices, vectors: Floats) -> Self:
        """With rows for these ascending keys, which are above all others. Only the newest matrix may grow."""
        size = self.size + len(keys)
        roomy = self if size <= len(self.keys) else self.only(np.arange(self.size), size)
        rows = slice(self.size, size)
        roomy.keys[rows] = keys
        roomy.removed_at[rows] = _NEVER
        roomy.vectors[rows] = vectors
        roomy.lengths[rows] = lengths_from(self.centre, vectors)
        return replace(roomy, size=size)

    def only(self, rows: Indices, expected: int) -> Self:
        """A copy of these rows, with room for more than `expected`."""
        copy = self._allocate(self.centre, self.vectors.shape[1], capacity_for(expected))
        for name in ("keys", "removed_at", "vectors", "lengths"):
            # In its default mode, `take` would go through a second copy.
            getattr(self, name).take(rows, axis=0, out=getattr(copy, name)[: len(rows)], mode="clip")
        return replace(copy, size=len(rows))

    def block(self, rows: Indices) -> Block:
        """For a search of these ascending rows."""
        held, wanted = slice(self.size), None if len(rows) == self.size else rows
        return Block(self.keys[held], self.vectors[held], self.lengths[held], self.centre, wanted)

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
