"""Reads a collection's whole records, a page at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from pydantic import TypeAdapter

from lookalike_server.api import Backend, CollectionInfo, Record
from lookalike_server.engine.catalogue import checked_name
from lookalike_server.engine.transfer.following import Cursor, Walk, read_token, records_of, write_token

_READ_AT_ONCE = 64
_TOKEN = TypeAdapter(Cursor)


@dataclass(frozen=True)
class PageEnd:
    collection: CollectionInfo
    token: str
    restart: bool
    complete: bool


class Exports:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def page(self, collection: str, token: str, take: Callable[[str, Record | None], bool]) -> PageEnd:
        """Offers each id with its record, or with None if it is gone, until `take` declines one."""
        cursor = read_token(_TOKEN, token)
        with self._backend.view(checked_name(collection)) as view:
            walk = Walk(view, cursor)
            cursor, steps = walk.start, iter(walk)
            while chunk := dict(islice(steps, _READ_AT_ONCE)):
                for item_id, record in zip(chunk, records_of(view, list(chunk)), strict=True):
                    if not take(item_id, record):
                        return PageEnd(view.info, write_token(_TOKEN, cursor), walk.restarted, complete=False)
                    cursor = chunk[item_id]
            return PageEnd(view.info, write_token(_TOKEN, walk.end), walk.restarted, complete=True)
