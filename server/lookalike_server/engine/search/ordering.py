"""Joins judged items, the ranker's candidates and everything else into one order."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from lookalike_server.api import FeatureBatch, Floats, Indices, Probe
from lookalike_server.engine.search.request import Hit
from lookalike_server.engine.search.retrieval import Retriever

_FIRST_STAGE = 256


@dataclass(frozen=True)
class Ordering:
    """Hits are made as they are asked for. Their order never depends on how many are."""

    retriever: Retriever
    examples: FeatureBatch
    min_similarity: float

    def hits(self, relevant: Indices, pool: Indices, scores: Floats, wanted: int) -> Iterator[Hit]:
        """`wanted` is only a hint, of how many to read at once."""
        blocks = [(relevant, self._similarity(relevant)), (pool, scores)]
        if len(relevant):
            # Without a pool, later stages keep below the judged by themselves.
            top = scores.max() if len(pool) else -np.inf
            blocks[0] = relevant, blocks[0][1] + _gap(blocks[0][1].min(), top)
        floor = np.inf
        for keys, block_scores in blocks:
            yield from self._sorted(keys, block_scores, wanted)
            floor = block_scores.min(initial=floor)
        for keys, similarities in self._stages(pool):
            block_scores = similarities - _gap(floor, similarities.max())
            yield from self._sorted(keys, block_scores, wanted)
            floor = block_scores.min()

    def _similarity(self, keys: Indices) -> Floats:
        closest: Floats = self.retriever.similarities(self.examples, keys).max(axis=0)
        return closest

    def _stages(self, pool: Indices) -> Iterator[tuple[Indices, Floats]]:
        """The items past the pool, by similarity, in stages of fixed sizes."""
        given = pool
        for stage in count():
            size = _FIRST_STAGE * 4**stage
            if size <= len(pool):
                continue
            found = self.retriever.nearest([Probe(example, size) for example in self.examples])
            keys = np.unique(np.concatenate(found))
            similarities = self._similarity(keys)
            exhausted = len(keys) < size
            # An item that no probe reached may be as close as the size-th best, so only those above it are sure.
            bar = -np.inf if exhausted else np.partition(similarities, -size)[-size]
            fresh = (similarities > bar) & ~np.isin(keys, given)
            if fresh.any():
                yield keys[fresh], similarities[fresh]
                given = np.concatenate([given, keys[fresh]])
            if exhausted or bar < self.min_similarity:
                return

    def _sorted(self, keys: Indices, scores: Floats, wanted: int) -> Iterator[Hit]:
        order = np.argsort(-scores, kind="stable")
        keys, losses = keys[order], -scores[order]
        start, step = 0, min(max(wanted, 16), 1024)
        while start < len(keys):
            # Equal scores are read together, so that ids can break the tie.
            stop = int(np.searchsorted(losses, losses[min(start + step, len(keys)) - 1], side="right"))
            chunk = keys[start:stop]
            columns = (
                chunk.tolist(),
                self.retriever.view.items(chunk),
                (-losses[start:stop]).tolist(),
                self._similarity(chunk).tolist(),
            )
            hits = [hit for hit in map(Hit, *columns) if hit.similarity >= self.min_similarity]
            yield from sorted(hits, key=lambda hit: (-hit.score, hit.item.id))
            start, step = stop, min(2 * step, 1024)


def _gap(upper: float, lower: float) -> float:
    """How far two scores must be moved apart for `upper` to be the higher."""
    return 0.0 if upper > lower else lower - upper + 1e-9 * max(1.0, abs(upper), abs(lower))
