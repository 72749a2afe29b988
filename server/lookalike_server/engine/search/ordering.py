"""Joins judged items, the ranker's candidates and everything else into one order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from lookalike_server.api import Floats, Indices, Probe, Query
from lookalike_server.engine.search.ranking import Scored
from lookalike_server.engine.search.request import Hit
from lookalike_server.engine.search.retrieval import Retriever

_FIRST_STAGE = 256


@dataclass(frozen=True)
class Ordering:
    """Hits are made as they are asked for. Their order never depends on how many are."""

    retriever: Retriever
    query: Query
    min_similarity: float

    def hits(self, relevant: Indices, pool: Scored, wanted: int) -> Iterator[Hit]:
        """`wanted` is only a hint, of how many to read at once."""
        floor = pool.scores.min(initial=np.inf)
        if len(relevant):
            first = self._by_similarity(relevant, self._similarities(relevant), front=0)
            lift = _gap(first.scores.min(), pool.scores.max(initial=-np.inf))
            yield from self._sorted(replace(first, scores=first.scores + lift), wanted)
            floor = min(floor, first.scores.min() + lift)
        yield from self._sorted(pool, wanted)
        front = 1 if pool.fronts is None else int(pool.fronts.max()) + 1
        for keys, similarities in self._stages(pool.keys):
            stage = self._by_similarity(keys, similarities, front)
            scores = stage.scores - _gap(floor, stage.scores.max())
            yield from self._sorted(replace(stage, scores=scores), wanted)
            floor = scores.min()

    def _similarities(self, keys: Indices) -> Floats:
        return self.retriever.similarities(self.query.examples, keys)

    def _overall(self, similarities: Floats) -> Floats:
        """To the closest `like` example, or the farthest `all_of` one."""
        overall: Floats = similarities.max(axis=0) if self.query.mode == "like" else similarities.min(axis=0)
        return overall

    def _by_similarity(self, keys: Indices, similarities: Floats, front: int) -> Scored:
        if self.query.mode == "like":
            return Scored(keys, self._overall(similarities))
        return Scored(keys, self._overall(similarities), similarities, np.full(len(keys), front))

    def _stages(self, given: Indices) -> Iterator[tuple[Indices, Floats]]:
        """The items past the pool, with their similarities to each example, in stages of fixed sizes."""
        for stage in count():
            size = _FIRST_STAGE * 4**stage
            if size <= len(given):
                continue
            keys = np.unique(
                np.concatenate(self.retriever.nearest([Probe(example, size) for example in self.query.examples]))
            )
            similarities = self._similarities(keys)
            exhausted = len(keys) < size
            # An item that no probe reached may be as close to each example as its size-th, so only better are sure.
            bar = -np.inf if exhausted else self._overall(np.partition(similarities, -size)[:, -size])
            fresh = (self._overall(similarities) > bar) & ~np.isin(keys, given)
            if fresh.any():
                yield keys[fresh], similarities[:, fresh]
                given = np.concatenate([given, keys[fresh]])
            # A shortlist for another measure may have missed some, so then it takes a stage with none to stop.
            any_left = (
                not self.retriever.follows_index and (self._overall(similarities)[fresh] >= self.min_similarity).any()
            )
            if exhausted or (bar < self.min_similarity and not any_left):
                return

    def _sorted(self, block: Scored, wanted: int) -> Iterator[Hit]:
        order = np.argsort(-block.scores, kind="stable")
        losses = -block.scores[order]
        start, step = 0, min(max(wanted, 16), 1024)
        while start < len(order):
            # Equal scores are read together, so that ids can break the tie.
            stop = int(np.searchsorted(losses, losses[min(start + step, len(order)) - 1], side="right"))
            yield from sorted(self.read(block, order[start:stop]), key=lambda hit: (-hit.score, hit.item.id))
            start, step = stop, min(2 * step, 1024)

    def read(self, block: Scored, places: Indices) -> list[Hit]:
        """The hits at these places in a block, but for those that are not similar enough."""
        similarities = self._overall(self._similarities(block.keys[places]))
        similar = similarities >= self.min_similarity
        places, keys = places[similar], block.keys[places[similar]]
        columns = [
            keys.tolist(),
            self.retriever.view.items(keys),
            block.scores[places].tolist(),
            similarities[similar].tolist(),
        ]
        if block.example_scores is not None and block.fronts is not None:
            columns += [block.example_scores.T[places].tolist(), block.fronts[places].tolist()]
        return list(map(Hit, *columns))


def _gap(upper: float, lower: float) -> float:
    """How far two scores must be moved apart for `upper` to be the higher."""
    return 0.0 if upper > lower else lower - upper + 1e-9 * max(1.0, abs(upper), abs(lower))
