"""Reads the versions that `add_folder` gives to items, which mark their ids as paths.

The SDK's `FileVersion` writes them. It cannot be used here, as the engine does not import the SDK.
"""

import re

_VERSION = re.compile(r"file:(?P<size>\d+):(?P<modified>-?\d+)(:(?P<changed>-?\d+):(?P<inode>\d+)(?P<link>:link)?)?")


def is_file(version: str) -> bool:
    return _VERSION.fullmatch(version) is not None


def is_link(version: str) -> bool:
    """Whether the id reaches its file through a symbolic link."""
    found = _VERSION.fullmatch(version)
    return bool(found and found["link"])


def size_and_time(version: str) -> tuple[str, ...] | None:
    found = _VERSION.fullmatch(version)
    return found.group("size", "modified") if found else None


def file_identity(version: str) -> tuple[str, ...] | None:
    """A key that is equal under every name of one file, and after renaming it. None if the version has no inode."""
    found = _VERSION.fullmatch(version)
    return found.group("size", "modified", "inode") if found and found["inode"] not in (None, "0") else None


def file_stamp(version: str) -> tuple[str, ...] | None:
    """A key that stays equal until the file is edited, copied or renamed, also when its drive is mounted again."""
    found = _VERSION.fullmatch(version)
    # The inode is left out, since FAT and network shares number them anew at each mount.
    return found.group("size", "modified", "changed", "link") if found and found["changed"] else None


def is_untouched(before: str, now: str) -> bool:
    """Whether both versions are of one unchanged file. A version of format 1 has only its size and time to compare."""
    stamp = file_stamp(now)
    return stamp is not None and (
        stamp == file_stamp(before) or (now.startswith(f"{before}:") and not file_stamp(before))
    )


def is_renamed(before: str, now: str) -> bool:
    return file_identity(now) is not None and file_identity(now) == file_identity(before)
