"""Applies filters without decoding every item."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from typing import Generic, Protocol, TypeVar

import numpy as np
from cachetools import LRUCache

from lookalike_plugins.backends.lmdb.caching import Turn
from lookalike_plugins.backends.lmdb.filters.column import Column
from lookalike_plugins.backends.lmdb.filters.evaluation import in_batches, leaves, on_columns
from lookalike_plugins.backends.lmdb.filters.roster import Roster
from lookalike_plugins.backends.lmdb.filters.selection import Mask, Selection
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_server.api import Filter, Indices, checkpoint

COLUMN_BYTES = 256 * 2**20
SELECTION_BYTES = 48 * 2**20
# A filter on more fields gets no lasting columns, which would push all others out.
MOST_FIELDS = 16
# With so few conditions, putting a filter to each item beats making columns for it alone.
_FEW_CONDITIONS = 8
_MOST_CACHED = 2048
_DECODED_AT_ONCE = 512
# With so few changes, mending an earlier answer beats going through the columns.
_FEW_CHANGES = 128


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Value = TypeVar("_Value", bound=_Sized)


class _Cache(Generic[_Value]):
    """Keeps what was used last, up to a number of bytes."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._lock = threading.Lock()
        self._values: LRUCache[tuple[Roster, str], _Value] = LRUCache(
            budget, lambda value: max(value.nbytes, budget // _MOST_CACHED)
        )

    def get(self, roster: Roster, name: str) -> _Value | None:
        with self._lock:
            return self._values.get((roster, name))

    def put(self, roster: Roster, name: str, value: _Value) -> None:
        with self._lock:
            try:
                self._values[roster, name] = value
            except ValueError:
                # It has outgrown the whole budget.
                self._values.pop((roster, name), None)

    def forget(self, roster: Roster | None) -> None:
        with self._lock:
            for key in [key for key in self._values if key[0] is roster]:
                del self._values[key]


class FilterMemory:
    """What all of a store's collections share."""

    def __init__(self) -> None:
        self.columns = _Cache[Column](COLUMN_BYTES)
        self.selections = _Cache[Selection](SELECTION_BYTES)


class FilterIndex:
    """One collection's roster, columns and recent answers. Each is made on first use.

    They follow the newest snapshot that used them. An older one decodes the items that have changed since.
    """

    def __init__(self, memory: FilterMemory) -> None:
        self._memory = memory
        self._roster: Roster | None = None
        self._roster_lock = threading.Lock()
        self._building = Turn()
        self._too_large: LRUCache[frozenset[str], None] = LRUCache(8)

    def select(self, snapshot: LmdbReader, where: Filter | None) -> Selection:
        header = snapshot.header
        roster = self._caught_up(snapshot)
        if header.revision < roster.first_revision:
            keys = LmdbReader.matching(snapshot, where)
            return Selection(keys, np.ones(len(keys), bool), header.revision, header.next_key)
        # Filters compare by identity, and their text tells 1 from True and "1".
        name = hashlib.sha256(ascii(where).encode()).hexdigest()
        earlier = self._memory.selections.get(roster, name)
        if earlier is not None and earlier.revision == header.revision:
            return earlier
        keys = roster.keys(snapshot)
        mask, unsure = self._draft(snapshot, roster, keys, where, earlier)
        for rows in _slices(unsure):
            found = snapshot.fields(keys[rows])
            mask[rows] = [fields is not None and (where is None or where.matches(fields)) for fields in found]
        selection = Selection(keys, mask, header.revision, header.next_key)
        if earlier is None or earlier.revision < header.revision:
            self._memory.selections.put(roster, name, selection)
        return selection

    def follow(self, snapshot: LmdbReader) -> None:
        """Takes in a write before the log can forget it."""
        if (roster := self._roster) is not None:
            roster.catch_up(snapshot)

    def free(self) -> None:
        roster, self._roster = self._roster, None
        self._memory.columns.forget(roster)
        self._memory.selections.forget(roster)

    def _caught_up(self, snapshot: LmdbReader) -> Roster:
        with self._roster_lock:
            roster = self._roster
            if roster is None or not roster.catch_up(snapshot):
                self.free()
                self._roster = roster = Roster(snapshot)
            return roster

    def _draft(
        self, snapshot: LmdbReader, roster: Roster, keys: Indices, where: Filter | None, earlier: Selection | None
    ) -> tuple[Mask, Indices]:
        """A verdict for each row, and the rows for which it may be wrong."""
        revision, size = snapshot.header.revision, len(keys)
        mended, stale = np.zeros(size, bool), None
        if earlier is not None and where is not None:
            mended[: len(earlier.mask)] = earlier.mask[:size]
            stale = roster.changed(min(earlier.revision, revision), len(earlier.mask), size)
            if len(stale) <= _FEW_CHANGES:
                return mended, stale
        mask = roster.alive(size)
        unsure: Indices = np.empty(0, np.int64)
        if where is not None:
            fields = [leaf.field for leaf in leaves(where)]
            columns = self._columns(snapshot, roster, keys, frozenset(fields))
            if columns is None:
                rows = np.arange(size) if stale is None else stale
                if len(fields) <= _FEW_CONDITIONS:
                    return mended, rows
                mended[rows], unsure = in_batches(where, map(snapshot.fields, _slices(keys[rows])))
                return mended, rows[unsure]
            passing, unsure = on_columns(where, columns, size)
            mask &= passing
        # Asked last, since a newer snapshot may have moved the roster and the columns on meanwhile.
        return mask, np.union1d(roster.changed(revision, size, size), unsure)

    def _columns(
        self, snapshot: LmdbReader, roster: Roster, keys: Indices, fields: frozenset[str]
    ) -> dict[str, Column] | None:
        """No older than the snapshot. None if they would take too much memory."""
        if len(fields) > MOST_FIELDS:
            return None
        cache, revision = self._memory.columns, snapshot.header.revision
        columns = self._cached(roster, fields)
        if len(columns) < len(fields):
            with self._building.taken():
                columns = self._cached(roster, fields)
                if new := {field: Column() for field in fields - columns.keys()}:
                    if fields in self._too_large or not _fill(new, snapshot, keys, np.arange(len(keys)), cache.budget):
                        self._too_large[fields] = None
                        return None
                    for field, column in new.items():
                        cache.put(roster, field, column)
                    columns |= new
        for field, column in columns.items():
            with column.lock:
                if column.revision < revision:
                    rows = roster.changed(column.revision, column.size, len(keys))
                    fits = _fill({field: column}, snapshot, keys, rows, cache.budget)
                    cache.put(roster, field, column)
                    if not fits:
                        return None
        return columns

    def _cached(self, roster: Roster, fields: frozenset[str]) -> dict[str, Column]:
        columns = {field: self._memory.columns.get(roster, field) for field in fields}
        return {
            field: column for field, column in columns.items() if column is not None and not column.needs_retraining
        }


def _slices(rows: Indices) -> Iterator[Indices]:
    for start in range(0, len(rows), _DECODED_AT_ONCE):
        checkpoint()
        yield rows[start : start + _DECODED_AT_ONCE]


def _fill(columns: Mapping[str, Column], snapshot: LmdbReader, keys: Indices, rows: Indices, budget: int) -> bool:
    """Reads these rows into the columns. Gives up, and returns False, once they outgrow the budget."""
    for part in _slices(rows):
        found = snapshot.fields(keys[part])
        for field, column in columns.items():
            column.write(part, [fields.get(field) if fields else None for fields in found])
        if sum(column.nbytes for column in columns.values()) > budget:
            return False
    for column in columns.values():
        column.revision = snapshot.header.revision
    return True
