"""The backend contract, on a data folder."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import url2pathname

from pydantic import Field

from lookalike_plugins.backends.lmdb import compaction
from lookalike_plugins.backends.lmdb.filters.filter_index import FilterIndex, FilterMemory
from lookalike_plugins.backends.lmdb.index import index_file
from lookalike_plugins.backends.lmdb.index.exact import ExactIndex, VectorBudget
from lookalike_plugins.backends.lmdb.index.keeper import IndexKeeper, background_worker
from lookalike_plugins.backends.lmdb.store.catalogue import Catalogue, Header
from lookalike_plugins.backends.lmdb.store.environment import Environment
from lookalike_plugins.backends.lmdb.store.tables import Tables
from lookalike_plugins.backends.lmdb.store.transaction import LmdbTransaction
from lookalike_plugins.backends.lmdb.view import Caches, LmdbView
from lookalike_server.api import (
    Backend,
    CollectionInfo,
    CollectionSpec,
    Filter,
    Indices,
    Reason,
    RefusalError,
    Transaction,
)

SWEPT_PER_COMMIT = 4096

_log = logging.getLogger(__name__)


class LmdbBackend(Backend):
    """Keeps collections in a folder on this machine, named as lmdb:///absolute/path."""

    name = "lmdb"

    class Options(Backend.Options):
        map_size: int | None = Field(
            default=None,
            ge=2**20,
            le=2**46,
            description="The most bytes the store may grow to. By default 1 TiB more, as address space allows.",
        )
        index_threshold: int = Field(
            default=30_000, ge=1, description="From this many items on, a collection gets an approximate index."
        )

    options: Options

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self._opened: Environment | None = None
        self._caches: dict[int, Caches] = {}
        self._caches_lock = threading.Lock()
        self._vector_budget = VectorBudget()

    @property
    def _environment(self) -> Environment:
        if self._opened is None:
            raise RuntimeError("The backend is not open.")
        return self._opened

    def open(self, url: str) -> None:
        self._folder = _folder_of(url)
        self._opened = Environment(self._folder, self.options.map_size)
        self._worker = background_worker()
        self._filter_memory = FilterMemory()
        try:
            self._sweep()
            with self._environment.read() as tables:
                index_file.remove_others(self._folder, [header.number for header in Catalogue(tables).headers()])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._caches_lock:
            environment, self._opened = self._opened, None
            for caches in self._caches.values():
                caches.approximate.stop(dropped=False)
            self._caches.clear()
        if environment is not None:
            self._worker.shutdown(cancel_futures=True)
            del self._filter_memory
            environment.close()

    def compact(self, url: str, *, forget_pruned: bool) -> tuple[int, int]:
        return compaction.compact(_folder_of(url), forget_pruned=forget_pruned)

    def collections(self) -> list[CollectionInfo]:
        with self._environment.read() as tables:
            return [header.info for header in Catalogue(tables).headers()]

    def create(self, name: str, spec: CollectionSpec) -> CollectionInfo:
        with self._environment.write() as tables:
            header = Catalogue(tables).create(name, spec)
            self._environment.require_room(tables)
        return header.info

    def drop(self, name: str) -> None:
        with self._environment.write() as tables:
            dropped = Catalogue(tables).drop(name)
        self._free(dropped)

    def switch(
        self, name: str, staged: str, finish: Callable[[Transaction], None] | None = None, *, new: bool = False
    ) -> None:
        with self._environment.write() as tables:
            if new:
                Catalogue(tables).create(name, Catalogue(tables)[staged].spec)
            if finish:
                with self._transaction(tables, staged) as transaction:
                    finish(transaction)
            dropped = Catalogue(tables).switch(name, staged)
        self._free(dropped)

    def refresh(self, collection: CollectionInfo) -> bool:
        try:
            with self.view(collection.name) as view:
                return view.caches.approximate.tend(view.header)
        except RefusalError:
            # The collection has been dropped since.
            return True

    @contextmanager
    def write(self, name: str) -> Iterator[Transaction]:
        with self._environment.write() as tables, self._transaction(tables, name) as transaction:
            yield transaction
        if transaction.entries:
            self._follow(name)

    @contextmanager
    def _transaction(self, tables: Tables, name: str) -> Iterator[LmdbTransaction]:
        catalogue = Catalogue(tables)
        transaction = LmdbTransaction(tables, catalogue[name], partial(self._matching, name))
        yield transaction
        if transaction.entries:
            transaction.log.append(transaction.entries)
        if transaction.has_changed:
            catalogue.save(transaction.header)
        if transaction.has_stored:
            self._environment.require_room(tables)

    @contextmanager
    def view(self, name: str) -> Iterator[LmdbView]:
        with ExitStack() as stack:
            # Reads under the lock, or a collection dropped meanwhile would get caches that nothing frees.
            with self._caches_lock:
                tables = stack.enter_context(self._environment.read())
                header = Catalogue(tables)[name]
                caches = self._caches.get(header.number) or self._new_caches(header)
                caches.approximate.name = name
                view = LmdbView(tables, header, caches)
            yield view

    def _new_caches(self, header: Header) -> Caches:
        path = index_file.path_of(self._folder, header.number)
        exact = ExactIndex(self._vector_budget)
        keeper = IndexKeeper(self._environment, self._worker, path, header, self.options.index_threshold, exact)
        caches = self._caches[header.number] = Caches(exact, keeper, FilterIndex(self._filter_memory))
        return caches

    def _matching(self, name: str, where: Filter | None) -> Indices:
        with self.view(name) as view:
            return view.matching(where)

    def _follow(self, name: str) -> None:
        """Brings the caches up to a write, so that searches need not. The write stands whatever happens here."""
        try:
            with self.view(name) as view:
                view.caches.filters.follow(view)
                view.caches.approximate.follow(view)
        except RefusalError:
            # The collection has been dropped since.
            pass
        except Exception:
            _log.exception("The caches of the collection %r could not take in a write.", name)

    def _free(self, dropped: Header) -> None:
        with self._caches_lock:
            caches = self._caches.pop(dropped.number, None)
        if caches is not None:
            caches.approximate.stop(dropped=True)
            caches.filters.free()
        index_file.path_of(self._folder, dropped.number).unlink(missing_ok=True)
        self._sweep()

    def _sweep(self) -> None:
        """Frees dropped contents in small commits, which bound memory and let other writers in."""
        limit = SWEPT_PER_COMMIT
        while limit:
            try:
                with self._environment.write() as tables:
                    if not Catalogue(tables).sweep(limit):
                        return
            except RefusalError as refusal:
                if refusal.reason != Reason.STORAGE_FULL:
                    _log.warning("A dropped collection could not be freed. %s", refusal)
                    return
                # A smaller commit needs less room.
                limit //= 8
        _log.warning("There is no room to free a dropped collection. The next drop or start will try again.")


def _folder_of(url: str) -> Path:
    parts = urlsplit(url)
    folder = Path(url2pathname(parts.path)) if sys.platform == "win32" else _posix_path(parts.path)
    if parts.scheme != "lmdb" or parts.netloc or parts.query or parts.fragment or not folder.is_absolute():
        raise RefusalError(
            Reason.INVALID_ARGUMENT,
            f"{url!r} does not name a folder. Write lmdb:///absolute/path, with ?, # and % percent-encoded.",
        )
    return folder


def _posix_path(encoded: str) -> Path:
    """Goes through bytes, since a folder's name need not be UTF-8."""
    return Path(os.fsdecode(unquote_to_bytes(encoded)))
