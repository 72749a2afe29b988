"""Finds near-duplicates by the tiny thumbnail with which each `PictureInfo.signature` starts."""

from collections.abc import Sequence

import numpy as np

from lookalike_server.api.features import Floats, Indices
from lookalike_server.api.records import PictureInfo

# Cells a side. JPEG keeps colour more coarsely than brightness, and so does the signature.
LUMA_SIDE = 16
CHROMA_SIDE = 4
LUMA_BYTES = LUMA_SIDE**2
CELL_BYTES = LUMA_BYTES + 2 * CHROMA_SIDE**2

# How far a copy's cells may be from its original's, in levels of 255: on average, in the spread about that, at worst.
_OFFSET, _SPREAD, _WORST = 2.5, 2.5, 12
# `_SPREAD` and `_WORST` hold at this many pixels a side. They shrink for larger pictures, down to this share.
_SMALL_SIDE, _LEAST_NOISE = 56, 0.5
# In a faint picture, the differences must also be small beside the contrast. A flat picture has no copies.
_CONTRAST_SHARE, _FLAT = 0.3, 1.5
# Colour gets less room in a pale picture, which would otherwise pass for its black-and-white version.
_CHROMA_GREY, _CHROMA_SHARE, _CHROMA_MOST = 1.5, 0.15, 3.5
# Pictures of one layout differ by up to this share of the contrast, or on a nearly blank page by so many levels.
_LAYOUT_SHARE, _LAYOUT_LEVELS = 0.3, 8


def signatures(pictures: Sequence[PictureInfo | None]) -> tuple[Indices, Floats]:
    """The places of the pictures that can be known by a signature, and those signatures as rows."""
    signed = {n: p.signature[:CELL_BYTES] for n, p in enumerate(pictures) if p and len(p.signature) >= CELL_BYTES}
    rows = np.frombuffer(b"".join(signed.values()), np.uint8).reshape(-1, CELL_BYTES).astype(np.float32)
    has_contrast = rows[:, :LUMA_BYTES].std(axis=1) >= _FLAT
    return np.fromiter(signed, np.int64)[has_contrast], rows[has_contrast]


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


def same_layout(picture: PictureInfo, others: Sequence[PictureInfo | None]) -> Indices:
    """The places of those that are light and dark where the picture is, as the pages of one form are."""
    places, rows = signatures([picture, *others])
    if not len(places) or places[0]:
        return np.empty(0, np.int64)
    luma = rows[:, :LUMA_BYTES]
    alike: Indices = places[1:][_rms(luma[1:] - luma[0]) <= max(_LAYOUT_SHARE * luma[0].std(), _LAYOUT_LEVELS)] - 1
    return alike


def _rms(values: Floats) -> Floats:
    root: Floats = np.sqrt(np.square(values).mean(axis=-1))
    return root
