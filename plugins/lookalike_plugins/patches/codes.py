"""Each patch token as 512 sign bits, which keep the small things that a picture's vector and regions average away."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import Array, Codes, Floats, Indices
from lookalike_server.api.faiss_library import load_faiss

Bits = NDArray[np.uint8]

# The name and version of the stored array. Any change to `encode` or to the codebook needs a new version.
PATCHES, VERSION = "dino.patches", "1"
CODEBOOK = Path(__file__).with_name("codebook.npz")
BITS, MOST_PATCHES = 512, 1369
# An index has the first so many bits of so many patches of each picture, in so many cells.
INDEXED_BITS, INDEXED, CELLS = 256, 32, 2048

_BYTES, _INDEXED_BYTES = BITS // 8, INDEXED_BITS // 8
# `places` are the patches that stand for the picture in an index, and `cells` their nearest in the codebook.
_HEADER = np.dtype([("grid", "<u2", 2), ("unused", "u1", 60), ("places", "<u2", INDEXED), ("cells", "<u2", INDEXED)])
_HEADER_ROWS = _HEADER.itemsize // _BYTES
# The step, in standard deviations, that rounds normal values to eight levels with the least error (Max, 1960).
_STEP = 0.586


@cache
def codebook() -> dict[str, Any]:
    """The tokens' `mean`, the `axes` whose signs are the bits, and the index's `cells`, as bits."""
    with np.load(CODEBOOK) as arrays:
        return {name: array if name == "cells" else array.astype(np.float32) for name, array in arrays.items()}


def encode(tokens: Floats) -> Bits:
    """From (rows, columns, dimensions) to rows of 64 bytes: a header, then the patches, row by row."""
    learnt = codebook()
    bits = np.packbits((tokens.reshape(-1, tokens.shape[-1]) - learnt["mean"]) @ learnt["axes"] > 0, axis=1)
    return with_header(bits, tokens.shape[:2])


def with_header(bits: Bits, grid: tuple[int, ...]) -> Bits:
    header, places = np.zeros(1, _HEADER), farthest_first(bits, INDEXED)
    header["grid"], header["places"] = grid, places
    header["cells"] = hamming(bits[places, :_INDEXED_BYTES], codebook()["cells"]).argmin(axis=1)
    return np.vstack([header.view(np.uint8).reshape(-1, _BYTES), bits])


def farthest_first(bits: Bits, count: int) -> Indices:
    """Each patch is the least like those before it, so a few hold a small thing as surely as the sky."""
    distances = hamming(bits, bits)
    places = [int(distances.sum(axis=1).argmax())]
    nearest = distances[places[0]].copy()
    while len(places) < count:
        places.append(int(nearest.argmax()))
        np.minimum(nearest, distances[places[-1]], out=nearest)
    return np.array(places)


@dataclass(frozen=True, eq=False)
class Patches:
    """Those of one picture. bits: (rows × columns, 64)."""

    grid: tuple[int, int]
    bits: Bits
    header: Any

    @classmethod
    def of(cls, stored: Array | None) -> Self | None:
        """From what `encode` gave. None for anything else, such as an imported array of another shape."""
        if stored is None or stored.dtype != np.uint8 or stored.shape[1:] != (_BYTES,):
            return None
        if not 0 < (count := len(stored) - _HEADER_ROWS) <= MOST_PATCHES:
            return None
        rows, columns = stored[0, :4].view("<u2").tolist()
        return cls((rows, columns), stored[_HEADER_ROWS:], stored[:_HEADER_ROWS]) if rows * columns == count else None  # type: ignore[arg-type]

    def shares(self, box: Sequence[float]) -> Floats:
        """How much of each patch lies in the box."""

        def along(count: int, start: float, end: float) -> Floats:
            return np.diff(np.arange(count + 1).clip(start * count, end * count))

        left, top, right, bottom = box
        return np.outer(along(self.grid[0], top, bottom), along(self.grid[1], left, right)).ravel().astype(np.float32)


def indexed_codes(stored: Array) -> Codes:
    if (patches := Patches.of(stored)) is None:
        return Codes(np.empty(0, np.uint16), np.empty((0, INDEXED_BITS // 64), np.uint64), np.empty(0, np.uint8))
    header = patches.header.reshape(-1).view(_HEADER)[0]
    bits = patches.bits.take(header["places"], axis=0, mode="clip")[:, :_INDEXED_BYTES].view(np.uint64)
    return Codes(header["cells"], bits, np.zeros(INDEXED, np.uint8))


def stacked(pictures: Sequence[Patches]) -> Bits:
    """(pictures, patches, 64). A picture with fewer patches than another has some repeated, from all over it."""
    most = max((len(each.bits) for each in pictures), default=1)
    stack = np.empty((len(pictures), most, _BYTES), np.uint8)
    for row, each in zip(stack, pictures, strict=True):
        row[:] = each.bits if len(each.bits) == most else each.bits.take(_stretching(len(each.bits), most), axis=0)
    return stack


@cache
def _stretching(count: int, length: int) -> Indices:
    return np.arange(length) * count // length


def signs(bits: Bits) -> Floats:
    """The codes as vectors of unit length."""
    vectors, size = np.unpackbits(bits, axis=-1).astype(np.float32), (8 * bits.shape[-1]) ** -0.5
    vectors *= 2 * size
    vectors -= size
    return vectors


def hamming(sought: Bits, bits: Bits) -> NDArray[np.int32]:
    """From (sought, bytes) and (..., bytes) to (sought, ...)."""
    faiss, sought, bits = load_faiss(), np.ascontiguousarray(sought), np.ascontiguousarray(bits)
    distances = np.empty((len(sought), *bits.shape[:-1]), np.int32)
    if distances.size:
        pointers = faiss.swig_ptr(sought), faiss.swig_ptr(bits)
        faiss.hammings(*pointers, len(sought), distances[0].size, bits.shape[-1], faiss.swig_ptr(distances))
    return distances


def products(directions: Floats, bits: Bits) -> Floats:
    """Nearly `directions @ signs(bits).T`, as (directions, ...), and a hundred times sooner.

    A direction is rounded to eight levels, which makes it a sum of three codes with the weights 1, 2 and 4.
    """
    found, length = np.empty((len(directions), *bits.shape[:-1]), np.float32), directions.shape[1]
    for row, direction in zip(found, directions, strict=True):
        step = _STEP * float(np.linalg.norm(direction)) * length**-0.5 + 1e-12
        levels = (np.floor(direction / step).clip(-4, 3) + 4).astype(np.uint8)
        ones, twos, fours = hamming(np.packbits(levels & np.array([[1], [2], [4]], np.uint8), axis=1), bits)
        np.multiply(7 * length // 2 - ones - 2 * (twos + 2 * fours), step * length**-0.5, out=row, dtype=np.float32)
    return found
