"""Finds what became of the files that were added: moved or renamed, as their content shows, or gone."""

import hashlib
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any

from lookalike._ingest.folders import Listing
from lookalike._types.files import FileVersion, path_of
from lookalike._types.items import StoredItem

_PAIRING_KEYS: list[Callable[[Any], object]] = [
    attrgetter("modified", "inode"),
    attrgetter("modified"),
    lambda version: None,
]


@dataclass
class Moves:
    sources: dict[str, StoredItem] = field(default_factory=dict)  # each moved file's item, by its new id
    touched: list[StoredItem] = field(default_factory=list)  # items whose file has a new version but the same bytes
    unread: set[int] = field(default_factory=set)  # the sizes of unreadable files, which may be any such item's

    def old_ids(self) -> set[str]:
        return {item.id for item in self.sources.values()}


def find_moves(listing: Listing, pending: Collection[str], same_sized: Collection[StoredItem]) -> Moves:
    """`pending` holds the listed ids that are new or changed, and `same_sized` the items as large as one of them."""
    moves = Moves()
    digests: dict[str, str | None] = {}

    def digest(item_id: str) -> str | None:
        if item_id not in digests:
            digests[item_id] = _digest(item_id)
        return digests[item_id]

    listed = Counter(version.size_and_time for version in listing.versions.values()) if pending else Counter()
    contents = defaultdict(set)
    for item in same_sized:
        if version := FileVersion.parse(item.version):
            contents[version.size_and_time].add(item.digest)

    def is_surely_same(stored: FileVersion, now: FileVersion) -> bool:
        """Trusts a unique size and time, so that a drive with new inodes at each mount (FAT) is not read again."""
        is_unique = listed[now.size_and_time] == len(contents[now.size_and_time]) == 1
        return is_unique and stored.size_and_time == now.size_and_time and stored.changed in (0, now.changed)

    missing: defaultdict[str, list[StoredItem]] = defaultdict(list)
    sizes = set()
    for item in same_sized:
        # An item without a file version was not added from a folder, even if its id looks like a path.
        if (stored := FileVersion.parse(item.version)) is None:
            continue
        if item.id in pending:
            if is_surely_same(stored, listing.versions[item.id]):
                digests[item.id] = item.digest
            same = listing.versions[item.id].size == stored.size and digest(item.id) in (item.digest, None)
            if same and digest(item.id):
                moves.touched.append(item)
        else:
            same = item.id in listing.versions or _is_in_place(item, stored, listing, pending)
        if not same:
            missing[item.digest].append(item)
            sizes.add(stored.size)

    settled = {item.id for item in moves.touched}
    arrivals: defaultdict[str | None, list[str]] = defaultdict(list)
    for item_id in pending:
        if item_id not in settled and listing.versions[item_id].size in sizes:
            arrivals[digest(item_id)].append(item_id)
    moves.unread = {listing.versions[item_id].size for item_id in arrivals.get(None, ())}
    for content, items in missing.items():
        moves.sources.update(_pair(items, arrivals.get(content, []), listing))
    return moves


def _digest(item_id: str) -> str | None:
    try:
        with path_of(item_id).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def _is_in_place(item: StoredItem, stored: FileVersion, listing: Listing, pending: Collection[str]) -> bool:
    """Whether an unlisted item's file is still there. True if unsure, which may add a duplicate but loses nothing."""
    path = path_of(item.id)
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True
    if FileVersion.of(status, stored.is_link) != stored and _digest(item.id) not in (item.digest, None):
        return False
    # The old name may still lead to the file: through a linked folder, or on a disk that ignores case.
    listed = listing.by_inode.get((status.st_dev, status.st_ino))
    if listed is None or listed not in pending or path.is_symlink():
        return True
    return not (path.resolve() == path_of(listed) or _folded(item.id) == _folded(listed))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _pair(items: list[StoredItem], new_ids: list[str], listing: Listing) -> Mapping[str, StoredItem]:
    """Pairs identical files with the items that they were, whose metadata may differ.

    Those with the same inode, or else the same time, are paired first, and among equals those whose paths end alike.
    """
    pairs: dict[str, StoredItem] = {}
    depths = range(max((new.count(os.sep) for new in new_ids), default=0), -1, -1)
    for key, depth in product(_PAIRING_KEYS, depths):
        waiting = defaultdict(list)
        for item in sorted(items, key=lambda item: item.id, reverse=True):
            waiting[_ending(item.id, depth), key(FileVersion.parse(item.version))].append(item)
        for new in sorted(new_ids):
            if new not in pairs and (alike := waiting[_ending(new, depth), key(listing.versions[new])]):
                pairs[new] = alike.pop()
        if not (items := [item for alike in waiting.values() for item in alike]):
            break
    return pairs


def former_ids(moves: Moves, new_ids: Iterable[str]) -> dict[str, str]:
    """The ids that new files would have had, if they came along with a folder that was moved."""
    shifts: Counter[tuple[str, str]] = Counter()
    for new, item in moves.sources.items():
        shared = os.path.commonprefix([new[::-1], item.id[::-1]])[::-1].partition(os.sep)[2]  # noqa: RUF071
        if shared:
            shifts[new.removesuffix(shared), item.id.removesuffix(shared)] += 1
    # A folder counts as moved only if at least two of its files did.
    folders = {now: before for (now, before), count in reversed(shifts.most_common()) if count > 1}
    former = {}
    for new in new_ids if folders else ():
        parents = (new[: place + 1] for place in range(len(new) - 1, -1, -1) if new[place] == os.sep)
        if now := next((parent for parent in parents if parent in folders), None):
            former[new] = folders[now] + new.removeprefix(now)
    return former


def file_is_gone(item: StoredItem) -> bool:
    """Whether it was added from a folder, and its file is known to be gone."""
    try:
        path_of(item.id).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return FileVersion.parse(item.version) is not None
    except (OSError, ValueError):
        pass
    return False


def _ending(item_id: str, depth: int) -> tuple[str, ...]:
    return tuple(item_id.split(os.sep)[::-1][:depth])  # noqa: PTH206 - far quicker than making paths


@dataclass(frozen=True)
class MissingFiles:
    """Of the `stored` items below `folder`, those in `gone` have no file. `emptied` is the most in one empty folder."""

    folder: Path
    stored: int
    gone: list[StoredItem]
    emptied: int

    @property
    def is_large(self) -> bool:
        """Whether so many are gone that an unmounted drive is likelier than deletion."""
        return 2 * len(self.gone) > self.stored or len(self.gone) > max(self.stored / 10, 20) or self.emptied >= 10


def missing_below(folder: Path, items: Collection[StoredItem], listing: Listing, moves: Moves) -> MissingFiles:
    moved = moves.old_ids()
    gone, emptied = [], Counter[Path]()
    for item in items:
        if item.id in listing.versions or item.id in moved or (item.picture and item.picture.file_size in moves.unread):
            continue
        places = [path := path_of(item.id), *path.parents]
        # A library's previews are never listed, so their items are pruned, unless that would lose metadata.
        is_preview = not (listing.previews.isdisjoint(places) or item.metadata) and FileVersion.parse(item.version)
        if is_preview or (listing.unreadable.isdisjoint(places) and file_is_gone(item)):
            gone.append(item)
            emptied.update(listing.empty.intersection(places))
    return MissingFiles(folder, len(items), gone, max(emptied.values(), default=0))
