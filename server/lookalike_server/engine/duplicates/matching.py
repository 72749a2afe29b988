"""Knows a resized or recompressed copy of a picture from one that is merely like it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from PIL.Image import Image

from lookalike_server.api import Floats, Indices, Item, PictureInfo, View, checkpoint
from lookalike_server.engine.duplicates.coverage import (
    can_stand_in,
    keeps_content,
    may_be_siblings,
    may_differ_in_frames,
    may_have_copies,
)
from lookalike_server.engine.duplicates.detail import detail_gap
from lookalike_server.engine.duplicates.index import RADIUS, GrowingIndex, sketch
from lookalike_server.extraction.decoding import WORKING_SIZE, open_working_copy
from lookalike_server.extraction.signature import CELL_BYTES, LUMA_BYTES, is_signature

# How far a copy's cells may be from its original's, in levels of 255: on average, in the spread about that, at worst.
_OFFSET, _SPREAD, _WORST = 2.5, 2.5, 12
# Those last two are for a picture this many pixels across. A larger one averages more of its noise away, to a limit.
_SMALL_SIDE, _LEAST_NOISE = 56, 0.5
# In a faint picture, the differences must also be small beside the contrast. A flat one has nothing to go by.
_CONTRAST_SHARE, _FLAT = 0.3, 1.5
# Colour gets less room in a pale picture, which would otherwise pass for its black-and-white version.
_CHROMA_GREY, _CHROMA_SHARE, _CHROMA_MOST = 1.5, 0.15, 3.5

# These bound the work for one picture, however many others resemble it.
_CANDIDATES, _CONFIRMATIONS, _WITNESSES = 32, 4, 8
_CACHED_PICTURES = 16


def signatures(pictures: Sequence[PictureInfo | None]) -> tuple[Indices, Floats]:
    """The places of the pictures that can be known by a signature, and those signatures as rows."""
    signed = {n: p.signature[:CELL_BYTES] for n, p in enumerate(pictures) if p and is_signature(p.signature)}
    rows = np.frombuffer(b"".join(signed.values()), np.uint8).reshape(-1, CELL_BYTES).astype(np.float32)
    telling = rows[:, :LUMA_BYTES].std(axis=1) >= _FLAT
    return np.fromiter(signed, np.int64)[telling], rows[telling]


def copies_of(picture: PictureInfo, others: Sequence[PictureInfo | None]) -> Indices:
    """The places of those whose signatures look like copies of the picture, the closest first.

    A flat picture has none: compare digests too.
    """
    places, rows = signatures([picture, *others])
    if not len(places) or places[0]:
        return np.empty(0, np.int64)
    own, places, rows = rows[0], places[1:] - 1, rows[1:]
    sides = np.array([min(p.width, p.height) if p else 0 for p in others])[places]
    sides = np.clip(sides, None, min(picture.width, picture.height)).clip(_SMALL_SIDE)
    noise = _LEAST_NOISE + (1 - _LEAST_NOISE) * _SMALL_SIDE / sides

    luma, chroma = np.hsplit(rows - own, [LUMA_BYTES])
    contrast = np.minimum(rows[:, :LUMA_BYTES].std(axis=1), own[:LUMA_BYTES].std())
    colourfulness = np.minimum(_rms(rows[:, LUMA_BYTES:] - 128), _rms(own[LUMA_BYTES:] - 128))
    alike = (
        (np.abs(luma.mean(axis=1)) <= _OFFSET)
        & (luma.std(axis=1) <= _SPREAD * noise)
        & (np.abs(luma).max(axis=1) <= _WORST * noise)
        & (_rms(luma) <= _CONTRAST_SHARE * contrast)
        & (_rms(chroma) <= np.minimum(_CHROMA_GREY + _CHROMA_SHARE * colourfulness, _CHROMA_MOST))
    )
    closest_first: Indices = places[alike][np.argsort(_rms(rows[alike] - own), kind="stable")]
    return closest_first


def _rms(values: Floats) -> Floats:
    root: Floats = np.sqrt(np.square(values).mean(axis=-1))
    return root


@dataclass
class _Group:
    """The keys and pictures of a group's first few members."""

    keys: list[int]
    witnesses: list[PictureInfo]

    @property
    def judges(self) -> set[int]:
        """The places of those whose working copies a newcomer must match: the first, and the largest.

        In a search the first may be a thumbnail, which matches pictures that differ from each other.
        """
        sides = [min(max(picture.width, picture.height), WORKING_SIZE) for picture in self.witnesses]
        return {0, sides.index(max(sides))}


class CopyCollapser:
    """Is shown a snapshot's items one by one, and knows those that are copies of earlier ones.

    An item is compared with the first of a group, and with the signatures of the next few, so that a series of small
    steps does not link pictures that differ. Working copies have the last word: without them, only digests count.
    """

    def __init__(self, view: View) -> None:
        self._compares = view.info.spec.keep_copies
        self._picture = lru_cache(_CACHED_PICTURES)(partial(working_picture, view))
        self._keeps_content: dict[int, bool] = {}
        self._first_by_digest: dict[bytes, int] = {}
        # These two have an entry for each group that others could join.
        self._index = GrowingIndex()
        self._groups: list[_Group] = []

    def is_new(self, item: Item, key: int) -> bool:
        return item.digest not in self._first_by_digest and self.first_of(item, key) == key

    def first_of(self, item: Item, key: int) -> int:
        """The key of the earlier item that this is a copy of, or else its own."""
        checkpoint()
        if item.digest not in self._first_by_digest:
            compared = item.picture if self._compares else None
            self._first_by_digest[item.digest] = self._join(compared, key) if compared else key
        return self._first_by_digest[item.digest]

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
        if len(group.keys) < _WITNESSES:
            group.keys.append(key)
            group.witnesses.append(picture)
        return group.keys[0]

    def _closest(self, groups: list[_Group], picture: PictureInfo, key: int) -> _Group | None:
        """Of the groups that the picture could join, the one that it fits best."""
        if not groups:
            return None
        alike = copies_of(picture, [group.witnesses[0] for group in groups])[:_CONFIRMATIONS].tolist()
        gaps = {place: gap for place in alike if (gap := self._gap(groups[place], picture, key)) is not None}
        return groups[min(gaps, key=gaps.__getitem__)] if gaps else None

    def _gap(self, group: _Group, picture: PictureInfo, key: int) -> float | None:
        first, *later = group.witnesses
        if later and len(copies_of(picture, later)) < len(later):
            return None
        own = self._comparable(picture, key)
        if own is None or not can_stand_in(first, picture, own):
            return None
        for witness, its_key in zip(group.witnesses, group.keys, strict=True):
            if may_differ_in_frames(witness, picture):
                return None
            if may_be_siblings(witness, picture) and self._picture(its_key) != own:
                return None
        widest = 0.0
        for place in group.judges:
            other = self._comparable(group.witnesses[place], group.keys[place])
            if other is None or (gap := detail_gap(other, own)) is None:
                return None
            widest = max(widest, gap)
        return widest

    def _comparable(self, picture: PictureInfo, key: int) -> Image | None:
        """The working copy, if there is one and it keeps the picture's content."""
        if key not in self._keeps_content:
            working = self._picture(key)
            self._keeps_content[key] = working is not None and keeps_content(picture, working)
        return self._picture(key) if self._keeps_content[key] else None


def working_picture(view: View, key: int) -> Image | None:
    stored = view.working_copy(key)
    return None if stored is None else open_working_copy(stored)
