"""The backend contract, on a data folder."""

import logging
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import url2pathname

from pydantic import Field

from lookalike_server.api import (
    Backend,
    CollectionInfo,
    CollectionSpec,
    Reason,
    RefusalError,
    Transaction,
    View,
)
from lookalike_server.storage.catalogue import Catalogue, Header
from lookalike_server.storage.environment import Environment
from lookalike_server.storage.exact_index import ExactIndex
from lookalike_server.storage.index import VectorIndex
from lookalike_server.storage.transaction import LmdbTransaction
from lookalike_server.storage.view import LmdbView

SWEPT_PER_COMMIT = 4096

_log = logging.getLogger(__name__)


class LmdbBackend(Backend):
    """Keeps collections in a folder on this machine, named as lmdb:///absolute/path."""

    name = "lmdb"

    class Options(Backend.Options):
        map_size: int = Field(
            default=2**40,
            ge=2**20,
            le=2**46,
            description="The most bytes the store may grow to. It reserves only address space.",
        )

    options: Options

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self._opened: Environment | None = None
        self._indexes: defaultdict[int, VectorIndex] = defaultdict(ExactIndex)
        self._indexes_lock = threading.Lock()

    @property
    def _environment(self) -> Environment:
        if self._opened is None:
            raise RuntimeError("The backend is not open.")
        return self._opened

    def open(self, url: str) -> None:
        self._opened = Environment(_folder_of(url), self.options.map_size)
        self._sweep()

    def close(self) -> None:
        environment, self._opened = self._opened, None
        if environment is not None:
            environment.close()
        self._indexes.clear()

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

    def switch(self, name: str, staged: str) -> None:
        with self._environment.write() as tables:
            dropped = Catalogue(tables).switch(name, staged)
        self._free(dropped)

    @contextmanager
    def view(self, name: str) -> Iterator[View]:
        with ExitStack() as stack:
            # In one step, or a collection dropped in between would get an index that nothing frees.
            with self._indexes_lock:
                tables = stack.enter_context(self._environment.read())
                header = Catalogue(tables)[name]
                index = self._indexes[header.number]
            yield LmdbView(tables, header, index)

    @contextmanager
    def write(self, name: str) -> Iterator[Transaction]:
        with self._environment.write() as tables:
            catalogue = Catalogue(tables)
            transaction = LmdbTransaction(tables, catalogue[name])
            yield transaction
            if transaction.entries:
                transaction.log.append(transaction.entries)
            if transaction.has_changed:
                catalogue.save(transaction.header)
            if transaction.has_stored:
                self._environment.require_room(tables)

    def _free(self, dropped: Header) -> None:
        with self._indexes_lock:
            self._indexes.pop(dropped.number, None)
        self._sweep()

    def _sweep(self) -> None:
        """Frees dropped contents in small commits, which bound memory and let other writers in."""
        limit = SWEPT_PER_COMMIT
        while limit:
            try:
                with self._environment.write() as tables:
                    if not Catalogue(tables).sweep(limit):
                        return
            except RefusalError:
                # The store is full, and a smaller commit needs less room.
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
