"""Exact search over a copy of a small collection's vectors in memory."""

import threading

import numpy as np

from lookalike_plugins.backends.lmdb.caching import capacity_for
from lookalike_plugins.backends.lmdb.index.matrix import Matrix
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Candidates, Floats, Indices
from lookalike_server.api.exact import Block, closest
from lookalike_server.api.scoring import best


class ExactIndex:
    """Follows the newest snapshot that has searched it.

    A key's vector never changes, so older snapshots use the same rows, and read from LMDB any it lacks.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._matrix: Matrix | None = None
        self._revision = 0
        self._next_key = 0

    def vectors(self, keys: Indices) -> Floats | None:
        matrix = self._matrix
        if matrix is None:
            return None
        rows, missing = matrix.locate(np.asarray(keys, np.int64))
        return None if len(missing) else matrix.vectors.take(rows, axis=0)

    def free(self) -> None:
        if self._matrix is not None:
            with self._lock:
                self._matrix, self._revision, self._next_key = None, 0, 0

    def nearest(self, snapshot: LmdbReader, probes: Floats, k: int, among: Indices | None) -> list[Candidates]:
        """As `View.nearest`, among the given ascending keys or else the whole snapshot; never among none."""
        blocks = self._blocks(snapshot, among)
        return [best(snapshot, *found, k) for found in closest(snapshot.header.spec.metric, blocks, probes, k)]

    def _blocks(self, snapshot: LmdbReader, among: Indices | None) -> list[Block]:
        """Together they hold just the items to be searched."""
        header = snapshot.header
        matrix = self._catch_up(snapshot)
        if among is None:
            rows = matrix.rows_at(header.revision, header.next_key)
            if len(rows) == header.count:
                return [matrix.block(rows)]
            among = snapshot.keys()
        rows, missing = matrix.locate(among)
        if not len(missing):
            return [matrix.block(rows)]
        return [matrix.block(rows), Block.of(header.spec.metric, missing, snapshot.blocks.read(missing))]

    def _catch_up(self, snapshot: LmdbReader) -> Matrix:
        header = snapshot.header
        with self._lock:
            matrix = self._matrix
            if matrix is not None:
                if header.revision <= self._revision:
                    return matrix
                matrix = self._without_removed(matrix, snapshot)
            for keys, vectors in snapshot.blocks.batches(self._next_key):
                if matrix is None:
                    matrix = Matrix.empty(header.spec.metric, vectors, capacity_for(header.count))
                matrix = matrix.appended(keys, vectors)
            assert matrix is not None, "an empty snapshot is never searched"
            self._matrix, self._revision, self._next_key = matrix, header.revision, header.next_key
            return matrix

    def _without_removed(self, matrix: Matrix, snapshot: LmdbReader) -> Matrix | None:
        """Marks the rows removed since the last snapshot, and sheds them once they are the majority."""
        header = snapshot.header
        if snapshot.log.reaches(self._revision):
            for revision, entries in snapshot.log.commits(self._revision):
                if removed := [key for key, _, is_removed in entries if is_removed]:
                    matrix.mark_removed(np.array(removed), revision)
        else:
            gone = np.setdiff1d(matrix.keys[: matrix.size], snapshot.keys(), assume_unique=True)
            matrix.mark_removed(gone, self._revision + 1)
        rows = matrix.rows_at(header.revision, header.next_key)
        if not len(rows):
            return None
        return matrix.only(rows, header.count) if 2 * len(rows) < matrix.size else matrix
