"""Reads, updates and deletes stored items."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lookalike_server.api import Backend, Floats, Indices, Item, Metadata, Reader
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.validation import check_metadata
from lookalike_server.engine.where import parse_where
from lookalike_server.engine.wording import invalid, quoted
from lookalike_server.settings import Limits

_CHUNK = 256


@dataclass(frozen=True)
class Selection:
    """The items that a write applies to: by id, by filter, or all."""

    ids: Sequence[str] | None = None
    where: str = ""
    everything: bool = False


@dataclass(frozen=True)
class Fetched:
    item: Item
    vector: Floats | None = None
    working_copy: bytes | None = None


def chunks(keys: Indices, size: int = _CHUNK) -> Iterator[Indices]:
    return (keys[start : start + size] for start in range(0, len(keys), size))


def key_array(keys: Sequence[int]) -> Indices:
    return np.array(keys, np.int64)


class Items:
    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits

    def get(self, collection: str, ids: Sequence[str], *, vectors: bool, copies: bool) -> Generator[Fetched]:
        """Reads as it is iterated, so that a reply that grows too large can be given up."""
        with self._backend.view(checked_name(collection)) as view:
            found = view.find(ids)
            for keys in chunks(key_array([found[item_id] for item_id in ids if item_id in found])):
                rows = view.vectors(keys) if vectors else [None] * len(keys)
                for key, item, vector in zip(keys.tolist(), view.items(keys), rows, strict=True):
                    yield Fetched(item, vector, view.working_copy(key) if copies else None)

    def scan(self, collection: str, where: str, after: str, limit: int) -> Generator[Item]:
        passing = parse_where(where, self._limits)
        with self._backend.view(checked_name(collection)) as view:
            for keys in chunks(view.scan(after or None, limit, passing)):
                yield from view.items(keys)

    def count(self, collection: str, where: str) -> int:
        passing = parse_where(where, self._limits)
        with self._backend.view(checked_name(collection)) as view:
            return view.count(passing)

    def update(self, collection: str, selection: Selection, fields: Metadata, unset: Sequence[str]) -> int:
        check_metadata(fields, self._limits)
        removed = set(unset)
        if both := removed & fields.keys():
            raise invalid(f"The field {quoted(min(both))} is both set and unset. Choose one.")
        with self._backend.write(checked_name(collection)) as transaction:
            chosen = self._select(transaction, selection)
            for keys in chunks(chosen):
                for key, item in zip(keys.tolist(), transaction.items(keys), strict=True):
                    metadata = {
                        name: value for name, value in {**item.metadata, **fields}.items() if name not in removed
                    }
                    if not same_metadata(metadata, item.metadata):
                        check_metadata(metadata, self._limits)
                        transaction.update(key, replace(item, metadata=metadata))
        return len(chosen)

    def delete(self, collection: str, selection: Selection) -> int:
        with self._backend.write(checked_name(collection)) as transaction:
            chosen = self._select(transaction, selection)
            transaction.delete(chosen)
        return len(chosen)

    def _select(self, reader: Reader, selection: Selection) -> Indices:
        if selection.ids is not None:
            return key_array(list(reader.find(selection.ids).values()))
        passing = parse_where(selection.where, self._limits)
        if passing is None and not selection.everything:
            raise invalid("No items were chosen. Give ids or a filter that is not empty, or ask for `everything`.")
        return reader.matching(passing)


def same_metadata(one: Metadata, other: Metadata) -> bool:
    """Unlike `==`, tells 1 from 1.0 and from True."""
    return one == other and all(repr(value) == repr(other[name]) for name, value in one.items())
