"""Statements on one connection, with the database's failures as refusals."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import psycopg
from psycopg import errors

from lookalike_plugins.backends.postgres.watchdog import Watchdog
from lookalike_server.api import Indices, Reason, RefusalError

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[object]]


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


def _packed(query: str) -> str:
    return f"SELECT string_agg(int8send(key), '') FROM ({query}) AS found"


def unpack_keys(packed: bytes | None) -> Indices:
    return np.frombuffer(packed or b"", ">i8").astype(np.int64)


class Session:
    """Statements are built from constants and table numbers alone. All else is a parameter."""

    def __init__(self, connection: psycopg.Connection[Row], watchdog: Watchdog | None = None) -> None:
        self.connection = connection
        self._watchdog = watchdog

    def run(self, statement: str, *values: object) -> list[Row]:
        with self._running():
            cursor = self.connection.execute(statement, values, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def script(self, statements: str) -> list[Row]:
        """Several statements in one round trip. Gives the rows of the last."""
        with self._running():
            cursor = self.connection.execute(statements)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

    def keys(self, query: str, *values: object) -> Indices:
        """The query's column `key`, in no set order."""
        return unpack_keys(self.run(_packed(query), *values)[0][0])

    def keys_of_each(
        self, queries: Sequence[Statement], before: Sequence[Statement] = (), after: Sequence[Statement] = ()
    ) -> list[Indices]:
        """As `keys`, for several queries between other statements, all in one round trip."""
        statements = [*before, *((_packed(query), values) for query, values in queries), *after]
        with self._running():
            with self.connection.pipeline():
                cursors = [self.connection.execute(*statement, binary=True) for statement in statements]
            answers = cursors[len(before) : len(before) + len(queries)]
            return [unpack_keys(cursor.fetchall()[0][0]) for cursor in answers]

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        with self._running(), self.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)

    def commit(self) -> None:
        """Is never cancelled: one that waits for a synchronous standby would end as a success, unreplicated."""
        with refusing():
            self.connection.commit()

    @contextmanager
    def _running(self) -> Iterator[None]:
        with refusing(), self._watchdog.watching(self.connection) if self._watchdog else nullcontext():
            yield
