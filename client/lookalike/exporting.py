"""Reads a collection's pages until they add up to an exact state of it."""

from collections.abc import AsyncGenerator

from lookalike.connection import Connection
from lookalike.errors import FailedPreconditionError
from lookalike.v1 import transfer_pb2 as pb
from lookalike.values import checked_text

# The last page must hold all that was written since the one before, so pages are large.
PAGE_BYTES = 16 << 20
# An export that has carried the collection so many times over, and this many ids besides, is not catching up.
_MOST_TIMES, _SPARE_IDS = 10, 100_000


async def export_pages(connection: Connection, collection: str, token: str = "") -> AsyncGenerator[pb.ExportResponse]:
    request = pb.ExportRequest(collection=collection, token=checked_text(token, "`token`"), page_bytes=PAGE_BYTES)
    carried = largest = 0
    while True:
        page = await connection.call(request, pb.ExportResponse)
        request.token, complete = page.token, page.complete
        carried, largest = carried + len(page.records), max(largest, page.count)
        yield page
        if complete:
            return
        if carried > _MOST_TIMES * largest + _SPARE_IDS:
            raise FailedPreconditionError(
                "COLLECTION_CHANGED",
                f"'{collection}' is being changed faster than it can be read. Try again when fewer writes are made.",
            )
