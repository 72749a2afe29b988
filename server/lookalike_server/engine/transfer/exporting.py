"""Reads a collection's whole records, a page at a time."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from pydantic import TypeAdapter

from lookalike_server.api import Backend, CollectionInfo, Pruned, Reason, Record, RefusalError
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.items import key_array, stored_records
from lookalike_server.engine.transfer.following import Cursor, Walk, read_token, write_token
from lookalike_server.engine.transfer.record_checks import checked_record
from lookalike_server.engine.wording import quoted
from lookalike_server.settings import Limits

_READ_AT_ONCE = 64
_TOKEN = TypeAdapter(Cursor)
# An item that was stored under higher limits is not damaged.
_NO_LIMITS = Limits().model_copy(update=dict.fromkeys(Limits.model_fields, sys.maxsize))

Take = Callable[[str, Record | None, list[Pruned]], bool]


@dataclass(frozen=True)
class PageEnd:
    collection: CollectionInfo
    token: str
    restart: bool
    complete: bool


class Exports:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def page(self, collection: str, token: str, take: Take) -> PageEnd:
        """Offers each id with its record, or None if it has none, and its pruned items, until `take` declines one."""
        cursor = read_token(_TOKEN, token)
        with self._backend.view(checked_name(collection)) as view:
            walk = Walk(view, cursor)
            cursor, steps = walk.start, iter(walk)
            while chunk := dict(islice(steps, _READ_AT_ONCE)):
                keys, pruned = view.find(list(chunk)), view.pruned(list(chunk))
                records = stored_records(view, key_array([keys[item_id] for item_id in chunk if item_id in keys]))
                for item_id in chunk:
                    record = next(records) if item_id in keys else None
                    if record is not None:
                        _check_intact(record, view.info)
                    if not take(item_id, record, pruned.get(item_id, [])):
                        return PageEnd(view.info, write_token(_TOKEN, cursor), walk.restarted, complete=False)
                    cursor = chunk[item_id]
            return PageEnd(view.info, write_token(_TOKEN, walk.end), walk.restarted, complete=True)


def _check_intact(record: Record, collection: CollectionInfo) -> None:
    """A record that no import would take must not end up in a backup."""
    try:
        checked_record(record, collection.spec, _NO_LIMITS)
    except RefusalError as refusal:
        raise RefusalError(
            Reason.STORE_UNREADABLE,
            f"The item {quoted(record.item.id)} of '{collection.name}' is damaged in the store, so a copy of it could "
            f"not be restored. {refusal} Note its metadata, delete it and add it again, and check the disk.",
        ) from None
