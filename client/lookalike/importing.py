"""Sends whole records to a collection, or to a new one that stays out of sight until it is finished."""

from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import asdict

from lookalike.blocking import each_of
from lookalike.connection import Connection
from lookalike.errors import invalid
from lookalike.records import ExportPage, Record
from lookalike.reports import AddReport, Failure
from lookalike.v1 import items_pb2
from lookalike.v1 import transfer_pb2 as pb
from lookalike.values import checked_text

Records = Iterable[Record] | AsyncIterable[Record]

_BATCH_BYTES, _BATCH_ENTRIES = 8 << 20, 4096
_FRAMING_BYTES = 8


class AsyncImport:
    """A collection being filled from an export. To go on in another process, keep `id` and the last page's `token`."""

    def __init__(self, connection: Connection, name: str, import_id: str) -> None:
        self._connection = connection
        self.name = checked_text(name, "A collection's name")
        self.id = checked_text(import_id, "An import's id")

    async def write(self, page: ExportPage) -> None:
        """Applies the next page. The first one, and one with `restart`, begin afresh under a new `id`."""
        if page.restart or not self.id:
            begin = pb.BeginImportRequest(collection=self.name, spec=pb.CollectionSpec(**asdict(page.spec)))
            self.id = (await self._connection.call(begin, pb.BeginImportResponse)).import_id
        heading = pb.ImportRequest(collection=self.name, import_id=self.id, fingerprint=page.spec.fingerprint)
        async for request in _batches(self._connection, heading, [*page.removed, *page.records]):
            await self._connection.call(request, pb.ImportResponse)

    async def finish(self, count: int) -> None:
        """Makes the collection appear, if it holds `count` items and its name is still free."""
        request = pb.FinishImportRequest(collection=self.name, import_id=self.id, count=count)
        await self._connection.call(request, pb.FinishImportResponse)

    async def discard(self) -> None:
        """Drops what was written, unless it has been finished."""
        request = pb.DiscardImportRequest(collection=self.name, import_id=self.id)
        await self._connection.call(request, pb.DiscardImportResponse)


async def import_records(connection: Connection, collection: str, records: Records, fingerprint: str) -> AddReport:
    checked_text(fingerprint, "`fingerprint`")
    report, heading = AddReport(), pb.ImportRequest(collection=collection, fingerprint=fingerprint)
    async for request in _batches(connection, heading, (_checked(record) async for record in each_of(records))):
        results = (await connection.call(request, pb.ImportResponse)).results
        outcomes = Counter(result.outcome for result in results)
        report.added += outcomes[items_pb2.OUTCOME_ADDED]
        report.updated += outcomes[items_pb2.OUTCOME_UPDATED]
        report.unchanged += outcomes[items_pb2.OUTCOME_UNCHANGED]
        report.failed += [Failure(r.id, r.failure.message, r.failure.reason) for r in results if r.HasField("failure")]
    report.total = report.done
    return report


def _checked(record: object) -> Record:
    if not isinstance(record, Record):
        raise invalid(f"Only a Record can be imported, not a {type(record).__name__}. Use `add` for an Item.")
    return record


async def _batches(
    connection: Connection, heading: pb.ImportRequest, entries: Iterable[Record | str] | AsyncIterable[Record | str]
) -> AsyncIterator[pb.ImportRequest]:
    """Requests that start as `heading` and share out the records, and the ids to remove."""
    room = min(_BATCH_BYTES, (await connection.limits())["request_bytes"]) - heading.ByteSize()
    request, used = pb.ImportRequest(), 0
    async for entry in each_of(entries):
        size = _FRAMING_BYTES + len(entry.encode() if isinstance(entry, str) else entry.data)
        if used and (used + size > room or len(request.records) + len(request.removed) == _BATCH_ENTRIES):
            request.MergeFrom(heading)
            yield request
            request, used = pb.ImportRequest(), 0
        used += size
        if isinstance(entry, str):
            request.removed.append(entry)
        else:
            request.records.append(entry.to_message())
    if used:
        request.MergeFrom(heading)
        yield request
