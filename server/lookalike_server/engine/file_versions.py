"""Reads the versions that `add_folder` gives to items, which mark their ids as paths."""

import re

_VERSION = re.compile(r"file:(?P<size>\d+):(?P<modified>-?\d+)(:(?P<changed>-?\d+):(?P<inode>\d+)(?P<link>:link)?)?")


def is_file(version: str) -> bool:
    return _VERSION.fullmatch(version) is not None


def is_link(version: str) -> bool:
    """Whether the id reaches its file through a symbolic link."""
    found = _VERSION.fullmatch(version)
    return bool(found and found["link"])


def file_identity(version: str) -> tuple[str, ...] | None:
    """The same under every name of one file, and after renaming it. None if that is not known."""
    found = _VERSION.fullmatch(version)
    return found.group("size", "modified", "inode") if found and found["inode"] not in (None, "0") else None


def is_untouched(before: str, now: str) -> bool:
    """Whether it is the same file, neither copied nor renamed since, as when its drive was only unplugged."""
    one, other = _VERSION.fullmatch(before), _VERSION.fullmatch(now)
    if not (one and other and one["changed"]):
        return False
    # Inodes are left out, since FAT and network shares number them anew at each mount.
    return all(one[part] == other[part] for part in ("size", "modified", "changed", "link"))
