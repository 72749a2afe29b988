"""The backend contract, on an open database. A server holds no state that another would need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lookalike_plugins.backends.postgres import catalogue
from lookalike_plugins.backends.postgres.cache import Cache
from lookalike_plugins.backends.postgres.connections import BEGIN_READ, BEGIN_WRITE, Connections
from lookalike_plugins.backends.postgres.maintenance import Maintenance
from lookalike_plugins.backends.postgres.transaction import PostgresTransaction
from lookalike_plugins.backends.postgres.view import PostgresView
from lookalike_server.api import CollectionInfo, CollectionSpec, Reason, RefusalError, Transaction

if TYPE_CHECKING:
    from lookalike_plugins.backends.postgres import PostgresBackend


class Store:
    def __init__(self, url: str, options: "PostgresBackend.Options") -> None:
        self._effort = options.effort
        self._cache = Cache(options.cache_bytes)
        self._connections = Connections(url, options.connections, options.wait_seconds)
        self._maintenance = Maintenance(self._connections, options.index_threshold, options.build_bytes)

    def close(self) -> None:
        self._maintenance.stop()
        self._connections.close()

    def collections(self) -> list[CollectionInfo]:
        with self._connections.transaction(BEGIN_READ, catalogue.LIST) as (_, rows):
            return [header.info for header in catalogue.headers_in(rows)]

    def create(self, name: str, spec: CollectionSpec) -> CollectionInfo:
        with self._connections.transaction(BEGIN_WRITE) as (session, _):
            return catalogue.create(session, name, spec).info

    def drop(self, name: str) -> None:
        with self._connections.transaction(BEGIN_WRITE, catalogue.locking(name)) as (session, rows):
            header = catalogue.header_in(rows, name)
            catalogue.remove(session, name)
            catalogue.retire(session, header, header.index)
        self._maintenance.wake()

    def switch(self, name: str, staged: str, finish: Callable[[Transaction], None] | None, new: bool) -> None:
        with self._connections.transaction(BEGIN_WRITE, catalogue.locking(staged)) as (session, rows):
            header, old_revision = catalogue.header_in(rows, staged), 0
            if new:
                catalogue.claim(session, name, header)
            else:
                old = catalogue.header_in(session.script(catalogue.locking(name)), name)
                catalogue.retire(session, old, old.index)
                old_revision = old.revision
            if finish:
                transaction = PostgresTransaction(session, header, self._cache)
                finish(transaction)
                transaction.finish()
            header.take_name(name, old_revision)
            # The row of `name` stays, so that the writers who wait for it find the new contents there.
            catalogue.save(session, header)
            catalogue.remove(session, staged)
        self._maintenance.wake()

    def refresh(self, name: str) -> bool:
        try:
            with self.view(name) as view:
                return self._maintenance.refresh(view.header)
        except RefusalError as refusal:
            return refusal.reason == Reason.COLLECTION_NOT_FOUND

    def failure(self, uid: str) -> str:
        return self._maintenance.failure(uid)

    @contextmanager
    def view(self, name: str) -> Iterator[PostgresView]:
        with self._connections.transaction(BEGIN_READ, catalogue.viewing(name), name) as (session, rows):
            yield PostgresView(session, catalogue.header_in(rows, name), self._cache, self._effort)

    @contextmanager
    def write(self, name: str) -> Iterator[Transaction]:
        with self._connections.transaction(BEGIN_WRITE, catalogue.locking(name)) as (session, rows):
            transaction = PostgresTransaction(session, catalogue.header_in(rows, name), self._cache)
            yield transaction
            transaction.finish()
        self._maintenance.refresh(transaction.header)
