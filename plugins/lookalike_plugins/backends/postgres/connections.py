"""Connects to the database, and lends connections for one transaction each."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import psycopg
from pgvector.psycopg import register_vector
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from lookalike_plugins.backends.postgres import schema
from lookalike_plugins.backends.postgres.session import Row, Session, Watchdog, refusing, unavailable
from lookalike_server.api import Reason, RefusalError, checkpoint

# The caller's own deadline bounds a read.
BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0"
BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"

# The URL can override these. The keepalives detect a database that has vanished without closing its connections.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "lookalike",
    "target_session_attrs": "primary",
}
# The encoding is fixed, since for a database in SQL_ASCII the driver would give bytes in place of text.
_FIXED = {"client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}
# Older versions of PostgreSQL lack `transaction_timeout` and `idle_session_timeout`.
_NO_TIMEOUTS = """
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SELECT set_config(name, '0', false) FROM unnest('{transaction_timeout, idle_session_timeout}'::text[]) name
    WHERE current_setting(name, true) IS NOT NULL
"""
# The keepalives free the locks of a server that has vanished.
_SETTINGS = """
    SET jit = off; SET work_mem = '32MB'; SET random_page_cost = 1.1; SET max_parallel_workers_per_gather = 0;
    SET ivfflat.iterative_scan = relaxed_order;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('search_path', 'lookalike,' || extnamespace::regnamespace, false)
    FROM pg_extension WHERE extname = 'vector'
"""
# Semaphores bound the connections, so the pool has no limit of its own.
_POOL_SIZE = 4096
# Reads that one collection cannot take, so that its slow searches leave some for the others.
_SPARE_READS = 2
_IDLE_SECONDS = 60
# The pool backs off until this timeout and starts afresh at the next call, so this bounds the time to reconnect.
_RECONNECT_SECONDS = 1
_CHECKPOINT_SECONDS = 0.1


class Connections:
    """A thread needs a permit for its first connection only, so a view inside a write never waits for one.

    Writers wait for one another, so they have their own permits and cannot starve searches.
    Reads of no collection, which health checks make, have their own permit too.
    """

    def __init__(self, url: str, most: int, wait_seconds: float) -> None:
        self._arguments = {**_DEFAULTS, **_parsed(url), **_FIXED}
        self._wait_seconds = wait_seconds
        self._share = most
        self._writes, self._reads = threading.Semaphore(most), threading.Semaphore(most + _SPARE_READS)
        self._listings = threading.Semaphore(1)
        self._shares: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._held: Counter[int] = Counter()
        self._lock = threading.Lock()
        with self._untimed() as session:
            schema.prepare(session)
        self._watchdog = Watchdog()
        self._ending = ThreadPoolExecutor(most + _SPARE_READS, "lookalike-rollback")
        self._pool: ConnectionPool[psycopg.Connection[Row]] = ConnectionPool(
            kwargs=self._arguments,
            min_size=1,
            max_size=_POOL_SIZE,
            name="lookalike",
            configure=_configure,
            max_idle=_IDLE_SECONDS,
            reconnect_timeout=_RECONNECT_SECONDS,
            open=True,
        )

    def close(self) -> None:
        self._pool.close()
        self._ending.shutdown()
        self._watchdog.stop()

    @contextmanager
    def transaction(
        self, begin: str, first: str = "", collection: str | None = None
    ) -> Iterator[tuple[Session, list[Row]]]:
        """Commits unless it raises. Also gives the rows of `first`, which shares a round trip with `begin`."""
        with self._permits(self._semaphores_for(begin, collection)) as held:
            session, rows = self._begin(f"{begin}; {first}")
            held.callback(self._give_back, session)
            yield session, rows
            if begin == BEGIN_WRITE:
                # In a failed transaction, COMMIT would silently roll back.
                if session.connection.info.transaction_status != TransactionStatus.INTRANS:
                    raise unavailable("the write was interrupted")
                session.commit()
            elif self._held[threading.get_ident()] == 1 and not self._pool.closed:
                # The caller need not wait for the rollback. The permit is given back with the connection.
                self._ending.submit(held.pop_all().close)

    @contextmanager
    def dedicated(self) -> Iterator[Session]:
        """A connection for long work, which needs no permit and has no time limits."""
        with self._untimed() as session:
            with refusing():
                _configure(session.connection)
            yield session

    @contextmanager
    def _untimed(self) -> Iterator[Session]:
        try:
            connection = psycopg.connect(**self._arguments)
        except psycopg.Error as error:
            cause = " ".join(str(error).split())
            raise RefusalError(Reason.UNAVAILABLE, f"Cannot connect to PostgreSQL: {cause}") from None
        with connection:
            session = Session(connection)
            session.script(_NO_TIMEOUTS)
            yield session

    def _semaphores_for(self, begin: str, collection: str | None) -> list[threading.Semaphore]:
        if begin == BEGIN_WRITE:
            return [self._writes]
        if collection is None:
            return [self._listings]
        with self._lock:
            return [self._shares.setdefault(collection, threading.Semaphore(self._share)), self._reads]

    @contextmanager
    def _permits(self, needed: list[threading.Semaphore]) -> Iterator[ExitStack]:
        thread = threading.get_ident()
        with ExitStack() as taken:
            for semaphore in () if thread in self._held else needed:
                while not semaphore.acquire(timeout=_CHECKPOINT_SECONDS):
                    checkpoint()
                taken.callback(semaphore.release)
            with self._lock:
                self._held[thread] += 1
            try:
                yield taken
            finally:
                with self._lock:
                    self._held -= Counter([thread])

    def _begin(self, statements: str) -> tuple[Session, list[Row]]:
        """Passes over connections that broke while idle, as all do at a restart."""
        deadline = time.monotonic() + self._wait_seconds
        while (left := deadline - time.monotonic()) > 0:
            checkpoint()
            try:
                session = Session(self._pool.getconn(min(left, _CHECKPOINT_SECONDS)), self._watchdog)
            except PoolTimeout:
                continue
            try:
                return session, session.script(statements)
            except BaseException as error:
                was_broken = isinstance(error, RefusalError) and session.connection.broken
                self._give_back(session)
                if not was_broken:
                    raise
        raise unavailable("it takes no connection")

    def _give_back(self, session: Session) -> None:
        with suppress(psycopg.Error):
            session.connection.rollback()
        self._pool.putconn(session.connection)


def _configure(connection: psycopg.Connection[Row]) -> None:
    connection.execute(_SETTINGS)
    register_vector(connection)


def _parsed(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot parse, and takes part of a password with @ or / for a host, which errors name."""
    authority, _, rest = url.partition("://")[2].partition("/")
    if authority.count("@") <= 1 and "@" not in rest.partition("?")[0]:
        with suppress(psycopg.Error, UnicodeError):
            return conninfo_to_dict(url)
    raise RefusalError(
        Reason.INVALID_ARGUMENT,
        "The backend's URL cannot be read. Write postgresql://user:password@host:port/database, with any of "
        "@ / ? % and spaces in its parts percent-encoded.",
    )
