"""An open data folder: its lock and its transactions."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import lmdb

from lookalike_plugins.backends.lmdb.store import data_file
from lookalike_plugins.backends.lmdb.store.data_file import (
    DAMAGE,
    FORMAT_KEY,
    FORMAT_VERSION,
    SMALLEST_MAP,
    TABLES,
    opening,
    refusing_when_full,
)
from lookalike_plugins.backends.lmdb.store.tables import Tables
from lookalike_server.api import Reason, RefusalError
from lookalike_server.api.errors import damaged

OWNER_LOCK = "owner.lock"

_MAX_VIEWS = 1024
# A cache line for each reader, after the table's header.
_READER_TABLE_BYTES = 64 * (_MAX_VIEWS + 2)
# Deleting copies pages too, so a map that was filled to the brim could never be emptied.
_USABLE_SHARE = 0.9
_CONNECT_INSTEAD = (
    "Connect to that server, stop it (in a notebook, close the earlier `embedded`), or choose another folder"
)


class Environment:
    """Owns a data folder until it is closed."""

    def __init__(self, folder: Path, map_size: int | None) -> None:
        with opening(folder), refusing_when_full(), ExitStack() as resources:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            resources.enter_context(owning(folder, _CONNECT_INSTEAD))
            if not data_file.was_created(folder):
                with data_file.drafting(folder) as draft, data_file.open_alone(draft, map_size=SMALLEST_MAP) as env:
                    env.sync(True)
            version = data_file.checked_format(folder)
            # A compaction that was killed leaves a draft behind.
            data_file.draft_in(folder).unlink(missing_ok=True)
            self._map_size = map_size or data_file.default_map_size(folder)
            self._env = resources.enter_context(_map(folder, self._map_size))
            with self._refusing_when_map_is_full(), self._env.begin(write=True) as txn:
                self._dbs = {name: self._env.open_db(name.encode(), txn) for name in TABLES}
                if version != FORMAT_VERSION:
                    txn.put(FORMAT_KEY, b"%d" % FORMAT_VERSION, db=self._dbs["meta"])
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def read(self) -> Iterator[Tables]:
        try:
            with self._env.begin(buffers=True) as txn:
                yield Tables(txn, self._dbs)
        except DAMAGE as error:
            raise damaged(error.reason) from error

    @contextmanager
    def write(self) -> Iterator[Tables]:
        try:
            with (
                refusing_when_full(),
                self._refusing_when_map_is_full(),
                self._env.begin(write=True, buffers=True) as txn,
            ):
                yield Tables(txn, self._dbs)
        except DAMAGE as error:
            raise damaged(error.reason) from error

    def require_room(self, tables: Tables) -> None:
        """Refuses a write that reaches into the part of the map that is kept for deleting."""
        if tables.bytes_in_use() > _USABLE_SHARE * self._map_size:
            raise self._map_full()

    def _map_full(self) -> RefusalError:
        return RefusalError(
            Reason.STORAGE_FULL,
            f"The store has reached its size limit of {self._map_size:,} bytes, so nothing was written. "
            "Delete items, or have the server's owner raise the lmdb backend's option map_size.",
        )

    @contextmanager
    def _refusing_when_map_is_full(self) -> Iterator[None]:
        try:
            yield
        except lmdb.MapFullError as error:
            raise self._map_full() from error


@contextmanager
def owning(folder: Path, way_out: str) -> Iterator[None]:
    """Holds the folder's lock. `way_out` is what to tell someone who finds it taken."""
    lock = filelock.FileLock(folder / OWNER_LOCK, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RefusalError(
            Reason.FOLDER_LOCKED,
            f"Another Lookalike server, or `lookalike compact`, is using the data folder {folder}. {way_out}.",
        ) from None
    try:
        yield
    finally:
        lock.release()


def _map(folder: Path, map_size: int) -> lmdb.Environment:
    # LMDB would leave holes in its table of readers, and on a full disk a write to a mapped hole is SIGBUS.
    readers = folder / "lock.mdb"
    with open(readers, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(bytes(max(_READER_TABLE_BYTES - file.tell(), 0)))
    return lmdb.open(
        os.fsencode(folder), map_size=map_size, mode=0o600, max_dbs=len(TABLES), max_readers=_MAX_VIEWS, lib_version=0
    )
