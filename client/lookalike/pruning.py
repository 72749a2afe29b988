"""Finds the items whose files are gone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from lookalike.file_ids import path_of
from lookalike.folders import Listing
from lookalike.items import StoredItem
from lookalike.moves import Moves


@dataclass(frozen=True)
class Loss:
    """Of the `stored` items below `folder`, these have no file."""

    folder: Path
    stored: int
    gone: list[str]

    @property
    def is_large(self) -> bool:
        """More likely a drive that is not mounted, here or further down, than a tidying up."""
        return 2 * len(self.gone) > self.stored or len(self.gone) > max(self.stored / 10, 20)


def loss_below(folder: Path, items: Collection[StoredItem], listing: Listing, moves: Moves) -> Loss:
    moved = {item.id for item in moves.sources.values()}
    suspects = (
        item.id
        for item in items
        if item.id not in listing.versions
        and item.id not in moved
        and not (item.picture and item.picture.file_size in moves.unread)
    )
    return Loss(folder, len(items), _gone(suspects, listing))


def _gone(ids: Iterable[str], listing: Listing) -> list[str]:
    gone = []
    for item_id in ids:
        path = path_of(item_id)
        if listing.unreadable.isdisjoint([path, *path.parents]):
            try:
                path.lstat()
            except (FileNotFoundError, NotADirectoryError):
                gone.append(item_id)
            except (OSError, ValueError):
                continue
    return gone
