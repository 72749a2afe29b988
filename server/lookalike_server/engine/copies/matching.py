"""Knows a resized or recompressed copy of a picture from one that is merely like it."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from PIL.Image import Image

from lookalike_server.api import Floats, Indices, Item, PictureInfo, View
from lookalike_server.engine.copies.detail import detail_gap
from lookalike_server.engine.copies.index import RADIUS, GrowingIndex, sketch
from lookalike_server.extraction.decoding import open_working_copy
from lookalike_server.extraction.signature import LUMA_BYTES, SIGNATURE_BYTES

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
    signed = {n: p.signature for n, p in enumerate(pictures) if p and len(p.signature) == SIGNATURE_BYTES}
    rows = np.frombuffer(b"".join(signed.values()), np.uint8).reshape(-1, SIGNATURE_BYTES).astype(np.float32)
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


class CopyCollapser:
    """Is shown a snapshot's items one by one, and knows those that are copies of earlier ones.

    An item is compared with the first of a group, and with the signatures of the next few, so that a series of small
    steps does not link pictures that differ. Where there are working copies, they have the last word.
    """

    def __init__(self, view: View) -> None:
        self._picture = lru_cache(_CACHED_PICTURES)(partial(_working_picture, view))
        self._first_by_digest: dict[bytes, int] = {}
        # These three have an entry for each group that has a signature.
        self._index = GrowingIndex()
        self._firsts: list[int] = []
        self._witnesses: list[list[PictureInfo]] = []

    def is_new(self, item: Item, key: int) -> bool:
        return item.digest not in self._first_by_digest and self.first_of(item, key) == key

    def first_of(self, item: Item, key: int) -> int:
        """The key of the earlier item that this is a copy of, or else its own."""
        if item.digest not in self._first_by_digest:
            self._first_by_digest[item.digest] = self._join(item.picture, key) if item.picture else key
        return self._first_by_digest[item.digest]

    def _join(self, picture: PictureInfo, key: int) -> int:
        _, rows = signatures([picture])
        if not len(rows):
            return key
        point = sketch(rows[0])
        group = self._closest(self._index.near(point, RADIUS, _CANDIDATES), picture, key)
        if group is not None:
            if len(self._witnesses[group]) < _WITNESSES:
                self._witnesses[group].append(picture)
            return self._firsts[group]
        self._index.add(point)
        self._firsts.append(key)
        self._witnesses.append([picture])
        return key

    def _closest(self, groups: list[int], picture: PictureInfo, key: int) -> int | None:
        """Of the groups that the picture could join, the one that it fits best."""
        if not groups:
            return None
        gaps: dict[int, float] = {}
        for place in copies_of(picture, [self._witnesses[group][0] for group in groups])[:_CONFIRMATIONS]:
            group = groups[int(place)]
            later = self._witnesses[group][1:]
            if later and len(copies_of(picture, later)) < len(later):
                continue
            first, own = self._picture(self._firsts[group]), self._picture(key)
            if first is None or own is None:
                return group
            if (gap := detail_gap(first, own)) is not None:
                gaps[group] = gap
        return min(gaps, key=gaps.__getitem__, default=None)


def _working_picture(view: View, key: int) -> Image | None:
    stored = view.working_copy(key)
    return None if stored is None else open_working_copy(stored)
