"""Load shedding: waits that can be ended with a refusal, to make room for another call."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from lookalike_server.api import RefusalError


@asynccontextmanager
async def refusable(refusal: Callable[[], RefusalError]) -> AsyncIterator[asyncio.Timeout]:
    """`reschedule(0)` on what it gives ends the block with the refusal."""
    try:
        async with asyncio.timeout(None) as place:
            yield place
    except TimeoutError:
        if place.expired():
            raise refusal() from None
        raise


class Queues:
    """The requests that wait for a thread, by collection. Used on one event loop."""

    def __init__(self, refusal: Callable[[], RefusalError]) -> None:
        self._refusal = refusal
        self._queues: dict[str, dict[asyncio.Timeout, None]] = {}

    @asynccontextmanager
    async def waiting(self, collection: str) -> AsyncIterator[None]:
        async with refusable(self._refusal) as place:
            self._queues.setdefault(collection, {})[place] = None
            try:
                yield
            finally:
                self._remove(collection, place)

    def length(self, collection: str) -> int:
        return len(self._queues.get(collection, ()))

    def shed_from_longest(self, beyond: int = 0) -> bool:
        """Refuses the newest request of the longest queue, if that queue has more than `beyond`."""
        longest = max(self._queues, key=self.length, default="")
        if self.length(longest) <= beyond:
            return False
        newest = next(reversed(self._queues[longest]))
        self._remove(longest, newest)
        newest.reschedule(0)
        return True

    def _remove(self, collection: str, place: asyncio.Timeout) -> None:
        queue = self._queues.get(collection, {})
        queue.pop(place, None)
        if not queue:
            self._queues.pop(collection, None)
