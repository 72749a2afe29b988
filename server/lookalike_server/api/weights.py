"""Identifies a model's weights by their contents."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def weights_digest(path: Path) -> str:
    """The SHA-256 of a file, or of all the files below a folder that are not hidden. Raises `OSError`."""
    if not path.is_dir():
        return _file_digest(path).hex()
    if not (names := [file.relative_to(path).as_posix() for file in _files_below(path)]):
        raise FileNotFoundError(0, "The folder is empty", os.fspath(path))
    return files_digest(path, names)


def files_digest(folder: Path, names: Iterable[str]) -> str:
    """The SHA-256 of these files' names and contents."""
    entries = (ascii(name).encode() + _file_digest(folder / name) for name in sorted(names))
    return hashlib.sha256(b"".join(entries)).hexdigest()


def _files_below(folder: Path) -> Iterator[Path]:
    # Unlike `rglob`, this follows links to folders, and raises on a folder that it cannot read.
    for path in folder.iterdir():
        if not path.name.startswith("."):
            yield from _files_below(path) if path.is_dir() else [path]


def _file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
