"""Reads what a search asks of its items: late, in batches, and once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from lookalike_server.api import Array, Arrays, Floats, Indices, Item, RegionBatch, Reranker, View, checkpoint
from lookalike_server.engine.items import chunks, key_array
from lookalike_server.extraction.arrays import extract_arrays
from lookalike_server.extraction.decoding import open_working_copy

# A search that groups its hits may pass over a whole collection, so it remembers only so many.
_MOST_ITEMS, _MOST_PICTURES = 4096, 64
_MOST_LACKING = 0.1


@dataclass(frozen=True)
class ArrayVersion:
    """The version of an array that a search may use, and the reranker that can make it for an item that lacks it."""

    version: str
    maker: Reranker | None = None


def mostly_stored(view: View, name: str, version: str) -> bool:
    """Whether enough items have the array to search by it. Those that an earlier release stored gain it in time."""
    return view.count_lacking(name, version) <= _MOST_LACKING * view.info.count


class Source:
    """One search's `ItemSource`."""

    with_regions = False

    def __init__(self, view: View, versions: Mapping[str, ArrayVersion]) -> None:
        self.view = view
        self._versions = versions
        self._items: dict[int, Item] = {}
        self._arrays: dict[tuple[int, str], Array | None] = {}
        self._pictures: LRUCache[int, Image | None] | None = None

    def vectors(self, keys: Indices) -> Floats:
        return self.view.vectors(keys)

    def regions(self, keys: Indices) -> RegionBatch | None:
        return self.view.regions(keys) if self.with_regions and len(keys) else None

    def items(self, keys: Indices) -> list[Item]:
        if len(self._items) > _MOST_ITEMS:
            self._items = {}
        items, wanted = self._items, keys.tolist()
        for unread in chunks(key_array([key for key in wanted if key not in items]) if items else keys, 2048):
            items.update(zip(unread.tolist(), self.view.items(unread), strict=True))
        return [items[key] for key in wanted]

    def pictures(self, keys: Indices) -> list[Image | None]:
        recent = self._pictures = self._pictures or LRUCache(_MOST_PICTURES)
        pictures = {key: recent[key] for key in keys.tolist() if key in recent}
        for unread in chunks(key_array([key for key in keys.tolist() if key not in pictures]), _MOST_PICTURES):
            for key, stored in zip(unread.tolist(), self.view.working_copies(unread), strict=True):
                recent[key] = pictures[key] = None if stored is None else open_working_copy(stored)
        return [pictures[key] for key in keys.tolist()]

    def arrays(self, keys: Indices, name: str, make: bool = True) -> list[Array | None]:
        if (wanted := self._versions.get(name)) is None:
            return [None] * len(keys)
        if wanted.maker is None and len(self._arrays) > _MOST_ITEMS:
            self._arrays = {place: values for place, values in self._arrays.items() if place[1] != name}
        arrays = self._arrays
        if unread := [key for key in keys.tolist() if (key, name) not in arrays]:
            for key, stored in zip(unread, self.view.arrays(key_array(unread), [name]), strict=True):
                is_current = name in stored and stored[name].version == wanted.version
                arrays[key, name] = stored[name].values if is_current else None
        if make and wanted.maker is not None:
            lacking = [key for key in keys.tolist() if arrays[key, name] is None]
            for part in chunks(key_array(lacking), _MOST_PICTURES):
                for key, picture in zip(part.tolist(), self.pictures(part), strict=True):
                    checkpoint()
                    made: Arrays = {} if picture is None else extract_arrays(wanted.maker, picture)
                    arrays.update({(key, its_name): values for its_name, values in made.items()})
        return [arrays[key, name] for key in keys.tolist()]

    def mostly_has(self, name: str) -> bool:
        return name in self._versions and mostly_stored(self.view, name, self._versions[name].version)

    def lacking(self, name: str) -> Indices:
        """The keys of all items for which the array is not stored."""
        count = self.view.count_lacking(name, version := self._versions[name].version)
        return self.view.lacking(name, version, 0, count) if count else key_array([])

    def read_so_far(self, name: str) -> tuple[Indices, Indices]:
        """Of the keys whose array has been asked for, those that had one, and those that had none."""
        asked = {key: values is not None for (key, its_name), values in self._arrays.items() if its_name == name}
        keys, had = key_array(list(asked)), np.array(list(asked.values()), bool)
        return keys[had], keys[~had]
