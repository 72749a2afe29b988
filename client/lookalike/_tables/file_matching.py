"""Finds the files that a table's rows name. Paths are matched by suffix, since folders get moved."""

import os
import posixpath
import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import multimode
from urllib.parse import unquote

from lookalike._types.files import id_of, path_of

Parts = tuple[str, ...]
# Each file's parts from its name backwards, and its id. Sorted, so that paths with one ending lie together.
Index = list[tuple[Parts, str]]


@dataclass(frozen=True)
class NoMatch:
    reason: str


Match = Sequence[str] | NoMatch  # the ids that a key names
Matches = Mapping[str, Match]
_NOT_FOUND = NoMatch("no picture has this path or name")


class Files:
    """The files with these ids. `roots` are the folders that were given, if any."""

    def __init__(self, ids: Collection[str], table_folder: Path, roots: Sequence[Path]) -> None:
        self._ids = set(ids)
        self._table_folder = id_of(table_folder).replace(os.sep, "/")
        self._roots = frozenset(_parts(id_of(root)) for root in roots)
        common = [] if roots or not ids else [_common_prefix(_parts(min(ids))[:-1], _parts(max(ids))[:-1])]
        self._bases = self._roots | {_parts(self._table_folder), *common}
        self._tops = frozenset(base[:length] for base in self._bases for length in range(len(base) + 1))
        self._real = cache(lambda folder: id_of(os.path.realpath(path_of(folder))))
        self._below = cache(self._directly_below)
        self._by_name = cache(lambda: sorted((_parts(each)[::-1], each) for each in ids))
        self._by_stem = cache(lambda: sorted((_parts(posixpath.splitext(each)[0])[::-1], each) for each in ids))

    def match(self, keys: Iterable[str]) -> dict[str, Match]:
        found = {key: [key] if key in self._ids else self._named(self._normalised(key)) for key in keys}
        moved = self._remounted({key: self._normalised(key) for key, match in found.items() if match is None})
        return {key: match or moved.get(key, _NOT_FOUND) for key, match in found.items()}

    def _normalised(self, key: str) -> str:
        if key.startswith("file://"):
            key = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(key.removeprefix("file://")))
        path = posixpath.normpath(key.replace("\\", "/"))
        if path.startswith("../"):
            return posixpath.normpath(f"{self._table_folder}/{path}")
        return os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111

    def _directly_below(self, folders: frozenset[Parts], ending: Parts) -> Index:
        """The files whose path is one of these folders and then this ending."""
        return [file for file in _ending(self._by_name(), ending) if file[0][len(ending) :][::-1] in folders]

    def _named(self, path: str) -> Match | None:
        """None for an absolute path that leads to none of the files as they are now."""
        if not (parts := _parts(path)):
            return _NOT_FOUND
        if re.match(r"/|[A-Za-z]:/", path):
            folder, name = posixpath.split(path)
            local = [path, f"{self._real(folder)}/{name}"] if re.match(r"/(?!/)", path) else []
            found = (self._directly_below(frozenset({()}), _parts(spelling)) for spelling in local)
            return next((_single_match(files, path) for files in found if files), None)
        if files := self._directly_below(self._bases, parts):
            return _single_match(files, path)
        if (files := _ending(self._by_name(), parts)) and os.path.lexists(path_of(f"{self._table_folder}/{path}")):
            return NoMatch("it names a file beside the table, which is not among the pictures")
        return _single_match(files or _ending(self._by_stem(), parts), path)

    def _remounted(self, paths: dict[str, str]) -> dict[str, Match]:
        """Matches absolute paths whose beginning has been replaced by a given folder, or by one above it.

        For each drive and new prefix, only the old prefix that most rows agree on is accepted.
        """
        found: dict[str, Match] = {}
        moves: dict[str, tuple[Parts, Parts, str]] = {}  # each key's old prefix, new prefix and file
        votes: dict[tuple[Parts, Parts], list[Parts]] = defaultdict(list)  # old prefixes, by drive and new one
        common: dict[Parts, Parts] = {}  # the folder that holds all of a drive's rows
        for key, path in paths.items():
            parts = _parts(path)
            if any(parts[:length] in self._roots for length in range(len(parts))):
                continue
            common[parts[:1]] = _common_prefix(common.get(parts[:1], parts), parts[:-1])
            depth = _longest_ending(self._by_name(), parts)
            if depth and (files := self._below(self._tops, parts[-depth:])):
                old, new = parts[:-depth], files[0][0][depth:][::-1]
                # 2019 and 2020 are two folders, never one that was renamed.
                if not all(folder and folder[-1][:2].isdigit() for folder in (old, new)):
                    found[key] = match = _single_match(files, "/".join(path.split("/")[-depth:]))
                    if not isinstance(match, NoMatch):
                        moves[key] = old, new, match[0]
                        if depth > 1:  # a match of the file's name alone is no evidence
                            votes[old[:1], new].append(old)
        winners = {place: multimode(olds) for place, olds in votes.items()}
        for key, (old, new, item_id) in moves.items():
            holds_all_rows = common.get(old[:1], ())[: len(old)] == old
            by_name_alone = new in self._roots and holds_all_rows and not os.path.lexists(path_of(paths[key]))
            if winners.get((old[:1], new), [old] if by_name_alone else []) != [old]:
                found[key] = NoMatch(f"no picture has this path, and {item_id} may be another of the same name")
        return found


def named_ids(matches: Matches) -> list[str]:
    return [item_id for ids in matches.values() if not isinstance(ids, NoMatch) for item_id in ids]


def _parts(path: str) -> Parts:
    return tuple(filter(None, unicodedata.normalize("NFC", path.casefold()).replace("\\", "/").split("/")))


def _common_prefix(one: Parts, other: Parts) -> Parts:
    return one[: next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def _ending(index: Index, parts: Parts) -> Index:
    return index[bisect(index, (parts[::-1],)) : bisect(index, ((*parts[:0:-1], f"{parts[0]}\0"),))]


def _longest_ending(index: Index, parts: Parts) -> int:
    at = bisect(index, (parts[::-1],))
    return max((len(_common_prefix(parts[::-1], near)) for near, _ in index[max(at - 1, 0) : at + 1]), default=0)


def _single_match(files: Index, path: str) -> Match:
    # Names that differ only in case or in Unicode form are told apart by their exact spelling.
    if len(files) > 1 and files[0][0] == files[-1][0]:
        files = [file for file in files if f"/{file[1]}".endswith(f"/{path}")] or files
    if len(files) > 1:
        return NoMatch(f"it could be any of {len(files):,} pictures, such as {files[0][1]} and {files[1][1]}")
    return [files[0][1]] if files else _NOT_FOUND
