"""Whether the store answers."""

import asyncio
import contextvars
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

from lookalike_server.api import CollectionInfo, RefusalError
from lookalike_server.api.cancellation import caller_gone
from lookalike_server.engine.engine import Engine

_log = logging.getLogger(__name__)

_ANSWER_SECONDS = 2


class Readiness:
    """Asks the store on a thread of its own, one question at a time, however many health checks arrive."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thread = ThreadPoolExecutor(1, "lookalike-health")
        self._closed = threading.Event()
        self._context = contextvars.Context()
        self._context.run(caller_gone.set, self._closed)
        self._answer: asyncio.Future[list[CollectionInfo] | None] | None = None
        self._due = 0.0

    async def collections(self) -> list[CollectionInfo] | None:
        """None if the store fails, or does not answer in time."""
        loop = asyncio.get_running_loop()
        if self._answer is None or self._answer.done():
            self._answer = loop.run_in_executor(self._thread, self._context.run, self._ask)
            self._due = loop.time() + _ANSWER_SECONDS
        answer = self._answer
        await asyncio.wait([answer], timeout=max(self._due - loop.time(), 0))
        return answer.result() if answer.done() else None

    async def is_ready(self) -> bool:
        return await self.collections() is not None

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown()

    def _ask(self) -> list[CollectionInfo] | None:
        try:
            return self._engine.catalogue.list()
        except Exception as error:
            if not self._closed.is_set():
                _log.warning("The store does not answer: %s", error, exc_info=not isinstance(error, RefusalError))
            return None
