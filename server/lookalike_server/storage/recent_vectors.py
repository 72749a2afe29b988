"""The vectors that one view has read: a search asks for the same few several times."""

import numpy as np

from lookalike_server.api import Floats, Indices
from lookalike_server.storage.vector_blocks import VectorBlocks

_MOST_BYTES = 2**23


class RecentVectors:
    def __init__(self, blocks: VectorBlocks) -> None:
        self._blocks = blocks
        self._rows: dict[int, int] = {}
        self._vectors: Floats = np.empty((0, blocks.dimensions), np.float32)

    def read(self, keys: Indices) -> Floats:
        room = _MOST_BYTES // max(4 * self._blocks.dimensions, 256)
        if len(keys) > room:
            return self._blocks.read(keys)
        if len(self._rows) + len(keys) > room:
            self._rows.clear()
        rows, wanted = self._rows, np.asarray(keys).tolist()
        if new := [key for key in dict.fromkeys(wanted) if key not in rows]:
            start, stop = len(rows), len(rows) + len(new)
            if stop > len(self._vectors):
                held, self._vectors = (
                    self._vectors,
                    np.empty((min(2 * stop, room), self._blocks.dimensions), np.float32),
                )
                self._vectors[:start] = held[:start]
            self._vectors[start:stop] = self._blocks.read(np.array(new))
            rows.update(zip(new, range(start, stop), strict=True))
        return self._vectors.take([rows[key] for key in wanted], axis=0)
