"""Streams items to the server, holding only a bounded amount at a time."""

import os
from collections import Counter, deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from functools import partial

from lookalike.blocking import each_of
from lookalike.connection import Connection, Pipe
from lookalike.errors import LookalikeError, invalid, over_limit
from lookalike.items import Item
from lookalike.pictures import picture_bytes
from lookalike.reports import AddReport, Failure
from lookalike.v1 import items_pb2 as pb
from lookalike.values import checked_text, pack_vector, write_fields

Progress = Callable[[AddReport], object]

# A batch is one commit. Pictures take long, so small batches keep progress smooth and an interruption cheap.
_BATCH_PICTURES, _BATCH_ITEMS, _BATCH_BYTES = 16, 1024, 4 << 20
_WINDOW_BATCHES, _WINDOW_BYTES = 16, 96 << 20
# Items with a version are held back until one call can ask about many of them.
_HELD_ITEMS, _HELD_BYTES = 256, 16 << 20


async def add_items(
    connection: Connection,
    collection: str,
    items: Iterable[Item] | AsyncIterable[Item],
    report: AddReport,
    progress: Progress | None,
) -> AddReport:
    upload = _Upload(connection, collection, await connection.limits(), report, progress)
    source = _checked(items)
    try:
        while True:
            try:
                item = await anext(source, None)
            except Exception:
                # What the caller's iterable gave before it failed is still stored.
                await upload.finish()
                raise
            if item is None:
                await upload.finish()
                return report
            await upload.take(item)
    finally:
        upload.pipe.close()


async def _checked(items: Iterable[Item] | AsyncIterable[Item]) -> AsyncIterator[Item]:
    async for item in each_of(items):
        if not isinstance(item, Item):
            raise invalid(
                f"`add` takes Item(id, image=...) objects, not a {type(item).__name__}. For files, use `add_folder`."
            )
        yield item


class _Upload:
    def __init__(
        self,
        connection: Connection,
        collection: str,
        limits: Mapping[str, int],
        report: AddReport,
        progress: Progress | None,
    ) -> None:
        self.pipe = Pipe(connection, pb.AddItemsStreamResponse)
        self._connection = connection
        self._collection = collection
        self._limits = limits
        self._report = report
        self._progress = progress or (lambda report: None)
        self._held: list[tuple[Item, pb.NewItem]] = []
        self._held_bytes = 0
        self._batch = pb.AddItemsStreamRequest(collection=collection)
        self._batch_pictures = self._batch_bytes = 0
        self._window: deque[int] = deque()
        self._unanswered_ids: Counter[str] = Counter()

    async def take(self, item: Item) -> None:
        try:
            message = self._message(item)
        except LookalikeError as error:
            self._fail(item, error)
            return
        if not item.version and not self._held:
            await self._append(item, message)
            return
        self._held.append((item, message))
        self._held_bytes += _bytes_in_memory(item) + message.ByteSize()
        if len(self._held) >= _HELD_ITEMS or self._held_bytes >= _HELD_BYTES or not item.version:
            await self._release_held()

    async def finish(self) -> None:
        await self._release_held()
        await self._send_batch()
        while self._window:
            await self._receive()
        self._report.total = self._report.done
        self._progress(self._report)

    def _message(self, item: Item) -> pb.NewItem:
        """All but the picture. The rest is copied now, as the caller may reuse its dict or array."""
        message = pb.NewItem(id=checked_text(item.id, "An id"), version=checked_text(item.version or "", "A version"))
        if item.image is not None and item.vector is not None:
            raise invalid("An item has an image or a vector, not both.")
        if item.metadata is not None:
            write_fields(message.metadata, item.metadata)
        if item.vector is not None:
            message.vector = pack_vector(item.vector)
        return message

    async def _release_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if not held:
            return
        request = pb.GetItemsRequest(collection=self._collection, ids=[message.id for _, message in held])
        stored = (await self._connection.call(request, pb.GetItemsResponse)).items
        # The stored version says nothing of an id that is on its way.
        versions = {item.id: item.version for item in stored if item.id not in self._unanswered_ids}
        for item, message in held:
            if not message.version or versions.get(message.id) != message.version:
                versions.pop(message.id, None)
                await self._append(item, message)
            elif message.metadata:
                message.ClearField("content")
                await self._append(Item(item.id), message)
            else:
                self._report.unchanged += 1
        self._progress(self._report)

    async def _append(self, item: Item, message: pb.NewItem) -> None:
        limit = self._limits["request_bytes"]
        # Each item costs a few bytes of framing, and the batch the collection's name.
        room = limit - 1024
        try:
            if item.image is not None:
                image = await self._connection.transport.offload(
                    partial(picture_bytes, item.image, self._limits["image_bytes"])
                )
                # A new message, or the held one would keep the picture in memory.
                message = pb.NewItem(id=message.id, version=message.version, metadata=message.metadata, image=image)
            if (size := message.ByteSize() + 8) > room:
                raise over_limit(f"The item has {size:,} bytes", "request_bytes", limit)
        except LookalikeError as error:
            self._fail(item, error)
            return
        if self._batch_bytes + size > min(_BATCH_BYTES, room):
            await self._send_batch()
        self._batch.items.append(message)
        self._unanswered_ids[message.id] += 1
        self._batch_bytes += size
        self._batch_pictures += item.image is not None
        if self._batch_pictures >= _BATCH_PICTURES or len(self._batch.items) >= _BATCH_ITEMS:
            await self._send_batch()

    async def _send_batch(self) -> None:
        if not self._batch.items:
            return
        self.pipe.send(self._batch)
        self._window.append(self._batch_bytes)
        self._batch = pb.AddItemsStreamRequest(collection=self._collection)
        self._batch_pictures = self._batch_bytes = 0
        while len(self._window) >= _WINDOW_BATCHES or sum(self._window) > _WINDOW_BYTES:
            await self._receive()

    async def _receive(self) -> None:
        results = (await self.pipe.receive()).results
        self._window.popleft()
        outcomes = Counter(result.outcome for result in results)
        self._report.added += outcomes[pb.OUTCOME_ADDED]
        self._report.updated += outcomes[pb.OUTCOME_UPDATED]
        self._report.unchanged += outcomes[pb.OUTCOME_UNCHANGED]
        self._report.failed += [
            Failure(result.id, result.failure.message, result.failure.reason)
            for result in results
            if result.outcome == pb.OUTCOME_FAILED
        ]
        self._unanswered_ids -= Counter(result.id for result in results)
        self._progress(self._report)

    def _fail(self, item: Item, error: LookalikeError) -> None:
        self._report.failed.append(Failure(str(item.id), error.message, error.reason))


def _bytes_in_memory(item: Item) -> int:
    if isinstance(item.image, bytes):
        return len(item.image)
    # A PIL image or a buffer may be large, or be reused by the caller, so it is not held.
    return 0 if item.image is None or isinstance(item.image, str | os.PathLike) else _HELD_BYTES
