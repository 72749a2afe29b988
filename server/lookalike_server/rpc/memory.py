"""Tells large messages from silent senders, which gRPC cannot, by the memory that the process gains meanwhile."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil

from lookalike_server.api.allocator import return_free_memory

_SAMPLE_SECONDS = 0.01
_FREED_SECONDS = 0.5


class MemoryWatch:
    """Samples only while there are reads to watch. Used on one event loop."""

    def __init__(self, most_growth: int) -> None:
        self._most_growth = most_growth
        self._process = psutil.Process()
        self._is_sampling = False
        self._latest = 0
        # The memory in use when each read began. Those of `_new` began since the latest sample.
        self._reads: dict[asyncio.Timeout, int] = {}
        self._new: set[asyncio.Timeout] = set()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Raises TimeoutError if memory grows too much while this read, or another that is watched, is unfinished."""
        async with asyncio.timeout(None) as read:
            if not self._is_sampling:
                self._sample()
            self._reads[read] = self._latest
            self._new.add(read)
            try:
                yield
            finally:
                self._reads.pop(read, None)
                self._new.discard(read)

    def _sample(self) -> None:
        memory = self._process.memory_info()
        # Linux counts the mapped store as resident, and as shared.
        self._latest = memory.rss - getattr(memory, "shared", 0)
        self._is_sampling = True
        asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._check)

    def _check(self) -> None:
        self._is_sampling = False
        if not self._reads:
            return
        self._sample()
        if self._latest - min(self._reads.values()) > self._most_growth:
            # A read that has only just begun is spared, since a small message needs no longer.
            for read in self._reads.keys() - self._new:
                del self._reads[read]
                read.reschedule(0)
            # Otherwise the next messages would fill the freed memory unseen, and each crowd would take more.
            loop = asyncio.get_running_loop()
            loop.call_later(_FREED_SECONDS, loop.run_in_executor, None, return_free_memory)
        self._new.clear()
