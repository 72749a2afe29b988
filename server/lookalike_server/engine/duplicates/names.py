"""Tells files from the several names, hard or symbolic links, that one file can have."""

from collections.abc import Sequence
from typing import NamedTuple

from lookalike_server.engine.file_versions import file_identity, is_file, is_link


class Name(NamedTuple):
    id: str
    key: int
    version: str


def one_for_each_file(names: Sequence[Name]) -> list[Name]:
    """Of items with the same bytes, one for each file, by a name that is no symbolic link if it has one.

    Links come last. A file with further names comes first, since deleting it would break them or free nothing.
    """
    # Where a version lacks the inode, any item of the same size and time may be a link to it, or its target.
    doubtful = {_size_and_time(name) for name in names if is_file(name.version) and not file_identity(name.version)}
    files: dict[object, list[Name]] = {}
    for name in names:
        stamp = _size_and_time(name)
        files.setdefault(stamp if stamp in doubtful else file_identity(name.version) or name.key, []).append(name)
    chosen = [(min(same, key=lambda name: is_link(name.version)), len(same) == 1) for same in files.values()]
    return [name for name, _ in sorted(chosen, key=lambda pair: (is_link(pair[0].version), pair[1]))]


def _size_and_time(name: Name) -> str:
    return ":".join(name.version.split(":")[:3])
