"""A server's background thread. It builds the indexes that are due, and frees the tables that are retired."""

import logging
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psycopg
from cachetools import TLRUCache

from lookalike_plugins.backends.postgres import catalogue, schema
from lookalike_plugins.backends.postgres.catalogue import Header, IndexStamp
from lookalike_plugins.backends.postgres.connections import BEGIN_WRITE, Connections
from lookalike_plugins.backends.postgres.index import Index, Projection, lists_for
from lookalike_plugins.backends.postgres.session import Session, key_list
from lookalike_server.api import Reason, RefusalError
from lookalike_server.api.codec import FLOAT, unpack, unpack_vectors

_log = logging.getLogger(__name__)

# The thread also polls this often, for work that another server left.
_ROUND_SECONDS = 30
# While another server builds, every write here would otherwise start a round.
_PAUSE_SECONDS = 0.05
# A failed build is tried again after ten times as long as it ran, within these bounds.
_RETRY_FACTOR, _LEAST_RETRY_SECONDS, _MOST_RETRY_SECONDS = 10, 5, 600
_CHUNK_BYTES = 2**22
_SAMPLE = 256


class _Failure(NamedTuple):
    message: str
    pause: float


class Maintenance:
    def __init__(self, connections: Connections, threshold: int, memory_bytes: int) -> None:
        self._connections = connections
        self._threshold = threshold
        self._memory_bytes = memory_bytes
        self._failed: TLRUCache[str, _Failure] = TLRUCache(1024, lambda _, failure, now: now + failure.pause)
        self._lock = threading.Lock()
        self._wanted, self._stopping = threading.Event(), threading.Event()
        self._session: Session | None = None
        self._thread = threading.Thread(target=self._serve, name="lookalike-maintenance", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wanted.set()

    def refresh(self, header: Header) -> bool:
        """Starts a build if one is due, and says whether the index is as it should be."""
        if self._should_build(header):
            self.wake()
        return not _is_due(header, self._threshold)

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
        return _is_due(header, self._threshold) and not self.failure(header.uid)

    def _serve(self) -> None:
        while not self._stopping.wait(_PAUSE_SECONDS):
            self._wanted.wait(_ROUND_SECONDS)
            self._wanted.clear()
            if self._stopping.is_set():
                return
            try:
                with self._connections.dedicated() as self._session:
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
        for header in catalogue.headers_in(session.run(catalogue.LIST)):
            if self._should_build(header) and not self._stopping.is_set():
                self._build(session, header)
                _free_retired(session)

    def _build(self, session: Session, header: Header) -> None:
        name, started = header.name, time.monotonic()
        try:
            _build_index(session, name, self._threshold, self._memory_bytes)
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
    """Frees retired tables. Those that a view still reads are left for a later round."""
    for (number,) in session.run("SELECT number FROM retired"):
        ((is_unused,),) = session.script(f"{BEGIN_WRITE}; SELECT pg_try_advisory_xact_lock({schema.IN_USE}, {number})")
        if is_unused:
            schema.free(session, number)
        session.script("COMMIT")


def _is_due(header: Header, threshold: int) -> bool:
    """Lists go stale once as many items have come or gone as they were chosen for."""
    if header.index is None:
        return header.count >= threshold
    return header.count > 0 and header.turnover - header.index.turnover >= header.index.count


def _build_index(session: Session, name: str, threshold: int, memory_bytes: int) -> None:
    """Builds in one transaction, so a build that is cut short leaves nothing behind.

    It does nothing if another server is building. Writers wait only while the last few changes are added.
    """
    before = _claim(session, name)
    if before is None or not _is_due(before, threshold) or (index := _plan(session, before, memory_bytes)) is None:
        session.script("ROLLBACK")
        return
    index.create_table()
    last = _add_newer(index, before, -1)
    index.train(memory_bytes)
    session.script(f"ANALYZE items_{before.number}, terms_{before.number} (key, head), features_{before.number} (key)")
    last = _add_newer(index, before, last)

    # The header is looked up by number, since a staged collection may have been given its name meanwhile.
    if not (found := catalogue.headers_in(session.run(catalogue.locking_number(before.number)))):
        session.script("ROLLBACK")
        return
    (header,) = found
    _add_newer(index, header, last)
    _remove_gone(index, header, before.revision)
    catalogue.retire(session, header.index)
    header.index = IndexStamp(index.number, index.lists, before.count, before.turnover)
    header.revision += 1
    catalogue.save(session, header)
    session.script("COMMIT")


def _claim(session: Session, name: str) -> Header | None:
    if not (rows := session.script(f"{BEGIN_WRITE}; {catalogue.viewing(name)}")):
        return None
    number = catalogue.header_in(rows, name).number
    ((is_ours,),) = session.run(f"SELECT pg_try_advisory_xact_lock({schema.BUILDING}, {number})")
    # Read again, as another server may have just finished.
    if not is_ours or not (rows := session.script(catalogue.viewing(name))):
        return None
    header = catalogue.header_in(rows, name)
    return header if header.number == number else None


def _plan(session: Session, header: Header, memory_bytes: int) -> Index | None:
    table = f"features_{header.number}"
    rows = session.run(
        f"SELECT vector FROM {table} JOIN (SELECT key FROM {table} ORDER BY random() LIMIT {_SAMPLE}) drawn USING (key)"
    )
    if not rows:
        return None
    projection = Projection.fit(header.spec.metric, unpack_vectors([row[0] for row in rows], header.dimensions))
    lists = lists_for(header.count, projection.dimensions, memory_bytes)
    return Index(session, catalogue.new_number(session), lists, header.spec.metric, projection)


def _add_newer(index: Index, header: Header, last: int) -> int:
    """Adds the items past the key `last`, and gives the new last. Keys are committed in order, so none is missed."""
    step = max(1, _CHUNK_BYTES // max(header.dimensions * FLOAT.itemsize, 512))
    query = f"SELECT key, vector FROM features_{header.number} WHERE key > %s ORDER BY key LIMIT {step}"
    while rows := index.session.run(query, last):
        keys, vectors = zip(*rows, strict=True)
        index.add(np.array(keys), unpack_vectors(vectors, header.dimensions))
        last = keys[-1]
        if len(rows) < step:
            break
    return last


def _remove_gone(index: Index, header: Header, since: int) -> None:
    stored = f"SELECT FROM items_{header.number} WHERE key = held.key"
    statement = f"DELETE FROM index_{index.number} held WHERE NOT EXISTS ({stored})"
    if since < header.log_start:
        index.session.run(statement)
    elif changed := {key for packed in catalogue.read_log(index.session, header, since) for key, _ in unpack(packed)}:
        index.session.run(f"{statement} AND key = ANY(%s::bigint[])", key_list(changed))
