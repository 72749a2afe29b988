"""A snapshot of one collection."""

from collections import defaultdict
from itertools import islice

import numpy as np

from lookalike_server.api import Arrays, Change, Filter, Floats, Indices, View
from lookalike_server.storage.catalogue import Header
from lookalike_server.storage.codec import text_key, unpack_arrays, unpack_item
from lookalike_server.storage.index import VectorIndex
from lookalike_server.storage.reader import LmdbReader
from lookalike_server.storage.tables import Tables


class LmdbView(LmdbReader, View):
    def __init__(self, tables: Tables, header: Header, index: VectorIndex) -> None:
        super().__init__(tables, header)
        self._index = index
        # No item meets a filter twice: these keep whole answers, and the verdicts that scans reached.
        self._matches: dict[Filter | None, Indices] = {}
        self._verdicts: defaultdict[Filter, dict[bytes, bool]] = defaultdict(dict)

    def matching(self, where: Filter | None) -> Indices:
        return self._matching(where).copy()

    def count(self, where: Filter | None) -> int:
        return self.header.count if where is None else len(self._matching(where))

    def vectors(self, keys: Indices) -> Floats:
        cached = self._index.vectors(keys)
        return super().vectors(keys) if cached is None else cached

    def nearest(self, probes: Floats, k: int, where: Filter | None, *, exact: bool = False) -> list[Indices]:
        if k <= 0 or not self.count(where):
            return [np.empty(0, np.int64) for _ in probes]
        among = None if where is None else self._matching(where)
        return self._index.nearest(self, probes, k, among, exact=exact)

    def sample(self, size: int, seed: int) -> Indices:
        keys = self._matching(None)
        return np.random.default_rng(seed).choice(keys, min(size, len(keys)), replace=False)

    def scan(self, after: str | None, limit: int, where: Filter | None) -> Indices:
        # A key with a zero byte added is the least that sorts after it.
        start = b"" if after is None else text_key(after) + b"\0"
        keys = (key.tobytes() for _, key in self._tables["ids"].entries(start))
        passing = (key for key in keys if where is None or self._passes(where, key))
        return np.fromiter(map(int.from_bytes, islice(passing, limit)), np.int64)

    def changes(self, since: int) -> list[Change] | None:
        if not self.log.reaches(since):
            return None
        return [Change(key, id_) for _, entries in self.log.commits(since) for key, id_, _ in entries]

    def model(self, name: str) -> Arrays:
        return unpack_arrays(self._tables["models"][text_key(name)])

    def _matching(self, where: Filter | None) -> Indices:
        if where not in self._matches:
            if where is not None and where in self._verdicts:
                self._matches[where] = self._select(lambda key, _: self._passes(where, key))
                del self._verdicts[where]
            else:
                self._matches[where] = super().matching(where)
        return self._matches[where]

    def _passes(self, where: Filter, key: bytes) -> bool:
        if (matches := self._matches.get(where)) is not None:
            number = int.from_bytes(key)
            row = matches.searchsorted(number)
            return bool(row < len(matches) and matches[row] == number)
        verdicts = self._verdicts[where]
        if key not in verdicts:
            verdicts[key] = where.matches(unpack_item(self._tables["items"][key]).fields)
        return verdicts[key]
