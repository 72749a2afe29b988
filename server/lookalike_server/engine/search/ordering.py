"""Joins judged items, the ranker's candidates and everything else into one order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lookalike_server.api import Floats, Indices, Probe, Query
from lookalike_server.engine.search.ranking import Scored
from lookalike_server.engine.search.request import Hit
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.search.thinning import Thinner

_FIRST_STAGE = 256
# Once this share of a stage is of groups already seen, filtering those out beats reading on.
_MOSTLY = 31 / 32


@dataclass(frozen=True)
class Ordering:
    """Hits are made as they are asked for. Their order never depends on how many are."""

    retriever: Retriever
    query: Query
    min_similarity: float
    thinner: Thinner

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
        # Later stages keep the first one's drop, so that a score does not depend on which groups were skipped.
        drop = 0.0
        for keys, similarities in self._stages(pool.keys):
            stage = self._by_similarity(keys, similarities, front)
            drop += _gap(floor, float(stage.scores.max()) - drop)
            scores = stage.scores.astype(np.float64) - drop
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
        """The items past the pool, with their similarities to each example.

        Each stage is planned once all before it have been thinned, so `limit` and `offset` cannot change it.
        """
        retriever, thinner, size = self.retriever, self.thinner, _FIRST_STAGE
        while size <= len(given):
            size *= 4
        while True:
            keys = np.unique(np.concatenate(retriever.nearest([Probe(each, size) for each in self.query.examples])))
            similarities = self._similarities(keys)
            exhausted = len(keys) < size
            # An item that no probe reached may be as close to each example as its size-th, so only better are sure.
            bar = -np.inf if exhausted else self._overall(np.partition(similarities, -size)[:, -size])
            fresh = (self._overall(similarities) > bar) & ~np.isin(keys, given)
            shown, repeats = thinner.shown, thinner.repeats
            if fresh.any():
                yield keys[fresh], similarities[:, fresh]
                given = np.concatenate([given, keys[fresh]])
            # A shortlist for another measure may have missed some, so then it takes a stage with none to stop.
            any_left = not retriever.follows_index and (self._overall(similarities)[fresh] >= self.min_similarity).any()
            if exhausted or (bar < self.min_similarity and not any_left):
                return
            repeats = thinner.repeats - repeats
            if repeats and repeats >= _MOSTLY * (thinner.shown - shown):
                # The index then skips whole groups, so stages need hardly grow.
                size = _FIRST_STAGE if retriever is self.retriever else size + size // 8
                retriever = self.retriever.narrowed(thinner.other_groups())
            else:
                size *= 4

    def _sorted(self, block: Scored, wanted: int) -> Iterator[Hit]:
        order = np.argsort(-block.scores, kind="stable")
        losses = -block.scores[order]
        start, step = 0, min(max(wanted, 16), 1024)
        while start < len(order):
            # Equal scores are read together, so that ids can break the tie.
            stop = int(np.searchsorted(losses, losses[min(start + step, len(order)) - 1], side="right"))
            hits = sorted(self.read(block, order[start:stop]), key=lambda hit: (-hit.score, hit.item.id))
            yield from filter(self.thinner.keeps, hits)
            start, step = stop, min(2 * step, 1024)

    def read(self, block: Scored, places: Indices) -> list[Hit]:
        """The hits at these places in a block, but for those that are not similar enough."""
        similarities = self._overall(self._similarities(block.keys[places]))
        similar = similarities >= self.min_similarity
        places, keys = places[similar], block.keys[places[similar]]
        columns = [
            keys.tolist(),
            self.retriever.items(keys),
            block.scores[places].tolist(),
            similarities[similar].tolist(),
        ]
        if block.example_scores is not None and block.fronts is not None:
            columns += [block.example_scores.T[places].tolist(), block.fronts[places].tolist()]
        return list(map(Hit, *columns))


def _gap(upper: float, lower: float) -> float:
    """How far two scores must be moved apart for `upper` to be the higher."""
    return 0.0 if upper > lower else lower - upper + 1e-9 * max(1.0, abs(upper), abs(lower))
