"""Reads the versions that `add_folder` gives to items, which mark their ids as paths."""

import re

_VERSION = re.compile(r"file:(\d+):(-?\d+)(?::-?\d+:(\d+)(:link)?)?")


def is_file(version: str) -> bool:
    return _VERSION.fullmatch(version) is not None


def is_link(version: str) -> bool:
    """Whether the id reaches its file through a symbolic link."""
    found = _VERSION.fullmatch(version)
    return bool(found and found[4])


def file_identity(version: str) -> tuple[str, ...] | None:
    """Size, modification time and inode: the same under every name of one file. None if they are not known."""
    found = _VERSION.fullmatch(version)
    return found.group(1, 2, 3) if found and found[3] not in (None, "0") else None
