"""A server's background thread. It builds the indexes that are due, and frees the tables that are retired."""

import logging
import threading
from contextlib import suppress

import psycopg
from cachetools import TTLCache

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
_RETRY_SECONDS = 600


class Upkeep:
    def __init__(self, connections: Connections, threshold: int, memory_bytes: int) -> None:
        self._connections = connections
        self._threshold = threshold
        self._memory_bytes = memory_bytes
        self._failed: TTLCache[str, None] = TTLCache(1024, _RETRY_SECONDS)
        self._lock = threading.Lock()
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._session: Session | None = None
        self._thread = threading.Thread(target=self._serve, name="lookalike-upkeep", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wanted.set()

    def tend(self, header: Header) -> bool:
        """Starts a build if one is due, and says whether there is none."""
        if is_due := self._is_due(header):
            self.wake()
        return not is_due

    def stop(self) -> None:
        self._stopping.set()
        self.wake()
        self._thread.join(_PAUSE_SECONDS)
        while self._thread.is_alive():
            with self._lock, suppress(psycopg.Error):
                if self._session:
                    self._session.connection.cancel_safe(timeout=1)
            self._thread.join(_PAUSE_SECONDS)

    def _is_due(self, header: Header) -> bool:
        with self._lock:
            return header.uid not in self._failed and building.is_due(header, self._threshold)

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
            if self._is_due(header) and not self._stopping.is_set():
                self._build(session, name, header)
                _free_retired(session)

    def _build(self, session: Session, name: str, header: Header) -> None:
        try:
            building.build(session, name, self._threshold, self._memory_bytes)
        except (RefusalError, psycopg.Error) as error:
            if session.connection.broken or self._stopping.is_set():
                raise RefusalError(Reason.UNAVAILABLE, "The build of an index was cut short.") from None
            _log.warning("Could not build the index of %r, so searches may be slow. %s", name, error)
            with self._lock:
                self._failed[header.uid] = None
            session.script("ROLLBACK")


def _free_retired(session: Session) -> None:
    """Leaves those that a view still reads for a later round."""
    for (number,) in session.run("SELECT number FROM retired"):
        ((is_unused,),) = session.script(f"{BEGIN_WRITE}; SELECT pg_try_advisory_xact_lock({schema.IN_USE}, {number})")
        if is_unused:
            schema.free(session, number)
        session.script("COMMIT")
