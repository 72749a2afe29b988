"""Brings a table's metadata to stored items, without touching their pictures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from lookalike.connection import Connection
from lookalike.file_matching import NoMatch
from lookalike.items import Item
from lookalike.metadata_table import ITEM_KEYS, KeyedRows, TableSource, UnmatchedRow, read_rows
from lookalike.reports import AddReport, Failure
from lookalike.values import Value, checked_text

if TYPE_CHECKING:
    from lookalike.async_collection import AsyncCollection

Matches = dict[str, Sequence[str] | NoMatch]

_SAMPLE = 128


@dataclass
class TableReport:
    """What `apply_table` did. `updated` and `unchanged` count items."""

    updated: int = 0
    unchanged: int = 0
    failed: list[Failure] = field(default_factory=list)
    unmatched: list[UnmatchedRow] = field(default_factory=list)

    def raise_for_failures(self) -> None:
        AddReport(updated=self.updated, unchanged=self.unchanged, failed=self.failed).raise_for_failures()


async def apply_table(
    connection: Connection, collection: "AsyncCollection", table: TableSource, match: str | None
) -> TableReport:
    offload = connection.transport.offload
    await collection.info()
    keys = ITEM_KEYS if match is None else [checked_text(match, "The field to match")]
    rows = await offload(partial(read_rows, table, keys))
    matches = await (_by_id(connection, collection, rows) if match is None else _by_field(collection, rows, match))
    metadata, unmatched = await offload(partial(rows.assigned, matches))
    spelling = await _stored_spelling(collection, metadata)
    report = await collection.add(
        Item(item_id, metadata={spelling[name]: value for name, value in fields.items()})
        for item_id, fields in metadata.items()
    )
    return TableReport(report.updated, report.unchanged, report.failed, unmatched)


async def _stored_spelling(collection: "AsyncCollection", metadata: dict[str, dict[str, Value]]) -> dict[str, str]:
    """The field for each column. A header retyped as "Price" must not leave a stale "price" beside it."""
    columns = {name for fields in metadata.values() for name in fields}
    sample = await collection.get(list(metadata)[:: len(metadata) // _SAMPLE + 1])
    stored = {name for item in sample for name in item.metadata}
    others = {name.casefold(): name for name in sorted(stored - columns)}
    return {name: name if name in stored else others.pop(name.casefold(), name) for name in sorted(columns)}


async def _by_id(connection: Connection, collection: "AsyncCollection", rows: KeyedRows) -> Matches:
    keys = rows.keys
    # A few rows should not cost a listing of a large collection.
    if 10 * len(keys) < await collection.count() and len(await collection.get(keys)) == len(keys):
        return {key: [key] for key in keys}
    ids = {item.id: None async for item in collection.items()}
    files = [each for each in ids if each.startswith("/") or each[1:3] == ":\\"]
    others: Matches = dict.fromkeys(keys, NoMatch("no item has this id"))
    if files:
        others = await connection.transport.offload(partial(rows.files, files, ()))
    return {key: [key] if key in ids else others[key] for key in keys}


async def _by_field(collection: "AsyncCollection", rows: KeyedRows, name: str) -> Matches:
    """Values are compared as text, so the key 123 finds the number 123 and the text "123", but not "00123"."""
    ids = defaultdict(list)
    async for item in collection.items({name: {"$exists": True}}):
        stored = item.metadata.get(name, [])
        for value in stored if isinstance(stored, list) else [stored]:
            ids[str(int(value) if isinstance(value, float) and value.is_integer() else value)].append(item.id)
    padded = {text.lstrip("0"): text for text in ids if text.startswith("0")}

    def missing(key: str) -> NoMatch:
        if key in padded:
            return NoMatch(f"no item has this {name}; if it is {padded[key]}, the table has lost its leading zeros")
        return NoMatch(f"no item has this {name}" if ids else f"no item has the field {name!r}")

    return {key: ids.get(key) or missing(key) for key in rows.keys}
