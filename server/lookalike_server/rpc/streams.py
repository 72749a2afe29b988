"""Lets a stream's next messages be worked on while an earlier one is answered."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

R = TypeVar("R")
T = TypeVar("T")


@asynccontextmanager
async def read_ahead(
    requests: AsyncIterator[R], start: Callable[[R], Awaitable[T]], depth: int
) -> AsyncIterator[AsyncIterator[T]]:
    """Calls `start` on up to `depth` requests ahead of the consumer. Results and errors come in request order."""
    queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(depth)

    async def fill() -> None:
        try:
            async for request in requests:
                value = await start(request)
                # An idle stream must not keep its last request, whose bytes no longer count against a limit.
                del request
                await queue.put((value,))
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    async def drain() -> AsyncIterator[T]:
        while (entry := await queue.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]

    filling = asyncio.create_task(fill())
    try:
        yield drain()
    finally:
        filling.cancel()
