"""Statements on one connection, with the database's failures as refusals."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psycopg
from psycopg import errors

from lookalike_server.api import Indices, Reason, RefusalError, checkpoint
from lookalike_server.api.cancellation import caller_gone

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[object]]

_POLL_SECONDS = 0.1


def unavailable(cause: str) -> RefusalError:
    return RefusalError(Reason.UNAVAILABLE, f"The database is not available: {cause}. Try again.")


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except errors.DiskFull:
        raise RefusalError(Reason.STORAGE_FULL, "The database's disk is full. Make room, and try again.") from None
    except (errors.ProgramLimitExceeded, errors.StatementTooComplex) as error:
        raise RefusalError(Reason.LIMIT_EXCEEDED, f"That is too much for PostgreSQL: {_cause(error)}.") from None
    except errors.InsufficientPrivilege as error:
        raise RefusalError(
            Reason.STORE_UNREADABLE, f"The database's user lacks a privilege: {_cause(error)}. See docs/postgres.md."
        ) from None
    except errors.UntranslatableCharacter as error:
        raise RefusalError(
            Reason.INVALID_ARGUMENT,
            f"The database's encoding cannot hold the name of a preset or model: {_cause(error)}. "
            "Rename that, or use a database in UTF8.",
        ) from None
    # A table can go in the instant between a view's snapshot and its lock. A primary can become a standby.
    except (psycopg.OperationalError, errors.UndefinedTable, errors.ReadOnlySqlTransaction) as error:
        raise unavailable(_cause(error)) from None


def _cause(error: psycopg.Error) -> str:
    """Only the database's own words: the driver's may name hosts, which are no business of a client's."""
    return error.diag.message_primary or "the connection was lost"


def key_list(keys: Iterable[int]) -> str:
    """A parameter for `%s::bigint[]`. The driver is several times slower with a list."""
    return "{" + ",".join(map(str, keys)) + "}"


def _rows(cursor: psycopg.Cursor[Row]) -> list[Row]:
    return cursor.fetchall() if cursor.rownumber is not None else []


def unpack_keys(packed: bytes | None) -> Indices:
    return np.frombuffer(packed or b"", ">i8").astype(np.int64)


@dataclass(eq=False)
class _Running:
    """`lock` keeps the statement from ending during a cancel request, which would then hit the connection's next."""

    connection: psycopg.Connection[Any]
    gone: threading.Event
    lock: threading.Lock = field(default_factory=threading.Lock)


class Watchdog:
    """Cancels the statements whose callers have gone. A thread that waits for the database reaches no checkpoint."""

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


class Session:
    """Statements are built from constants and table numbers alone. All else is a parameter."""

    def __init__(self, connection: psycopg.Connection[Row], watchdog: Watchdog | None = None) -> None:
        self.connection = connection
        self._watchdog = watchdog

    def run(self, statement: str, *values: object) -> list[Row]:
        with self._running():
            return _rows(self.connection.execute(statement, values, binary=True))

    def script(self, statements: str) -> list[Row]:
        """Several statements in one round trip. Gives the rows of the last."""
        with self._running():
            cursor = self.connection.execute(statements)
            while cursor.nextset():
                pass
            return _rows(cursor)

    def keys(self, query: str, *values: object) -> Indices:
        """The query's column `key`, in no set order."""
        return unpack_keys(self.run(f"SELECT string_agg(int8send(key), '') FROM ({query}) AS found", *values)[0][0])

    def pipeline(self, statements: Sequence[Statement]) -> list[list[Row]]:
        """The rows of each of several statements with parameters, in one round trip."""
        with self._running():
            with self.connection.pipeline():
                cursors = [self.connection.execute(*statement, binary=True) for statement in statements]
            return list(map(_rows, cursors))

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        with self._running(), self.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def commit(self) -> None:
        """Never cancelled, since a commit that waits for a synchronous standby would then succeed unreplicated."""
        with refusing():
            self.connection.commit()

    @contextmanager
    def _running(self) -> Iterator[None]:
        with refusing(), self._watchdog.watching(self.connection) if self._watchdog else nullcontext():
            yield
