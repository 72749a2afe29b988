"""A data folder: its lock, its format version and its transactions."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock
import lmdb

from lookalike_server.api import Reason, RefusalError
from lookalike_server.storage.tables import CONTENT_TABLES, STORE_TABLES, Tables

# Format 1 lacks only tables, which are created empty.
FORMAT_VERSION = 2
_FORMAT_KEY = b"lookalike_format"
_TABLES = STORE_TABLES + CONTENT_TABLES
_MAX_VIEWS = 1024
# Deleting copies pages too, so a map that was filled to the brim could never be emptied.
_USABLE_SHARE = 0.9
# LMDB reports a write that was cut short, as the last one before a disk fills is, as EIO.
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO}


class Environment:
    """Owns a data folder until it is closed."""

    def __init__(self, folder: Path, map_size: int) -> None:
        self._map_size = map_size
        try:
            with ExitStack() as resources, self._refusing_when_full():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                resources.callback(_lock(folder).release)
                version = _check_format(folder)
                self._env = resources.enter_context(_map(folder, map_size))
                with self._env.begin(write=True) as txn:
                    self._dbs = {name: self._env.open_db(name.encode(), txn) for name in _TABLES}
                    if version != FORMAT_VERSION:
                        txn.put(_FORMAT_KEY, b"%d" % FORMAT_VERSION, db=self._dbs["meta"])
                if not version:
                    _sync_names(folder)
                self._resources = resources.pop_all()
        except (OSError, lmdb.Error) as error:
            raise _unreadable(folder, f"cannot be opened ({error})", "Check it, or choose another") from error

    def close(self) -> None:
        self._resources.close()

    @contextmanager
    def read(self) -> Iterator[Tables]:
        with self._env.begin(buffers=True) as txn:
            yield Tables(txn, self._dbs)

    @contextmanager
    def write(self) -> Iterator[Tables]:
        with self._refusing_when_full(), self._env.begin(write=True, buffers=True) as txn:
            yield Tables(txn, self._dbs)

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
    def _refusing_when_full(self) -> Iterator[None]:
        try:
            yield
        except lmdb.MapFullError as error:
            raise self._map_full() from error
        except lmdb.Error as error:
            if error.code not in _NO_ROOM:
                raise
            raise RefusalError(
                Reason.STORAGE_FULL,
                f"The server's disk has no room ({os.strerror(error.code)}), so nothing was written. "
                "Free some space and try again.",
            ) from error


def _lock(folder: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / "owner.lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise RefusalError(
            Reason.FOLDER_LOCKED,
            f"Another Lookalike server is using the data folder {folder}. "
            "Connect to that server, stop it (in a notebook, close the earlier `embedded`), or choose another folder.",
        ) from None
    return lock


def _check_format(folder: Path) -> int:
    """Refuses, without writing to it, a store that is not ours to read. Returns its format, or 0 if it is new."""
    data = folder / "data.mdb"
    if not data.exists() or not data.stat().st_size:
        return 0
    foreign = _unreadable(folder, "holds a data.mdb that is not a Lookalike store", "Choose another folder")
    try:
        with lmdb.open(os.fsencode(folder), readonly=True, lock=False, max_dbs=1, lib_version=0) as env:
            if not env.stat()["entries"]:
                return 0
            meta = env.open_db(b"meta", create=False)
            with env.begin(meta) as txn:
                version = txn.get(_FORMAT_KEY, b"")
    except (lmdb.InvalidError, lmdb.VersionMismatchError, lmdb.NotFoundError, lmdb.IncompatibleError):
        raise foreign from None
    if not version.isdigit():
        raise foreign
    if int(version) > FORMAT_VERSION:
        problem = f"has format {int(version)}, and this version of Lookalike reads up to format {FORMAT_VERSION}"
        raise _unreadable(folder, problem, "Upgrade Lookalike")
    return int(version)


def _map(folder: Path, map_size: int) -> lmdb.Environment:
    try:
        return lmdb.open(
            os.fsencode(folder),
            map_size=map_size,
            mode=0o600,
            max_dbs=len(_TABLES),
            max_readers=_MAX_VIEWS,
            lib_version=0,
        )
    except lmdb.MemoryError as error:
        problem = f"cannot be given {map_size:,} bytes of address space"
        raise _unreadable(folder, problem, "Lower the lmdb backend's option map_size") from error


def _sync_names(folder: Path) -> None:
    """LMDB syncs its file's contents, but not the folder entry that leads to them."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _unreadable(folder: Path, problem: str, way_out: str) -> RefusalError:
    return RefusalError(Reason.STORE_UNREADABLE, f"The data folder {folder} {problem}. {way_out}.")
