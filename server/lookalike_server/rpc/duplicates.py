"""DuplicateService."""

import threading
from contextlib import closing

from lookalike.v1 import duplicates_pb2 as pb
from lookalike.v1.duplicates_pb2_grpc import DuplicateServiceServicer
from lookalike_server.api import over_limit
from lookalike_server.rpc.messages import item_message
from lookalike_server.rpc.service import Service

_DEFAULT_PAGE = 1000
# Within the 4 MiB that gRPC clients accept unless told otherwise.
_PAGE_BYTES = 3 << 20
# At least an item's share of the tags, lengths and token around it.
_FRAMING_BYTES = 64


class DuplicateService(Service, DuplicateServiceServicer):
    async def ListDuplicates(self, request: pb.ListDuplicatesRequest, context: object) -> pb.ListDuplicatesResponse:
        abandoned = threading.Event()
        try:
            return await self._run(self._page, request, abandoned)
        finally:
            abandoned.set()

    def _page(self, request: pb.ListDuplicatesRequest, abandoned: threading.Event) -> pb.ListDuplicatesResponse:
        limits = self._engine.limits
        if request.limit > limits.hits:
            raise over_limit(f"`limit` is {request.limit:,}", "hits", limits.hits)
        entries = self._engine.duplicates.entries(
            request.collection,
            request.where,
            request.page_token,
            stopped=lambda: abandoned.is_set() or self._engine.stopping.is_set(),
        )
        page, room, group = pb.ListDuplicatesResponse(), min(_PAGE_BYTES, limits.reply_bytes), None
        with closing(entries):
            for count, entry in enumerate(entries):
                message = item_message(entry.item)
                room -= message.ByteSize() + _FRAMING_BYTES
                if count == (request.limit or _DEFAULT_PAGE) or (count and room < 0):
                    page.next_page_token = entry.token
                    break
                if entry.group != group:
                    kind = pb.DUPLICATE_KIND_IDENTICAL if entry.identical else pb.DUPLICATE_KIND_COPIES
                    page.groups.add(kind=kind, continued=entry.continues)
                    group = entry.group
                page.groups[-1].items.append(message)
        return page
