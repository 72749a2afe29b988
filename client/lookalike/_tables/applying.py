"""Applies a table's metadata to stored items, without touching their pictures."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import aclosing
from functools import partial

from lookalike._rpc.connection import Connection
from lookalike._tables.file_matching import Matches, NoMatch, named_ids
from lookalike._tables.metadata_table import ITEM_KEYS, Changes, KeyedRows, Stored, TableSource
from lookalike._types.items import Item, StoredItems
from lookalike._types.reports import Failure, TableReport
from lookalike._types.values import Value, checked_text

_PER_CALL = 1000


async def apply_table(
    connection: Connection, collection: StoredItems, table: TableSource, match: str | None
) -> TableReport:
    keys = ITEM_KEYS if match is None else [checked_text(match, "The field to match")]
    rows = await connection.transport.offload(partial(KeyedRows, table, keys))
    finding = _by_id(connection, collection, rows) if match is None else _by_field(collection, rows, match)
    matches, stored = await finding
    others = await sample_other_items(collection, rows.columns, stored)
    changes = await connection.transport.offload(partial(rows.changes, matches, stored, others))
    items = (Item(item_id, metadata=new) for item_id in changes if (new := new_values(changes, item_id)))
    failed = (await collection.add(items)).failed
    await clear_fields(collection, changes, failed)
    changed = sum(map(bool, changes.values()))
    return TableReport(changed - len(failed), len(changes) - changed, failed, rows.unmatched(matches))


async def sample_other_items(collection: StoredItems, columns: list[str], named: Collection[str]) -> Stored:
    """A sample of the items that a table does not name, with some that hold each column's field if any do."""
    others: dict[str, dict[str, Value]] = {}
    missing = columns if len(named) < await collection.count() else []
    while missing:
        names = {case(name) for name in missing for case in (str, str.lower, str.upper, str.title, str.capitalize)}
        # Filters are case-sensitive, so the first page is unfiltered, to find a spelling such as salePrice.
        where = {"$or": [{name: {"$exists": True, "$ne": ""}} for name in names]} if others else None
        page: dict[str, dict[str, Value]] = {}
        async with aclosing(collection.items(where)) as items:
            while len(page) < _PER_CALL and (item := await anext(items, None)):
                if item.id not in named:
                    page[item.id] = item.metadata
        exhausted = len(page) < _PER_CALL or page.keys() <= others.keys()
        others |= page
        seen = {name.casefold() for metadata in page.values() for name, value in metadata.items() if value != ""}
        missing = [] if exhausted else [column for column in missing if column.casefold() not in seen]
    return others


def new_values(changes: Changes, item_id: str) -> dict[str, Value]:
    return {name: value for name, value in changes.get(item_id, {}).items() if value is not None}


async def clear_fields(collection: StoredItems, changes: Changes, failed: list[Failure]) -> None:
    """Removes the fields that the table empties. An item that failed stays as it was."""
    ids, spared = defaultdict(list), {failure.id for failure in failed}
    for item_id, fields in changes.items():
        for name in (name for name, value in fields.items() if value is None and item_id not in spared):
            ids[name].append(item_id)
    for name, holders in ids.items():
        for start in range(0, len(holders), _PER_CALL):
            await collection.update(holders[start : start + _PER_CALL], unset=name)


async def _by_id(connection: Connection, collection: StoredItems, rows: KeyedRows) -> tuple[Matches, Stored]:
    # A few rows should not cost a listing of a large collection.
    few = await collection.get(list(rows.keys)) if 10 * len(rows.keys) < await collection.count() else []
    stored, files = {item.id: item.metadata for item in few}, []
    if len(stored) < len(rows.keys):
        async for item in collection.items():
            if item.id in rows.keys:
                stored[item.id] = item.metadata
            if item.id.startswith("/") or item.id[1:3] == ":\\":
                files.append(item.id)
    paths = await connection.transport.offload(partial(rows.files, files, ())) if files else {}
    matches = {key: [key] if key in stored else paths.get(key, NoMatch("no item has this id")) for key in rows.keys}
    unread = [item_id for item_id in named_ids(matches) if item_id not in stored]
    return matches, stored | {item.id: item.metadata for item in await collection.get(unread)}


async def _by_field(collection: StoredItems, rows: KeyedRows, name: str) -> tuple[Matches, Stored]:
    """Values are compared as text, so the key 123 finds the number 123 and the text "123", but not "00123"."""
    ids, stored = defaultdict(list), {}
    async for item in collection.items({name: {"$exists": True}}):
        held = item.metadata.get(name, [])
        for value in held if isinstance(held, list) else [held]:
            key = str(int(value) if isinstance(value, float) and value.is_integer() else value)
            ids[key].append(item.id)
            if key in rows.keys:
                stored[item.id] = item.metadata
    unknown = NoMatch(f"no item has this {name}" if ids else f"no item has the field {name!r}")
    hint = "; if it is {}, the table has lost its leading zeros"
    padded = {text.lstrip("0"): NoMatch(unknown.reason + hint.format(text)) for text in ids if text.startswith("0")}
    return {key: ids.get(key) or padded.get(key, unknown) for key in rows.keys}, stored
