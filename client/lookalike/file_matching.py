"""Finds the files that a table's rows name. Paths are compared from their ends, as their beginnings change."""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from lookalike.file_ids import id_of

Parts = tuple[str, ...]

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


@dataclass(frozen=True)
class NoMatch:
    reason: str


_NOT_FOUND = NoMatch("no picture has this path or name")


def match_files(
    keys: Iterable[str], ids: Collection[str], table_folder: Path, roots: Sequence[Path]
) -> dict[str, str | NoMatch]:
    """The id that each key names. `roots` are the folders that were given, if any."""
    files = _Files(ids, table_folder, roots)
    found: dict[str, str | NoMatch] = {}
    elsewhere: dict[str, str] = {}
    for key in keys:
        if (match := files.named(key)) is None:
            elsewhere[key] = files.spelt(key)
        else:
            found[key] = match
    return found | files.remounted(elsewhere)


def _parts(path: str) -> Parts:
    return tuple(filter(None, unicodedata.normalize("NFC", path.casefold()).replace("\\", "/").split("/")))


def _common_folder(ids: Collection[str]) -> Parts:
    pairs = zip(_parts(min(ids))[:-1], _parts(max(ids))[:-1], strict=False)
    return tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


class _Ending:
    """The files whose paths share their last `depth` parts: a node of a trie that grows only where it is used."""

    __slots__ = ("_below", "_longer", "depth", "files")

    def __init__(self, files: list[tuple[Parts, str]], depth: int = 0) -> None:
        self.files = files
        self.depth = depth
        self._longer: dict[str, _Ending] | None = None
        self._below: dict[frozenset[Parts], list[tuple[Parts, str]]] | None = None

    def longest(self, parts: Parts) -> "_Ending":
        """The files that share the most with the end of this path."""
        ending = self
        while len(ending.files) > 1 and ending.depth < len(parts):
            if (longer := ending._split().get(parts[-1 - ending.depth])) is None:
                return ending
            ending = longer
        if len(ending.files) != 1:
            return ending
        own, depth = ending.files[0][0], ending.depth
        while depth < min(len(own), len(parts)) and own[-1 - depth] == parts[-1 - depth]:
            depth += 1
        return _Ending(ending.files, depth)

    def directly_below(self, folders: frozenset[Parts]) -> list[tuple[Parts, str]]:
        """The files whose path is one of these folders and then this ending."""
        self._below = self._below or {}
        if folders not in self._below:
            self._below[folders] = [file for file in self.files if file[0][: -self.depth] in folders]
        return self._below[folders]

    def _split(self) -> dict[str, "_Ending"]:
        if self._longer is None:
            groups = defaultdict(list)
            for file in self.files:
                if len(file[0]) > self.depth:
                    groups[file[0][-1 - self.depth]].append(file)
            self._longer = {part: _Ending(files, self.depth + 1) for part, files in groups.items()}
        return self._longer


class _Files:
    def __init__(self, ids: Collection[str], table_folder: Path, roots: Sequence[Path]) -> None:
        self._ids = dict.fromkeys(ids)
        self._table_folder = id_of(table_folder).replace(os.sep, "/")
        self._roots = frozenset(_parts(id_of(root)) for root in roots)
        shared = [] if roots or not ids else [_common_folder(ids)]
        self._bases = self._roots | {_parts(self._table_folder), *shared}
        self._tops = frozenset(base[:length] for base in self._bases for length in range(len(base) + 1))
        self._real = cache(os.path.realpath)

    @cached_property
    def _by_name(self) -> _Ending:
        return _Ending([(_parts(each), each) for each in self._ids])

    @cached_property
    def _by_stem(self) -> _Ending:
        files = self._by_name.files
        return _Ending([((*parts[:-1], parts[-1].rpartition(".")[0]), each) for parts, each in files if parts])

    def spelt(self, key: str) -> str:
        if key.startswith("file://"):
            key = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(key.removeprefix("file://")))
        path = posixpath.normpath(key.replace("\\", "/"))
        if path.startswith("../"):
            return posixpath.normpath(f"{self._table_folder}/{path}")
        return os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111

    def named(self, key: str) -> str | NoMatch | None:
        """None for an absolute path that leads to none of the files as they are now."""
        if key in self._ids:
            return key
        path = self.spelt(key)
        if not (parts := _parts(path)):
            return _NOT_FOUND
        if not _ABSOLUTE.match(path):
            return self._relative(path, parts)
        folder, name = posixpath.split(path)
        if path.startswith("/") and not path.startswith("//"):
            for spelling in map(_parts, {path, f"{self._real(folder)}/{name}"}):
                ending = self._by_name.longest(spelling)
                if ending.depth == len(spelling) and (files := ending.directly_below(frozenset({()}))):
                    return _only(files, path)
        return None

    def _relative(self, path: str, parts: Parts) -> str | NoMatch:
        ending = self._by_name.longest(parts)
        if ending.depth < len(parts):
            ending = self._by_stem.longest(parts)
            return _only(ending.files, path) if ending.depth == len(parts) else _NOT_FOUND
        if files := ending.directly_below(self._bases):
            return _only(files, path)
        if os.path.lexists(f"{self._table_folder}/{path}"):
            return NoMatch("it names a file beside the table, which is not among the pictures")
        return _only(ending.files, path)

    def remounted(self, paths: dict[str, str]) -> dict[str, str | NoMatch]:
        """Matches absolute paths whose beginning has been replaced by a given folder, or by one above it.

        Each drive has one old place for each new one: that which most rows bear out.
        """
        found: dict[str, str | NoMatch] = dict.fromkeys(paths, _NOT_FOUND)
        moves: dict[str, tuple[Parts, Parts]] = {}
        # For each drive and new place: how many rows give each old place, and share a folder's name with their file.
        votes: defaultdict[tuple[Parts, Parts], Counter[Parts]] = defaultdict(Counter)
        folders: defaultdict[Parts, set[Parts]] = defaultdict(set)
        for key, path in paths.items():
            parts = _parts(path)
            if any(parts[:length] in self._roots for length in range(len(parts))):
                continue
            folders[parts[:1]].add(parts[:-1])
            ending = self._by_name.longest(parts)
            if ending.depth and (files := ending.directly_below(self._tops)):
                old, new = parts[: -ending.depth], files[0][0][: -ending.depth]
                if _dated(old) and _dated(new):
                    continue
                found[key] = _only(files, "/".join(path.split("/")[-ending.depth :]))
                if isinstance(found[key], str):
                    moves[key] = old, new
                    votes[old[:1], new][old] += ending.depth > 1

        @cache
        def borne_out(old: Parts, new: Parts) -> bool:
            (best, most), *rest = votes[old[:1], new].most_common(2)
            if most:
                return old == best and not (rest and rest[0][1] == most)
            # Only the files' names agree. That will do for a given folder, if all the drive's rows were in one.
            return new in self._roots and all(folder[: len(old)] == old for folder in folders[old[:1]])

        for key, (old, new) in moves.items():
            only_by_name = not votes[old[:1], new][old]
            if not borne_out(old, new) or (only_by_name and os.path.lexists(paths[key])):
                found[key] = NoMatch(f"no picture has this path, and {found[key]} may be another of the same name")
        return found


def _dated(folder: Parts) -> bool:
    """2019 and 2020 are two folders, never one that was renamed."""
    return bool(folder) and folder[-1][:2].isdigit()


def _only(files: Sequence[tuple[Parts, str]], path: str) -> str | NoMatch:
    if len(files) == 1:
        return files[0][1]
    # Names that differ only in case or in Unicode form are told apart by their exact spelling.
    if len(files) < 16 and len({parts for parts, _ in files}) == 1:
        exact = [each for _, each in files if f"/{each}".endswith(f"/{path}")]
        if len(exact) == 1:
            return exact[0]
    return NoMatch(f"it could be any of {len(files):,} pictures, such as {files[0][1]} and {files[1][1]}")
