"""A server's background thread. It builds the indexes that are due, and frees the tables that are retired."""

import logging
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psycopg
from cachetools import TLRUCache

from lookalike_plugins.backends.postgres import building, catalogue, schema
from lookalike_plugins.backends.postgres.catalogue import Header
from lookalike_plugins.backends.postgres.connections import BEGIN_WRITE, Connections
from lookalike_plugins.backends.postgres.session import Session
from lookalike_server.api import Reason, RefusalError

_log = logging.getLogger(__name__)

# Unasked, it looks this often for work that another server left.
_ROUND_SECONDS = 30
# While another server builds, every write here would otherwise start a round.
_PAUSE_SECONDS = 0.05
# A failed build is tried again after ten times as long as it ran, within these bounds.
_RETRY_FACTOR, _LEAST_RETRY_SECONDS, _MOST_RETRY_SECONDS = 10, 5, 600


class _Failure(NamedTuple):
    message: str
    pause: float


class Upkeep:
    def __init__(self, connections: Connections, threshold: int, memory_bytes: int) -> None:
        self._connections = connections
        self._threshold = threshold
        self._memory_bytes = memory_bytes
        self._failed: TLRUCache[str, _Failure] = TLRUCache(1024, lambda _, failure, now: now + failure.pause)
        self._lock = threading.Lock()
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._session: Session | None = None
        self._thread = threading.Thread(target=self._serve, name="lookalike-upkeep", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wanted.set()

    def tend(self, header: Header) -> bool:
        """Starts a build if one is due, and says whether the index is as it should be."""
        if self._should_build(header):
            self.wake()
        return not building.is_due(header, self._threshold)

    def failure(self, uid: str) -> str:
        """Why the last build failed, until it may be tried again."""
        with self._lock:
            failure = self._failed.get(uid)
        return failure.message if failure else ""

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        self._thread.join(_PAUSE_SECONDS)
        while self._thread.is_alive():
            with self._lock, suppress(psycopg.Error):
                if self._session:
                    self._session.connection.cancel_safe(timeout=1)
            self._thread.join(_PAUSE_SECONDS)

    def _should_build(self, header: Header) -> bool:
        return building.is_due(header, self._threshold) and not self.failure(header.uid)

    def _serve(self) -> None:
        while not self._stopping.wait(_PAUSE_SECONDS):
            self._wanted.wait(_ROUND_SECONDS)
            self._wanted.clear()
            if self._stopping.is_set():
                return
            try:
                with self._connections.apart() as self._session:
                    try:
                        self._round(self._session)
                    finally:
                        with self._lock:
                            self._session = None
            except RefusalError as refusal:
                _log.info("Background work is put off. %s", refusal)
            except Exception:
                _log.exception("Background work failed.")

    def _round(self, session: Session) -> None:
        _free_retired(session)
        for name, header in catalogue.listed(session.run(catalogue.LIST)).items():
            if self._should_build(header) and not self._stopping.is_set():
                self._build(session, name, header)
                _free_retired(session)

    def _build(self, session: Session, name: str, header: Header) -> None:
        started = time.monotonic()
        try:
            building.build(session, name, self._threshold, self._memory_bytes)
        except Exception as error:
            if session.connection.broken or self._stopping.is_set():
                raise RefusalError(Reason.UNAVAILABLE, "The build of an index was cut short.") from None
            _log.warning("Could not build the index of %r, so searches may be slow. %s", name, error)
            cause = str(error) if isinstance(error, RefusalError) else "The server's log has the cause."
            pause = min(max(_RETRY_FACTOR * (time.monotonic() - started), _LEAST_RETRY_SECONDS), _MOST_RETRY_SECONDS)
            with self._lock:
                self._failed[header.uid] = _Failure(f"The index of {name!r} could not be built. {cause}", pause)
            session.script("ROLLBACK")


def _free_retired(session: Session) -> None:
    """Leaves those that a view still reads for a later round."""
    for (number,) in session.run("SELECT number FROM retired"):
        ((is_unused,),) = session.script(f"{BEGIN_WRITE}; SELECT pg_try_advisory_xact_lock({schema.IN_USE}, {number})")
        if is_unused:
            schema.free(session, number)
        session.script("COMMIT")
