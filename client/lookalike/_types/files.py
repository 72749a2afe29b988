"""The id and the version that `add_folder` gives to a file: its absolute path, and what the file system says of it."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple, Self

FilePath = str | os.PathLike[str]

_MARK = "\N{REPLACEMENT CHARACTER}"
_NOT_UNICODE = re.compile(f"[\ud800-\udfff{_MARK}]")
_UNDECODED = re.compile("[\udc80-\udcff]+")
_ESCAPED = re.compile(f"{_MARK}([0-9A-F]{{4}})")
_VERSION = re.compile(r"file:(\d+):(-?\d+)(?::(-?\d+):(\d+)(:link)?)?")


def id_of(path: FilePath) -> str:
    """A path as an id. A byte of it that is not valid Unicode is escaped, so that `path_of` can undo it."""
    # An ASCII locale leaves a UTF-8 name undecoded. It is decoded here, so that the id does not depend on the locale.
    text = os.fspath(Path(path).absolute())
    text = _UNDECODED.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), text)
    return _NOT_UNICODE.sub(lambda found: f"{_MARK}{ord(found[0]):04X}", text)


def path_of(item_id: str) -> Path:
    """The file that `add_folder` gave this id."""
    text = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), item_id)
    return Path(os.fsdecode(text.encode(errors="surrogateescape")) if sys.getfilesystemencoding() == "ascii" else text)


def expanded(path: FilePath) -> Path:
    """With ~ expanded. Unlike `Path.expanduser`, it does not raise on an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def located(path: Path) -> Path:
    """Resolves the file's folder but not the file, so that it gets the same id alone as with its folder."""
    return path.parent.resolve() / path.name


class FileVersion(NamedTuple):
    """A file's `stat`. As text it is the item's version, and marks its id as a path.

    `changed` is the ctime, which unlike `modified` cannot be set back. It and `inode` are 0 in format 1's versions.
    """

    size: int
    modified: int
    changed: int
    inode: int
    is_link: bool

    def __str__(self) -> str:
        return f"file:{self.size}:{self.modified}:{self.changed}:{self.inode}{':link' * self.is_link}"

    @property
    def size_and_time(self) -> tuple[int, int]:
        """What renaming the file, or copying it with its times, leaves as it is."""
        return self.size, self.modified

    @classmethod
    def of(cls, status: os.stat_result, is_link: bool = False) -> Self:
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, is_link)

    @classmethod
    def parse(cls, version: str | None) -> Self | None:
        if not (found := _VERSION.fullmatch(version or "")):
            return None
        return cls(int(found[1]), int(found[2]), int(found[3] or 0), int(found[4] or 0), bool(found[5]))
