"""Writes to one collection."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lookalike_plugins.backends.lmdb.store.catalogue import Header
from lookalike_plugins.backends.lmdb.store.change_log import Entry
from lookalike_plugins.backends.lmdb.store.reader import LmdbReader
from lookalike_plugins.backends.lmdb.store.tables import Tables, digest_key, number_key
from lookalike_server.api import (
    NO_KEY,
    Arrays,
    Filter,
    Indices,
    Item,
    ModelStamp,
    Pruned,
    Record,
    StoredArray,
    Transaction,
)
from lookalike_server.api.codec import lengths_of, pack, pack_arrays, pack_regions, text_key, unpack_item


class LmdbTransaction(LmdbReader, Transaction):
    """Keeps `header` up to date. Its owner logs `entries` and saves the header before committing."""

    def __init__(self, tables: Tables, header: Header, matching_before: Callable[[Filter | None], Indices]) -> None:
        """`matching_before` answers for the last commit, since shared caches must not see what may be undone."""
        super().__init__(tables, header)
        self._matching_before = matching_before
        self._first_revision = header.revision
        self.entries: list[Entry] = []
        self.has_stored = False

    @property
    def has_changed(self) -> bool:
        return self.has_stored or self.header.revision != self._first_revision

    def matching(self, where: Filter | None) -> Indices:
        before = self._matching_before(where)
        touched = np.unique([key for key, _, _ in self.entries if key != NO_KEY])
        if not len(touched):
            return before
        passing = [fields is not None and (where is None or where.matches(fields)) for fields in self.fields(touched)]
        return np.sort(np.concatenate([np.setdiff1d(before, touched, assume_unique=True), touched[passing]]))

    def put(self, records: Sequence[Record]) -> None:
        if not records:
            return
        header, tables = self.header, self._tables
        items = [record.item for record in records]
        vectors = np.array([record.features.vector for record in records], np.float32)
        header.dimensions, header.region_dimensions = lengths_of(records, header.dimensions, header.region_dimensions)
        self.delete(np.fromiter(self.find([item.id for item in items]).values(), np.int64))

        keys = range(header.next_key, header.next_key + len(records))
        keyed = list(zip(map(number_key, keys), records, strict=True))
        tables["items"].put_all((key, pack(record.item)) for key, record in keyed)
        tables["ids"].put_all((text_key(record.item.id), key) for key, record in keyed)
        tables["digests"].put_all((digest_key(record.item.digest) + key, b"") for key, record in keyed)
        for key, record in keyed:
            if record.features.regions is not None:
                tables["regions"].put(key, pack_regions(record.features.regions))
            if record.working_copy is not None:
                tables["copies"].put(key, record.working_copy)
        self._add_arrays({key: record.arrays for key, record in zip(keys, records, strict=True)})
        self.blocks.append(np.arange(keys.start, keys.stop), vectors)

        header.next_key = keys.stop
        header.count += len(records)
        header.turnover += len(records)
        self._note([(key, item.id, False) for key, item in zip(keys, items, strict=True)], stored=True)

    def update(self, key: int, item: Item) -> None:
        table = self._tables["items"]
        old = unpack_item(table[number_key(key)])
        table.put(number_key(key), pack(replace(old, metadata=item.metadata, version=item.version)))
        self._note([(int(key), old.id, False)], stored=True)

    def put_arrays(self, arrays: Mapping[int, Mapping[str, StoredArray]]) -> None:
        for name in {name for named in arrays.values() for name in named}:
            self._remove_arrays([name], [key for key, named in arrays.items() if name in named])
            self._note([], stored=True)
        self._add_arrays(arrays)

    def rename(self, ids: Mapping[int, str]) -> None:
        tables = self._tables
        renamed = list(zip(map(int, ids), self.items(np.fromiter(ids, np.int64)), ids.values(), strict=True))
        for _, item, _ in renamed:
            tables["ids"].delete(text_key(item.id))
        for key, item, new_id in renamed:
            tables["ids"].put(text_key(new_id), number_key(key))
            tables["items"].put(number_key(key), pack(replace(item, id=new_id)))
            self._note([(key, item.id, False), (key, new_id, False)], stored=True)

    def delete(self, keys: Indices) -> None:
        if not len(keys):
            return
        tables = self._tables
        removed = list(zip(map(int, keys), self.items(keys), strict=True))
        for key, item in removed:
            packed_key = number_key(key)
            tables["ids"].delete(text_key(item.id))
            tables["digests"].delete(digest_key(item.digest) + packed_key)
            for name in ("items", "regions", "copies"):
                tables[name].delete(packed_key)
        self.blocks.delete(keys)
        self._remove_arrays(None, keys.tolist())
        self.header.count -= len(keys)
        self.header.turnover += len(keys)
        self._note([(key, item.id, True) for key, item in removed], stored=False)

    def put_pruned(self, pruned: Mapping[str, Sequence[Pruned]]) -> None:
        table, by_digest = self._tables["pruned"], self._tables["pruned_digests"]
        for item_id, items in pruned.items():
            key = text_key(item_id)
            for old in self.pruned([item_id]).get(item_id, ()):
                by_digest.delete(digest_key(old.item.digest) + key)
            by_digest.put_all((digest_key(each.item.digest) + key, item_id.encode()) for each in items)
            if items:
                table.put(key, pack(items))
            else:
                table.delete(key)
            # Pruning frees more than it stores, so it may use the room that is kept for deleting.
            self._note([(NO_KEY, item_id, False)], stored=False)

    def put_model(self, name: str, arrays: Arrays, stamp: ModelStamp, *, revise: bool = True) -> None:
        self._tables["models"].put(text_key(name), pack_arrays(arrays))
        self.header.models[name] = stamp
        self.has_stored = True
        if revise:
            self._note([], stored=True)

    def set_fingerprint(self, fingerprint: str) -> None:
        self.header.spec = replace(self.header.spec, fingerprint=fingerprint)
        self._note([], stored=True)

    def _add_arrays(self, arrays: Mapping[int, Mapping[str, StoredArray]]) -> None:
        for tag, packed in self.header.add_arrays(arrays).items():
            self._array_column(tag).put(packed)

    def _remove_arrays(self, names: Sequence[str] | None, keys: Collection[int]) -> None:
        for tag, (name, version) in self.header.array_tags(names).items():
            self.header.count_arrays(name, version, -self._array_column(tag).delete(keys))

    def _note(self, entries: list[Entry], *, stored: bool) -> None:
        self.entries += entries
        self.has_stored |= stored
        self.header.revision = self._first_revision + 1
