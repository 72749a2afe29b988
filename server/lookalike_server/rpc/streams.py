"""Lets a stream's next messages be worked on while an earlier one is answered."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


@asynccontextmanager
async def read_ahead(source: AsyncIterator[T], depth: int) -> AsyncIterator[AsyncIterator[T]]:
    """Gives what `source` gives, and raises what it raises, in order, keeping up to `depth` values ahead."""
    queue: asyncio.Queue[tuple[T] | Exception | None] = asyncio.Queue(depth)

    async def fill() -> None:
        try:
            async for value in source:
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
