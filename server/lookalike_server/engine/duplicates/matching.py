"""Tells a resized or recompressed copy of a picture from a picture that is merely similar."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from PIL.Image import Image, Resampling

from lookalike_server.api import Floats, Item, PictureInfo, View, checkpoint
from lookalike_server.api.signatures import copies_of, signatures
from lookalike_server.engine.duplicates.index import RADIUS, GrowingIndex, sketch
from lookalike_server.engine.duplicates.safeguards import (
    can_replace,
    keeps_content,
    may_be_separate_shots,
    may_differ_in_frames,
    may_have_copies,
)
from lookalike_server.extraction.decoding import WORKING_SIZE, open_working_copy

# These bound the work for one picture, however many others resemble it: the groups fetched from each tree, the groups
# whose working copies are compared, and the members of a group whose signatures are.
_CANDIDATES, _CONFIRMATIONS, _CHECKED_MEMBERS = 32, 4, 8
_CACHED_PICTURES = 16

# For `detail_gap`. Differences are in levels of 255, after a blur of this many pixels has removed most JPEG noise.
_LUMA_BLUR, _CHROMA_BLUR = 1, 3
_SPOT_LEVELS, _CHROMA_LEVELS = 8, 16
# Resampling filters disagree at edges, so there a spot may differ by a share of the range around it.
_EDGE_SHARE, _EDGE_WINDOW = 0.15, np.ones((7, 7), np.uint8)
# Overall, the pictures may differ as much as a shift by this many pixels would make them, plus noise.
_SHIFT_PIXELS = 0.35
_NOISE_LEVELS, _NOISE_SHARE = 1.5, 0.05
_PLAIN_LEVELS, _SPECK_LEVELS, _MANY_SPECKS = 4, 12, 4


@dataclass
class _Group:
    """The keys and pictures of a group's first few members. The first is its leader."""

    keys: list[int]
    pictures: list[PictureInfo]

    @property
    def references(self) -> set[int]:
        """The positions of the members whose working copies a new member must match: the leader, and the largest.

        In a search the leader may be a thumbnail, which matches pictures that differ from each other.
        """
        sides = [min(max(picture.width, picture.height), WORKING_SIZE) for picture in self.pictures]
        return {0, sides.index(max(sides))}


class CopyCollapser:
    """Takes a snapshot's items one by one, and groups each with the earlier items that it is a copy of.

    An item is compared with a group's leader, and with the signatures of its next few members, so that a series of
    small steps does not link pictures that differ. Working copies must confirm a match, so in a collection without
    them only identical files are grouped.
    """

    def __init__(self, view: View) -> None:
        self._has_working_copies = view.info.spec.keep_copies
        self._working_copy = lru_cache(_CACHED_PICTURES)(partial(read_working_copy, view))
        self._keeps_content: dict[int, bool] = {}
        self._leader_by_digest: dict[bytes, int] = {}
        # `_index` and `_groups` have an entry for each group that later items could join, in the same order.
        self._index = GrowingIndex()
        self._groups: list[_Group] = []

    def is_new(self, item: Item, key: int) -> bool:
        return item.digest not in self._leader_by_digest and self.leader_of(item, key) == key

    def leader_of(self, item: Item, key: int) -> int:
        """The key of the earlier item that this is a copy of, or else its own."""
        checkpoint()
        if item.digest not in self._leader_by_digest:
            compared = item.picture if self._has_working_copies else None
            self._leader_by_digest[item.digest] = self._join(compared, key) if compared else key
        return self._leader_by_digest[item.digest]

    def _join(self, picture: PictureInfo, key: int) -> int:
        _, rows = signatures([picture])
        if not len(rows) or not may_have_copies(picture):
            return key
        point = sketch(rows[0])
        near = [self._groups[place] for place in self._index.near(point, RADIUS, _CANDIDATES)]
        group = self._closest(near, picture, key)
        if group is None:
            if self._keeps_content.get(key, True):
                self._index.add(point)
                self._groups.append(_Group([key], [picture]))
            return key
        if len(group.keys) < _CHECKED_MEMBERS:
            group.keys.append(key)
            group.pictures.append(picture)
        return group.keys[0]

    def _closest(self, groups: list[_Group], picture: PictureInfo, key: int) -> _Group | None:
        """Of the groups that the picture could join, the one that it fits best."""
        if not groups:
            return None
        alike = copies_of(picture, [group.pictures[0] for group in groups])[:_CONFIRMATIONS].tolist()
        gaps = {place: gap for place in alike if (gap := self._gap(groups[place], picture, key)) is not None}
        return groups[min(gaps, key=gaps.__getitem__)] if gaps else None

    def _gap(self, group: _Group, picture: PictureInfo, key: int) -> float | None:
        """The picture's largest `detail_gap` from the group's references; None if it may not join."""
        first, *later = group.pictures
        if later and len(copies_of(picture, later)) < len(later):
            return None
        own = self._comparable(picture, key)
        if own is None or not can_replace(first, picture, own):
            return None
        for member, its_key in zip(group.pictures, group.keys, strict=True):
            if may_differ_in_frames(member, picture):
                return None
            if may_be_separate_shots(member, picture) and self._working_copy(its_key) != own:
                return None
        widest = 0.0
        for place in group.references:
            other = self._comparable(group.pictures[place], group.keys[place])
            if other is None or (gap := detail_gap(other, own)) is None:
                return None
            widest = max(widest, gap)
        return widest

    def _comparable(self, picture: PictureInfo, key: int) -> Image | None:
        """The working copy, if there is one and it keeps the picture's content."""
        if key not in self._keeps_content:
            working = self._working_copy(key)
            self._keeps_content[key] = working is not None and keeps_content(picture, working)
        return self._working_copy(key) if self._keeps_content[key] else None


def read_working_copy(view: View, key: int) -> Image | None:
    stored = view.working_copy(key)
    return None if stored is None else open_working_copy(stored)


def detail_gap(one: Image, other: Image) -> float | None:
    """How much two working copies differ at the size of the smaller; None if anywhere it is too much for a copy.

    This finds what signatures are too coarse to show, such as a changed word or a small thing that moved.
    """
    import cv2

    # OpenCV needs no threads of its own, since each request has one.
    cv2.setNumThreads(1)
    size = min(one.width, other.width), min(one.height, other.height)
    first, second = (picture.resize(size, Resampling.LANCZOS) for picture in (one, other))
    a, b = (np.asarray(picture.convert("L"), np.float32) for picture in (first, second))
    # Compression takes specks away, so only the poorer of two copies lacks some of the other's.
    if _specks_missing(a, b) >= _MANY_SPECKS and _specks_missing(b, a) >= _MANY_SPECKS:
        return None
    a, b = _blurred(a, _LUMA_BLUR), _blurred(b, _LUMA_BLUR)
    difference, mean = a - b, (a + b) / 2
    ranges = cv2.morphologyEx(mean, cv2.MORPH_GRADIENT, _EDGE_WINDOW)
    if (np.abs(difference) - _EDGE_SHARE * ranges).max() > _SPOT_LEVELS:
        return None
    slope = np.sqrt(sum(np.square(np.diff(mean, axis=axis)).sum() for axis in (0, 1)) / mean.size)
    if difference.std() > _SHIFT_PIXELS * slope + min(_NOISE_LEVELS, _NOISE_SHARE * mean.std()):
        return None
    a, b = (np.asarray(picture.convert("YCbCr"), np.float32)[..., 1:] for picture in (first, second))
    return float(difference.std()) if np.abs(_blurred(a - b, _CHROMA_BLUR)).max() <= _CHROMA_LEVELS else None


def _specks_missing(luma: Floats, other: Floats) -> int:
    """How many pixels stand out where the other picture is plain. Blurring would hide them, and they may be stars."""
    import cv2

    plain = cv2.morphologyEx(other, cv2.MORPH_GRADIENT, _EDGE_WINDOW) <= _PLAIN_LEVELS
    return int(np.count_nonzero(plain & (np.abs(luma - other) > _SPECK_LEVELS)))


def _blurred(planes: Floats, sigma: float) -> Floats:
    import cv2

    return np.asarray(cv2.GaussianBlur(planes, (0, 0), sigma), np.float32)
