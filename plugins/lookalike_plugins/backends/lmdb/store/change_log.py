"""What a collection's latest commits changed."""

from collections.abc import Iterator

from lookalike_plugins.backends.lmdb.store.catalogue import Header
from lookalike_plugins.backends.lmdb.store.tables import Table, number_key
from lookalike_server.api import NO_KEY
from lookalike_server.api.codec import pack, unpack
from lookalike_server.api.storage import LOG_BYTES, LogEntry


class ChangeLog:
    def __init__(self, table: Table, header: Header) -> None:
        self._table = table
        self._header = header

    def reaches(self, since: int) -> bool:
        return since >= self._header.log_start

    def commits(self, since: int) -> Iterator[tuple[int, list[LogEntry]]]:
        """The revisions after `since`, oldest first, with the stored items that each changed."""
        for revision, packed in self._table.entries(number_key(since + 1)):
            if entries := [entry for entry in unpack(packed) if entry[0] != NO_KEY]:
                yield int.from_bytes(revision), entries

    def append(self, entries: list[LogEntry]) -> None:
        """Logs the header's revision, and forgets the oldest ones that no longer fit."""
        header = self._header
        packed = pack(entries)
        self._table.put(number_key(header.revision), packed)
        header.log_bytes += len(packed)
        while header.log_bytes > LOG_BYTES:
            revision, oldest = next(self._table.entries())
            header.log_bytes -= len(oldest)
            header.log_start = max(header.log_start, int.from_bytes(revision))
            self._table.delete(revision)
