"""Turns the failures of LMDB and of the disk into refusals."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from lookalike_server.api import Reason, RefusalError

RESTORE = "Put back a copy of the data folder, or restore a backup into a new one"

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
# LMDB passes on Windows' own codes: ERROR_HANDLE_DISK_FULL, ERROR_DISK_FULL and ERROR_DISK_QUOTA_EXCEEDED.
_NO_ROOM_ON_WINDOWS = {39, 112, 1295}
# A transaction that has met a bad page answers its later calls with BadTxnError.
DAMAGE = (lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.CursorFullError, lmdb.BadTxnError)


def unreadable(folder: Path, problem: str, way_out: str) -> RefusalError:
    return RefusalError(Reason.STORE_UNREADABLE, f"The data folder {folder} {problem}. {way_out}.")


@contextmanager
def opening(folder: Path) -> Iterator[None]:
    """Names the folder in failures that have no better explanation."""
    try:
        yield
    except DAMAGE as error:
        raise unreadable(folder, f"has a damaged data.mdb ({error})", RESTORE) from error
    except lmdb.MemoryError as error:
        way_out = "Raise `ulimit -v`, or lower the lmdb backend's option map_size if it is set"
        raise unreadable(folder, "cannot be given enough address space", way_out) from error
    except (OSError, lmdb.Error) as error:
        raise unreadable(folder, f"cannot be opened ({error})", "Check it, or choose another") from error


@contextmanager
def refusing_when_full(way_out: str = "Free some space and try again") -> Iterator[None]:
    try:
        yield
    except (OSError, lmdb.Error) as error:
        if not _is_disk_full(error):
            raise
        cause = os.strerror(error.errno or 0) if isinstance(error, OSError) else error.reason
        raise RefusalError(
            Reason.STORAGE_FULL, f"The server's disk has no room ({cause}), so nothing was written. {way_out}."
        ) from error


def _is_disk_full(error: OSError | lmdb.Error) -> bool:
    if isinstance(error, OSError):
        return error.errno in _NO_ROOM
    # LMDB reports a write that was cut short, as the last one before a disk fills is, as EIO.
    return error.code in _NO_ROOM | (_NO_ROOM_ON_WINDOWS if sys.platform == "win32" else {errno.EIO})
