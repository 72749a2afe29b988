"""Finds the items whose files are gone."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from lookalike.file_ids import path_of
from lookalike.folders import FileVersion, Listing
from lookalike.items import StoredItem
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
        # A preview's file never returns to a listing, so one that has metadata stays.
        is_preview = not (listing.previews.isdisjoint(places) or item.metadata) and FileVersion.parse(item.version)
        if is_preview or (listing.unreadable.isdisjoint(places) and has_left(item)):
            gone.append(item)
            emptied.update(listing.empty.intersection(places))
    return Loss(folder, len(items), gone, max(emptied.values(), default=0))
