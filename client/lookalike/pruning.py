"""Finds the items whose files are gone."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from lookalike.file_ids import path_of
from lookalike.folders import Listing
from lookalike.items import Item, StoredItem
from lookalike.moves import Moves, has_left


@dataclass(frozen=True)
class Loss:
    """Of the `stored` items below `folder`, these have no file. `emptied` is the most below one empty folder."""

    folder: Path
    stored: int
    gone: list[StoredItem]
    emptied: int

    @property
    def is_large(self) -> bool:
        """More likely a drive that is not mounted, here or further down, than a tidying up."""
        return 2 * len(self.gone) > self.stored or len(self.gone) > max(self.stored / 10, 20) or self.emptied >= 10


def loss_below(folder: Path, items: Collection[StoredItem], listing: Listing, moves: Moves) -> Loss:
    moved = {item.id for item in moves.sources.values()}
    gone, emptied = [], Counter[Path]()
    for item in items:
        if item.id in listing.versions or item.id in moved or (item.picture and item.picture.file_size in moves.unread):
            continue
        places = [path := path_of(item.id), *path.parents]
        if listing.unreadable.isdisjoint(places) and has_left(item):
            gone.append(item)
            emptied.update(listing.empty.intersection(places))
    return Loss(folder, len(items), gone, max(emptied.values(), default=0))


def bequests(gone: Iterable[StoredItem], remaining: Iterable[StoredItem]) -> list[Item]:
    """A file that was copied, and deleted only after the copy was added, leaves the copy the fields that it lacks."""
    heirs = {item.digest: item for item in remaining}
    return [
        Item(heir.id, metadata=lacking)
        for item in gone
        if (heir := heirs.get(item.digest))
        and (lacking := {name: value for name, value in item.metadata.items() if name not in heir.metadata})
    ]
