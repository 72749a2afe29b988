"""A snapshot of one collection: a read-only transaction at REPEATABLE READ."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from lookalike_plugins.backends.postgres import change_log, wide_filters
from lookalike_plugins.backends.postgres.cache import Cache
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.index import Index, most_to_sort
from lookalike_plugins.backends.postgres.reader import PostgresReader
from lookalike_plugins.backends.postgres.scoring import Block
from lookalike_plugins.backends.postgres.session import Session, Statement
from lookalike_server.api import Arrays, Candidates, Change, Filter, Floats, Indices, View, checkpoint
from lookalike_server.api.codec import FLOAT, array_tag, text_key, unpack_vectors
from lookalike_server.api.scoring import best, leading, nothing

# With no more items than this for each that is wanted, an index saves nothing.
_FEW_PER_WANTED = 3
_BLOCK_BYTES = 2**23
# One collection's vectors may take this share of the cache.
_CACHE_SHARE = 0.25


@dataclass(frozen=True)
class _Whole:
    """All of a collection's vectors, as they were at one turnover."""

    turnover: int
    block: Block

    @property
    def nbytes(self) -> int:
        return self.block.nbytes


@dataclass(frozen=True)
class _Evaluated:
    """A wide filter as a list of keys."""

    condition: Statement

    @property
    def nbytes(self) -> int:
        return sum(len(str(value)) for value in self.condition[1])


class PostgresView(PostgresReader, View):
    def __init__(self, session: Session, name: str, header: Header, cache: Cache, effort: float) -> None:
        super().__init__(session, name, header, cache)
        self._effort = effort

    def count(self, where: Filter | None) -> int:
        if where is None:
            return self.header.count
        condition, values = self._condition(where)
        return int(
            self._session.run(f"SELECT count(*) FROM items_{self._number} item WHERE {condition}", *values)[0][0]
        )

    def nearest(self, probes: Floats, k: int, where: Filter | None, *, exact: bool = False) -> list[Candidates]:
        header = self.header
        if k <= 0 or not header.count:
            return [nothing(self.header.dimensions)] * len(probes)
        if exact or header.index is None or header.count <= _FEW_PER_WANTED * k:
            return self._closest(probes, k, self._all_blocks(where))
        shortlists, least = self._shortlists(probes, k, where)
        # Whatever the index lacks, a reply is short only of items. A zero probe is as close to one item as to any.
        is_sound = np.array([len(keys) >= least for keys in shortlists], bool) & probes.any(axis=1)
        scanned = iter(() if is_sound.all() else self._closest(probes[~is_sound], k, self._all_blocks(where)))
        return [
            self._closest(probe[None], k, self._blocks(keys))[0] if sound else next(scanned)
            for probe, keys, sound in zip(probes, shortlists, is_sound, strict=True)
        ]

    def count_lacking(self, name: str, version: str) -> int:
        return self.header.count_lacking(name, version)

    def lacking(self, name: str, version: str, start: int, limit: int) -> Indices:
        if not self.count_lacking(name, version):
            return np.empty(0, np.int64)
        # As a scalar subquery it is one look-up for each item. A join could read the whole table for each batch.
        has = f"SELECT true FROM arrays_{self._number} WHERE key = item.key AND tag = %b"
        query = f"SELECT key FROM items_{self._number} item WHERE key >= %s AND ({has}) IS NULL ORDER BY key LIMIT %s"
        return np.sort(self._session.keys(query, int(start), array_tag(name, version), limit))

    def sample(self, size: int, seed: int) -> Indices:
        keys = self.matching(None)
        return np.random.default_rng(seed).choice(keys, min(size, len(keys)), replace=False)

    def scan(self, after: str | None, limit: int, where: Filter | None) -> Indices:
        condition, values = self._condition(where)
        # With a zero byte added, a place is the least that sorts after it.
        start = b"" if after is None else text_key(after) + b"\0"
        query = f"SELECT key FROM items_{self._number} item WHERE place >= %b AND {condition} ORDER BY place LIMIT %s"
        return np.array([key for (key,) in self._session.run(query, start, *values, limit)], np.int64)

    def changes(self, since: int) -> list[Change] | None:
        return change_log.read(self._session, self.header, since)

    def model(self, name: str) -> Arrays:
        query = "SELECT content FROM arrays WHERE owner = %s AND name = %b"
        return safetensors.numpy.load(self._session.run(query, self._number, text_key(name))[0][0])

    def _condition(self, where: Filter | None) -> Statement:
        """A wide filter is evaluated once until an item changes, since searches and pages ask for it repeatedly."""
        if where is None or not wide_filters.is_wide(where):
            return wide_filters.condition(self._session, where, self.header)
        header = self.header
        namespace = header.uid, header.log_start, hashlib.sha256(ascii(where).encode()).digest()
        evaluated: _Evaluated | None = self._cache.get(namespace, [header.log_end]).get(header.log_end)
        if evaluated is None:
            evaluated = _Evaluated(wide_filters.condition(self._session, where, self.header))
            self._cache.put(namespace, {header.log_end: evaluated})
        return evaluated.condition

    def _shortlists(self, probes: Floats, k: int, where: Filter | None) -> tuple[list[Indices], int]:
        """For each probe, keys that are likely to hold its k closest. Also how many a full reply has."""
        index, count = Index.of(self._session, self.header, self._cache), self.header.count
        size, (condition, values) = index.shortlist_size(k), self._condition(where)
        if where is not None:
            # The planner would read every list for a filter that few pass.
            most = most_to_sort(size, count, self._effort)
            query = f"SELECT key FROM items_{self._number} item WHERE {condition} LIMIT {most + 1}"
            if len(keys := self._session.keys(query, *values)) <= size:
                return [keys] * len(probes), min(k, len(keys))
            if len(keys) <= most:
                return index.sort(probes, size, keys), k
        return index.scan(probes, size, (condition, values), count, self._effort), k

    def _closest(self, probes: Floats, k: int, blocks: Iterator[Block]) -> list[Candidates]:
        leaders: list[tuple[Indices, Floats]] = [(np.empty(0, np.int64), np.empty(0))] * len(probes)
        for block in blocks:
            checkpoint()
            for place, (keys, scores) in enumerate(leaders):
                new_keys, new_scores = block.contenders(self.header.spec.metric, probes[place], k)
                leaders[place] = leading(np.concatenate([keys, new_keys]), np.concatenate([scores, new_scores]), k)
        return [best(self, keys, scores, k) for keys, scores in leaders]

    def _all_blocks(self, where: Filter | None) -> Iterator[Block]:
        """A small collection is kept as one block, until its features change."""
        header = self.header
        if where is not None or not self._fits_cache(header.count):
            yield from self._blocks(self.matching(where))
            return
        namespace = header.uid, "all"
        whole = self._cache.get(namespace, [0]).get(0)
        if whole is None or whole.turnover != header.turnover:
            keys = self.matching(None)
            whole = _Whole(header.turnover, Block.of(keys, self.vectors(keys)))
            self._cache.put(namespace, {0: whole})
        yield whole.block

    def _blocks(self, keys: Indices) -> Iterator[Block]:
        # A long scan would push all else out of the cache.
        keep, dimensions = self._fits_cache(len(keys)), self.header.dimensions
        step = max(1, _BLOCK_BYTES // max(dimensions * FLOAT.itemsize, 512))
        for start in range(0, len(keys), step):
            part = keys[start : start + step]
            yield Block.of(part, unpack_vectors(self._features("vector", part, keep=keep), dimensions))

    def _fits_cache(self, count: int) -> bool:
        return count * self.header.dimensions * FLOAT.itemsize <= _CACHE_SHARE * self._cache.most_bytes
