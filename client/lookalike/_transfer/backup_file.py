"""The backup file: a header, then frames whose checksums each cover all that came before. See docs/backup.md."""

import hashlib
import os
import struct
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from lookalike._types.pictures import unreadable
from lookalike.errors import AlreadyExistsError, LookalikeError, invalid
from lookalike.v1.transfer_pb2 import BackupFrame

# Format 1 is the same, without pruned items.
_FORMAT_VERSION = 2
_MAGIC = b"LOOKALIKE-BACKUP"
_NUMBER = struct.Struct(">I")
_HEADER = _MAGIC + _NUMBER.pack(_FORMAT_VERSION)
# Keeps a damaged length from claiming gigabytes of memory.
_FRAME_BYTES = 256 << 20


def _checksum(previous: bytes, length: bytes, payload: bytes) -> bytes:
    digest = hashlib.sha256(previous + length)
    digest.update(payload)
    return digest.digest()


class BackupWriter:
    """Writes to a private file beside `path`, which takes that name only on `finish`. Raises `OSError`."""

    def __init__(self, path: Path) -> None:
        if os.path.lexists(path):
            raise _exists(path)
        self._path = path
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name[:50]}.", path.parent)
        self._partial, self._file = Path(partial), os.fdopen(descriptor, "wb")
        self._file.write(_HEADER)
        self._previous = _HEADER
        self.mark()

    def mark(self) -> None:
        self._mark = self._file.tell(), self._previous

    def rewind(self) -> None:
        """Takes back all that was written since `mark`."""
        position, self._previous = self._mark
        self._file.truncate(self._file.seek(position))

    def write(self, frame: BackupFrame) -> None:
        payload = frame.SerializeToString()
        if len(payload) > _FRAME_BYTES:
            raise invalid(f"A record of '{frame.collection}' is too large to back up.", "LIMIT_EXCEEDED")
        length = _NUMBER.pack(len(payload))
        self._previous = _checksum(self._previous, length, payload)
        self._file.writelines([length, payload, self._previous])

    def finish(self) -> None:
        self.write(BackupFrame())
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        try:
            self._take_name()
        except FileExistsError:
            raise _exists(self._path) from None
        if os.name == "posix":
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _take_name(self) -> None:
        try:
            # Unlike renaming, linking never replaces a file.
            os.link(self._partial, self._path)
        except OSError:
            # Memory sticks and network shares may have no links. If the name is taken, this fails too.
            self._path.touch(0o600, exist_ok=False)
            self._partial.replace(self._path)

    def close(self) -> None:
        self._partial.unlink(missing_ok=True)
        # After a full disk, what is buffered cannot be written, and is not wanted.
        with suppress(OSError):
            self._file.close()


def read_frames(path: Path) -> Generator[BackupFrame]:
    """Gives each frame once its checksum holds, and ends quietly only at the true end of the file."""
    try:
        with path.open("rb") as file:
            previous = file.read(len(_HEADER))
            _check_header(path, previous)
            while True:
                length = file.read(_NUMBER.size)
                size = int.from_bytes(length)
                payload = file.read(size) if size <= _FRAME_BYTES else b""
                previous = _checksum(previous, length, payload)
                if file.read(len(previous)) != previous or (not payload and file.read(1)):
                    raise damaged(path)
                if not payload:
                    return
                yield BackupFrame.FromString(payload)
    except DecodeError:
        raise damaged(path) from None
    except OSError as error:
        raise unreadable(path, error) from None


def _check_header(path: Path, header: bytes) -> None:
    if len(header) < len(_HEADER) or not header.startswith(_MAGIC):
        raise invalid(f"{str(path)!r} is not a Lookalike backup. If it is compressed, unpack it.", "INVALID_BACKUP")
    if not 1 <= (version := int.from_bytes(header[len(_MAGIC) :])) <= _FORMAT_VERSION:
        raise invalid(
            f"{str(path)!r} has format {version}, and this version of Lookalike reads up to format {_FORMAT_VERSION}. "
            "Upgrade Lookalike.",
            "INVALID_BACKUP",
        )


def damaged(path: Path) -> LookalikeError:
    return invalid(f"The backup {str(path)!r} is damaged or cut short. Use an intact copy.", "INVALID_BACKUP")


def _exists(path: Path) -> LookalikeError:
    return AlreadyExistsError("FILE_EXISTS", f"{str(path)!r} exists, and is never overwritten. Choose another name.")
