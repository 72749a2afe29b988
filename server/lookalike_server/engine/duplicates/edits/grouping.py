"""Gathers edits around their sources."""

from functools import lru_cache, partial

import numpy as np

from lookalike_server.api import Filter, Floats, PictureInfo, View, checkpoint
from lookalike_server.engine.duplicates.edits.candidates import find_links
from lookalike_server.engine.duplicates.edits.comparison import compare
from lookalike_server.engine.duplicates.edits.overlay import scale_of
from lookalike_server.engine.duplicates.matching import read_working_copy
from lookalike_server.engine.duplicates.originals import Name, came_first, has_finer_detail
from lookalike_server.engine.duplicates.safeguards import (
    are_separate_exposures,
    can_replace,
    keeps_content,
    may_have_copies,
    may_have_edits,
)
from lookalike_server.engine.items import chunks, key_array

_CACHED_PICTURES = 16


def find_edits(view: View, keys: list[int], where: Filter | None) -> dict[int, list[int]]:
    """Among the keys, which pass the filter, those of each source's edits.

    Every edit was compared with its source itself, so a series of small changes cannot link different pictures.
    """
    import cv2

    cv2.setNumThreads(1)
    compared = [
        key
        for chunk in chunks(key_array(sorted(keys)))
        for key, item in zip(chunk.tolist(), view.items(chunk), strict=True)
        if item.picture and may_have_edits(item.picture)
    ]
    families = _Families(view)
    for link in find_links(view, key_array(compared), where):
        families.join(link.first, link.second, link.transform)
    return families.confirmed()


class _Families:
    """A union-find forest, in which each edit points to its source, with the transform onto that."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._working_copy = lru_cache(_CACHED_PICTURES)(partial(read_working_copy, view))
        self._sources: dict[int, tuple[int, Floats]] = {}
        self._refused: set[tuple[int, int]] = set()

    def join(self, first: int, second: int, transform: Floats) -> None:
        """Compares the sources of two aligned pictures, and merges their families if one is an edit of the other."""
        (one, to_one), (other, to_other) = self._root(first), self._root(second)
        if one == other:
            return
        if (one, other) not in self._refused:
            if found := self._judge(one, other, to_other @ transform @ np.linalg.inv(to_one)):
                edit, source, onto_source = found
                self._sources[edit] = source, onto_source
            elif (one, other) != (first, second):
                self._refused |= {(one, other), (other, one)}

    def confirmed(self) -> dict[int, list[int]]:
        edits: dict[int, list[int]] = {}
        for key, (source, _) in sorted(self._sources.items()):
            root, transform = self._root(key)
            if source == root or self._judge(key, root, transform):
                edits.setdefault(root, []).append(key)
        return edits

    def _root(self, key: int) -> tuple[int, Floats]:
        transform = np.eye(3)
        while key in self._sources:
            key, step = self._sources[key]
            transform = step @ transform
        return key, transform

    def _judge(self, first: int, second: int, rough: Floats) -> tuple[int, int, Floats] | None:
        """The keys of the edit and of its source, and the transform from one to the other. None if neither is one."""
        checkpoint()
        keys = first, second
        items = self._view.items(key_array(keys))
        pictures: list[PictureInfo] = [item.picture for item in items if item.picture]
        copies = [copy for key in keys if (copy := self._working_copy(key))]
        if len(copies) < 2 or are_separate_exposures(*pictures):
            return None
        found = compare(np.asarray(copies[0]), np.asarray(copies[1]), rough)
        if found is None:
            return None
        files = [(pictures[n], Name(items[n].id, keys[n], items[n].version)) for n in (0, 1)]
        source, edit = (0, 1) if (found.lead > 0 if found.lead else came_first(*files)) else (1, 0)
        # A caption can make a large photo pass for a screenshot.
        for n in [source] if found.is_added_to else [source, edit]:
            if not (may_have_copies(pictures[n]) and keeps_content(pictures[n], copies[n])):
                return None
        onto_source = found.transform if source else np.linalg.inv(found.transform)
        shrinks = [max(pictures[n].width, pictures[n].height) / max(copies[n].size) for n in (0, 1)]
        # Such a picture is a closer shot, or the original of one in a collage.
        if has_finer_detail(pictures[edit], pictures[source], shrinks[edit] / shrinks[source] / scale_of(onto_source)):
            return None
        if not can_replace(pictures[source], pictures[edit], copies[edit]):
            return None
        return keys[edit], keys[source], onto_source
