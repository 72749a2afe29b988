"""What views and transactions both read."""

from collections.abc import Sequence

import numpy as np

from lookalike_plugins.backends.postgres import wide_filters
from lookalike_plugins.backends.postgres.cache import Cache
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.session import Session, key_list
from lookalike_server.api import CollectionInfo, Filter, Floats, Indices, Item, Pruned, Reader, RegionBatch, StoredArray
from lookalike_server.api.codec import (
    ORDERED_BYTES,
    text_key,
    unpack_array,
    unpack_item,
    unpack_pruned,
    unpack_regions,
    unpack_vectors,
)

# A search asks for the same few items several times.
_RECENT_ITEMS = 2048


class PostgresReader(Reader):
    def __init__(self, session: Session, name: str, header: Header, cache: Cache) -> None:
        self._session = session
        self._name = name
        self.header = header
        self._number = header.number
        self._cache = cache
        # Keys from here on belong to a write that may be undone, and then they are given out again.
        self._first_uncommitted = header.next_key
        self._recent: dict[int, Item] = {}

    @property
    def info(self) -> CollectionInfo:
        return self.header.info(self._name)

    def find(self, ids: Sequence[str]) -> dict[str, int]:
        if not ids:
            return {}
        places = {text_key(item_id): item_id for item_id in ids}
        query = f"SELECT place, key FROM items_{self._number} WHERE place = ANY(%b::bytea[])"
        keys: dict[bytes, int] = dict(self._session.run(query, list(places)))
        return {item_id: keys[place] for place, item_id in places.items() if place in keys}

    def find_digest(self, digest: bytes, limit: int) -> Indices:
        query = f"SELECT key FROM items_{self._number} WHERE digest = %b ORDER BY key LIMIT %s"
        return np.sort(self._session.keys(query, digest, limit))

    def matching(self, where: Filter | None) -> Indices:
        condition, values = wide_filters.condition(self._session, where, self.header)
        return np.sort(self._session.keys(f"SELECT key FROM items_{self._number} item WHERE {condition}", *values))

    def items(self, keys: Indices) -> list[Item]:
        wanted = keys.tolist()
        found = {key: self._recent[key] for key in wanted if key in self._recent}
        if missing := set(wanted).difference(found):
            found |= {key: unpack_item(item) for key, item in self._column("items", "item", missing).items()}
            if len(self._recent) + len(found) > _RECENT_ITEMS:
                self._recent = {}
            self._recent |= found
        return [found[key] for key in wanted]

    def vectors(self, keys: Indices) -> Floats:
        return unpack_vectors(self._features("vector", keys), self.header.dimensions)

    def regions(self, keys: Indices) -> RegionBatch | None:
        if not self.header.region_dimensions:
            return None
        pictures = self._features("regions", keys)
        return unpack_regions(pictures, self.header.region_dimensions) if all(pictures) else None

    def arrays(self, keys: Indices, names: Sequence[str] | None = None) -> list[dict[str, StoredArray]]:
        wanted = keys.tolist()
        found: dict[int, dict[str, StoredArray]] = {key: {} for key in wanted}
        if wanted and (tags := self.header.array_tags(names)):
            query = f"SELECT * FROM arrays_{self._number} WHERE key = ANY(%s::bigint[]) AND tag = ANY(%b::bytea[])"
            for key, tag, packed in self._session.run(query, key_list(found), list(tags)):
                name, version = tags[tag]
                found[key][name] = StoredArray(version, unpack_array(packed))
        return [found[key] for key in wanted]

    def working_copy(self, key: int) -> bytes | None:
        ((copy,),) = self._session.run(f"SELECT copy FROM features_{self._number} WHERE key = %s", int(key))
        return None if copy is None else bytes(copy)

    def pruned(self, ids: Sequence[str]) -> dict[str, list[Pruned]]:
        query = "SELECT entries FROM pruned WHERE collection = %s AND id = ANY(%b::bytea[])"
        rows = self._session.run(query, self._number, list(map(text_key, ids))) if ids else []
        return {items[0].item.id: items for items in (unpack_pruned(entries) for (entries,) in rows)}

    def find_pruned(self, digests: Sequence[bytes]) -> set[str]:
        return set(self._pruned_ids("digests && %b::bytea[]", list(digests))) if digests else set()

    def scan_pruned(self, after: str | None, limit: int) -> list[str]:
        return self._pruned_ids("id > %b ORDER BY id LIMIT %s", text_key(after or ""), limit)

    def _pruned_ids(self, condition: str, *values: object) -> list[str]:
        """Only an id that is too long for its column is read from the entries."""
        long = f"CASE WHEN length(id) > {ORDERED_BYTES} THEN entries END"
        query = f"SELECT id, {long} FROM pruned WHERE collection = %s AND {condition}"
        rows = self._session.run(query, self._number, *values)
        return [unpack_pruned(entries)[0].item.id if entries else place.decode() for place, entries in rows]

    def _features(self, column: str, keys: Indices, *, keep: bool = True) -> list[bytes]:
        namespace, wanted = f"{self.header.uid} {column}", keys.tolist()
        found = self._cache.get(namespace, wanted)
        if missing := set(wanted).difference(found):
            fresh = self._column("features", f"coalesce({column}, '')", missing)
            if keep:
                self._cache.put(namespace, {key: each for key, each in fresh.items() if key < self._first_uncommitted})
            found |= fresh
        return [found[key] for key in wanted]

    def _column(self, table: str, column: str, keys: set[int]) -> dict[int, bytes]:
        query = f"SELECT key, {column} FROM {table}_{self._number} WHERE key = ANY(%s::bigint[])"
        return dict(self._session.run(query, key_list(keys)))
