"""Cancels the statements whose callers have gone. A thread that waits for the database reaches no checkpoint."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg

from lookalike_server.api import checkpoint
from lookalike_server.api.cancellation import caller_gone

_POLL_SECONDS = 0.1


@dataclass(eq=False)
class _Running:
    """`lock` keeps the statement from ending during a cancel request, which would then hit the connection's next."""

    connection: psycopg.Connection[Any]
    gone: threading.Event
    lock: threading.Lock = field(default_factory=threading.Lock)


class Watchdog:
    def __init__(self) -> None:
        self._running: set[_Running] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="lookalike-watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    @contextmanager
    def watching(self, connection: psycopg.Connection[Any]) -> Iterator[None]:
        if (gone := caller_gone.get()) is None:
            yield
            return
        checkpoint()
        self._running.add(statement := _Running(connection, gone))
        try:
            yield
        finally:
            with statement.lock:
                self._running.remove(statement)

    def _serve(self) -> None:
        # PostgreSQL ignores a cancel request that comes before its statement, so it is repeated until that ends.
        while not self._stopping.wait(_POLL_SECONDS):
            for statement in self._running.copy():
                with statement.lock, suppress(psycopg.Error):
                    if statement.gone.is_set() and statement in self._running:
                        statement.connection.cancel_safe(timeout=1)
