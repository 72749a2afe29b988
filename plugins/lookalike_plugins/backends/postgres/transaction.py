"""Writes to one collection, whose row is locked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lookalike_plugins.backends.postgres import catalogue, change_log, terms
from lookalike_plugins.backends.postgres.cache import Cache
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.index import Index
from lookalike_plugins.backends.postgres.reader import PostgresReader
from lookalike_plugins.backends.postgres.session import Session, key_list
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
from lookalike_server.api.codec import FLOAT, lengths_of, pack, pack_arrays, pack_regions, text_key

_AT_ONCE = 1024


class PostgresTransaction(PostgresReader, Transaction):
    """Updates come one by one, so they are gathered and sent together. Its owner calls `finish` before committing."""

    def __init__(self, session: Session, name: str, header: Header, cache: Cache) -> None:
        super().__init__(session, name, header, cache)
        self._first_revision = header.revision
        self._entries: list[tuple[int, str]] = []
        self._updated: dict[int, Item] = {}
        self._has_model = False

    def finish(self) -> None:
        self._send_updates()
        if self._entries:
            change_log.append(self._session, self.header, self._entries)
        if self._has_model or self.header.revision != self._first_revision:
            catalogue.save(self._session, self._name, self.header)

    def matching(self, where: Filter | None) -> Indices:
        self._send_updates()
        return super().matching(where)

    def items(self, keys: Indices) -> list[Item]:
        return [self._updated.get(key, item) for key, item in zip(keys.tolist(), super().items(keys), strict=True)]

    def put(self, records: Sequence[Record]) -> None:
        if not records:
            return
        header, number = self.header, self._number
        vectors = np.array([record.features.vector for record in records], FLOAT)
        header.dimensions, header.region_dimensions = lengths_of(records, header.dimensions, header.region_dimensions)
        self.delete(np.fromiter(self.find([record.item.id for record in records]).values(), np.int64))

        keys = range(header.next_key, header.next_key + len(records))
        items = {key: record.item for key, record in zip(keys, records, strict=True)}
        rows = ((key, text_key(item.id), item.digest, pack(item)) for key, item in items.items())
        self._session.copy(f"items_{number}", ["int8", "bytea", "bytea", "bytea"], rows)
        features = (
            (
                key,
                vector.tobytes(),
                record.features.regions and pack_regions(record.features.regions),
                record.working_copy,
            )
            for key, vector, record in zip(keys, vectors, records, strict=True)
        )
        self._session.copy(f"features_{number}", ["int8", "bytea", "bytea", "bytea"], features)
        self._add_terms(items)
        self._add_arrays({key: record.arrays for key, record in zip(keys, records, strict=True)})
        if header.index:
            Index.of(self._session, header, self._cache).add(np.array(keys), vectors)

        header.next_key = keys.stop
        header.count += len(records)
        header.turnover += len(records)
        self._note([(key, item.id) for key, item in items.items()])

    def update(self, key: int, item: Item) -> None:
        (old,) = self.items(np.array([key]))
        self._updated[int(key)] = replace(old, metadata=item.metadata, version=item.version)
        self._note([(int(key), old.id)])
        if len(self._updated) >= _AT_ONCE:
            self._send_updates()

    def put_arrays(self, arrays: Mapping[int, Mapping[str, StoredArray]]) -> None:
        for name in {name for named in arrays.values() for name in named}:
            self._remove_arrays([name], [key for key, named in arrays.items() if name in named])
            self._note([])
        self._add_arrays(arrays)

    def rename(self, ids: Mapping[int, str]) -> None:
        self._send_updates()
        renamed = {}
        for key, item in zip(map(int, ids), self.items(np.fromiter(ids, np.int64)), strict=True):
            renamed[key] = replace(item, id=ids[key])
            self._note([(key, item.id), (key, ids[key])])
        self._rewrite(renamed)

    def delete(self, keys: Indices) -> None:
        header = self.header
        tables = [f"{table}_{self._number}" for table in ("items", "features", "terms")]
        tables += [f"index_{header.index.number}"] if header.index else []
        for start in range(0, len(keys), _AT_ONCE):
            self._send_updates()
            part = keys[start : start + _AT_ONCE]
            self._note([(key, item.id) for key, item in zip(part.tolist(), self.items(part), strict=True)])
            for table in tables:
                self._session.run(f"DELETE FROM {table} WHERE key = ANY(%s::bigint[])", key_list(part.tolist()))
            self._remove_arrays(None, part.tolist())
        header.count -= len(keys)
        header.turnover += len(keys)

    def put_pruned(self, pruned: Mapping[str, Sequence[Pruned]]) -> None:
        if not pruned:
            return
        statement = "DELETE FROM pruned WHERE collection = %s AND id = ANY(%b::bytea[])"
        self._session.run(statement, self._number, list(map(text_key, pruned)))
        rows = (
            (self._number, text_key(item_id), [each.item.digest for each in items], pack(items))
            for item_id, items in pruned.items()
            if items
        )
        self._session.copy("pruned", ["int4", "bytea", "bytea[]", "bytea"], rows)
        self._note([(NO_KEY, item_id) for item_id in pruned])

    def put_model(self, name: str, arrays: Arrays, stamp: ModelStamp, *, revise: bool = True) -> None:
        self._session.run(
            "INSERT INTO arrays VALUES (%s, %b, %b) ON CONFLICT (owner, name) DO UPDATE SET content = excluded.content",
            self._number,
            text_key(name),
            pack_arrays(arrays),
        )
        self.header.models[name] = stamp
        self._has_model = True
        if revise:
            self._note([])

    def set_fingerprint(self, fingerprint: str) -> None:
        self.header.spec = replace(self.header.spec, fingerprint=fingerprint)
        self._note([])

    def _send_updates(self) -> None:
        updated, self._updated = self._updated, {}
        if updated:
            self._rewrite(updated)
            self._session.run(f"DELETE FROM terms_{self._number} WHERE key = ANY(%s::bigint[])", key_list(updated))
            self._add_terms(updated)

    def _rewrite(self, items: Mapping[int, Item]) -> None:
        self._session.run(
            f"UPDATE items_{self._number} stored SET place = fresh.place, item = fresh.item "
            "FROM unnest(%s::bigint[], %b::bytea[], %b::bytea[]) AS fresh (key, place, item) "
            "WHERE stored.key = fresh.key",
            key_list(items),
            [text_key(item.id) for item in items.values()],
            [pack(item) for item in items.values()],
        )
        self._recent |= {key: item for key, item in items.items() if key in self._recent}

    def _add_terms(self, items: Mapping[int, Item]) -> None:
        for item in items.values():
            self.header.list_bits |= terms.list_bits(item.metadata)
        rows = (row for key, item in items.items() for row in terms.rows_of(key, item.fields))
        self._session.copy(f"terms_{self._number}", ["int8", "bytea", "bytea"], rows)

    def _add_arrays(self, arrays: Mapping[int, Mapping[str, StoredArray]]) -> None:
        if packed := self.header.add_arrays(arrays):
            rows = ((key, tag, content) for tag, contents in packed.items() for key, content in contents.items())
            self._session.copy(f"arrays_{self._number}", ["int8", "bytea", "bytea"], rows)

    def _remove_arrays(self, names: Sequence[str] | None, keys: Sequence[int]) -> None:
        if tags := self.header.array_tags(names):
            statement = f"DELETE FROM arrays_{self._number} WHERE key = ANY(%s::bigint[]) AND tag = ANY(%b::bytea[])"
            for (tag,) in self._session.run(f"{statement} RETURNING tag", key_list(keys), list(tags)):
                self.header.count_arrays(*tags[tag], -1)

    def _note(self, entries: list[tuple[int, str]]) -> None:
        self._entries += entries
        self.header.revision = self._first_revision + 1
