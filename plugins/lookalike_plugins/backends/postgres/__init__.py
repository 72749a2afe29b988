"""Collections in PostgreSQL with pgvector. Nothing here imports the driver until a database is opened."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from pydantic import Field

from lookalike_server.api import (
    Backend,
    CollectionInfo,
    CollectionSpec,
    Reason,
    RefusalError,
    Transaction,
    View,
    hookimpl,
)

if TYPE_CHECKING:
    from lookalike_plugins.backends.postgres.store import Store


class PostgresBackend(Backend):
    """Keeps collections in PostgreSQL with pgvector, which many servers can share. Needs the `postgres` extra."""

    name = "postgres"

    class Options(Backend.Options):
        connections: int = Field(
            default=8, ge=1, le=256, description="How many reads a server runs at once, and how many writes."
        )
        wait_seconds: float = Field(
            default=5, gt=0, le=3600, description="How long a call waits for the database to take a connection."
        )
        cache_bytes: int = Field(
            default=256 * 2**20, ge=0, description="The most memory a server spends on vectors and regions."
        )
        index_threshold: int = Field(
            default=20_000, ge=1, description="From this many items on, a collection gets an approximate index."
        )
        effort: float = Field(
            default=1, ge=0.1, le=1000, description="Scales how much of the index a search reads. More finds more."
        )
        build_bytes: int = Field(
            default=2**30, ge=2**27, le=2**40, description="The most memory the database spends on building an index."
        )

    options: Options

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self._opened: Store | None = None

    @property
    def _store(self) -> "Store":
        if self._opened is None:
            raise RuntimeError("The backend is not open.")
        return self._opened

    def open(self, url: str) -> None:
        try:
            from lookalike_plugins.backends.postgres.store import Store
        except ModuleNotFoundError as error:
            raise RefusalError(
                Reason.UNKNOWN_PLUGIN,
                f"PostgreSQL needs the `postgres` extra, and '{error.name}' is missing. "
                "In a clone of Lookalike: pip install '.[postgres]'.",
            ) from None
        self._opened = Store(url, self.options)

    def close(self) -> None:
        store, self._opened = self._opened, None
        if store is not None:
            store.close()

    def collections(self) -> list[CollectionInfo]:
        return self._store.collections()

    def create(self, name: str, spec: CollectionSpec) -> CollectionInfo:
        return self._store.create(name, spec)

    def drop(self, name: str) -> None:
        self._store.drop(name)

    def switch(
        self, name: str, staged: str, finish: Callable[[Transaction], None] | None = None, *, new: bool = False
    ) -> None:
        self._store.switch(name, staged, finish, new)

    def refresh(self, collection: CollectionInfo) -> bool:
        return self._store.refresh(collection.name)

    def background_failure(self, collection: CollectionInfo) -> str:
        return self._store.failure(collection.uid)

    def view(self, name: str) -> AbstractContextManager[View]:
        return self._store.view(name)

    def write(self, name: str) -> AbstractContextManager[Transaction]:
        return self._store.write(name)


class PostgresqlBackend(PostgresBackend):
    """The same as `postgres`, for URLs that start with postgresql://."""

    name = "postgresql"


@hookimpl
def lookalike_backends() -> list[type[Backend]]:
    return [PostgresBackend, PostgresqlBackend]
