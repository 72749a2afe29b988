"""The threads on which requests reach the engine, which blocks."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lookalike_server.api.cancellation import caller_gone
from lookalike_server.rpc.load import overloaded

T = TypeVar("T")

# Whether the call being served may write.
writing: contextvars.ContextVar[bool] = contextvars.ContextVar("writing", default=False)


class Workers:
    """Writes wait for one another and for the disk, so they have threads of their own and cannot starve searches."""

    def __init__(self, cores: int, most_pending: int) -> None:
        # Some threads wait on the disk or a model, so there are more than cores.
        self._reading = ThreadPoolExecutor(2 * cores + 4, "lookalike-read")
        self._writing = ThreadPoolExecutor(cores + 2, "lookalike-write")
        self._most_pending = most_pending
        self._pending = 0

    async def run(self, work: Callable[[], T]) -> T:
        """If the caller goes, work that has not started is dropped, and other work stops at its next checkpoint."""
        writes = writing.get()
        # Streams may hold many requests each, so open calls alone do not bound this queue.
        if not writes and self._pending >= self._most_pending:
            raise overloaded(f"{self._pending:,} requests are waiting", "calls")
        gone, context = threading.Event(), contextvars.copy_context()
        context.run(caller_gone.set, gone)
        self._pending += not writes
        try:
            return await asyncio.wrap_future((self._writing if writes else self._reading).submit(context.run, work))
        finally:
            self._pending -= not writes
            gone.set()

    def close(self) -> None:
        for pool in self._reading, self._writing:
            pool.shutdown(cancel_futures=True)
