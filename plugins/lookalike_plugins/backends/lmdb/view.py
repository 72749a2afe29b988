"""A snapshot of one collection, and the caches that all its snapshots share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from lookalike_plugins.backends.lmdb.filters.filter_index import FilterIndex
from lookalike_plugins.backends.lmdb.filters.selection import Selection
from lookalike_plugins.backends.lmdb.index.approximate import approximate_nearest
from lookalike_plugins.backends.lmdb.index.exact import ExactIndex
from lookalike_plugins.backends.lmdb.index.keeper import IndexKeeper
from lookalike_plugins.backends.lmdb.index.scanning import scan
from lookalike_plugins.backends.lmdb.store.catalogue import Header
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_plugins.backends.lmdb.store.tables import Tables, number_key
from lookalike_plugins.backends.lmdb.store.vector_blocks import RecentVectors
from lookalike_server.api import Arrays, Candidates, Filter, Floats, Indices, checkpoint
from lookalike_server.api.codec import key_after, text_key, unpack_arrays
from lookalike_server.api.exact import index_helps
from lookalike_server.api.scoring import best, nothing
from lookalike_server.api.storage import BaseView


@dataclass
class Caches:
    """Views of any revision share them, from many threads. All can be made again from the store."""

    exact: ExactIndex
    approximate: IndexKeeper
    filters: FilterIndex


# Reading an item's id costs as much as passing over so many in order.
_IDS_PER_ITEM = 6
_IDS_AT_ONCE = 1024


class LmdbView(LmdbReader, BaseView):
    def __init__(self, tables: Tables, header: Header, caches: Caches) -> None:
        super().__init__(tables, header)
        self._caches = caches
        self._index = caches.approximate.serving(header.revision)
        self._selections: dict[Filter | None, Selection] = {}
        self._recent = RecentVectors(self.blocks)

    def matching(self, where: Filter | None) -> Indices:
        return self._select(where).keys.copy()

    def count(self, where: Filter | None) -> int:
        return self.header.count if where is None else self._select(where).count

    def vectors(self, keys: Indices) -> Floats:
        cached = self._caches.exact.vectors(keys)
        return self._recent.read(keys) if cached is None else cached

    def nearest(self, probes: Floats, k: int, where: Filter | None, *, exact: bool = False) -> list[Candidates]:
        count = self.count(where)
        if k <= 0 or not count:
            return [nothing(self.header.dimensions)] * len(probes)
        caches = self._caches
        among = None if where is None else self._select(where)
        is_large = self._index is not None or caches.approximate.wants_index(self.header)
        if is_large and not exact and index_helps(count, k):
            self._index = caches.approximate.for_search(self, self._index)
            if self._index is not None:
                caches.exact.free()
                return approximate_nearest(self._index, self, probes, k, among, lambda: self._select(None))
        keys = None if among is None else among.keys
        if is_large:
            return [best(self, *found, k) for found in scan(self, probes, k, keys)]
        return caches.exact.nearest(self, probes, k, keys)

    def scan(self, after: str | None, limit: int, where: Filter | None) -> Indices:
        start = key_after(after)
        keys = (int.from_bytes(key) for _, key in self._tables["ids"].entries(start))
        if where is None:
            return np.fromiter(islice(keys, limit), np.int64)
        return np.fromiter(islice(self._in_order(self._select(where), start, keys, limit), limit), np.int64)

    def model(self, name: str) -> Arrays:
        return unpack_arrays(self._tables["models"][text_key(name)])

    def _keys_without(self, tag: bytes, start: int, limit: int) -> Indices:
        # Both tables are in order of key, and only items have arrays.
        having = self._array_column(tag).keys(start)
        next_having = next(having, None)
        found: list[int] = []
        for key in map(int.from_bytes, self._tables["items"].keys(number_key(start))):
            if len(found) == limit:
                break
            if key == next_having:
                next_having = next(having, None)
            else:
                found.append(key)
        return np.array(found, np.int64)

    def _read_log(self, since: int) -> Iterator[memoryview]:
        return (packed for _, packed in self._tables["changes"].entries(number_key(since + 1)))

    def _select(self, where: Filter | None) -> Selection:
        if where not in self._selections:
            self._selections[where] = self._caches.filters.select(self, where)
        return self._selections[where]

    def _in_order(self, selection: Selection, start: bytes, keys: Iterator[int], limit: int) -> Iterator[int]:
        """The selected among `keys`, which are those of all ids from `start` on. If they are few, it sorts them."""
        if _IDS_PER_ITEM * selection.count**2 <= min(limit, selection.count) * self.header.count:
            named = []
            for first in range(0, selection.count, _IDS_AT_ONCE):
                checkpoint()
                part = selection.keys[first : first + _IDS_AT_ONCE]
                named += list(zip([text_key(item.id) for item in self.items(part)], part.tolist(), strict=True))
            yield from (key for name, key in sorted(named) if name >= start)
        else:
            while len(part := np.fromiter(islice(keys, _IDS_AT_ONCE), np.int64)):
                checkpoint()
                yield from part[selection.holds(part)].tolist()
