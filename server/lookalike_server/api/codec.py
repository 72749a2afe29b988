"""How backends turn records into bytes. Both built-in stores hold these bytes, so a change needs a new format."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
import safetensors.numpy

from lookalike_server.api.errors import damaged
from lookalike_server.api.features import Array, Arrays, Floats, RegionBatch, Regions
from lookalike_server.api.records import Item, Metadata, PictureInfo, Pruned

Packed = bytes | memoryview

FLOAT = np.dtype("<f4")
# LMDB's keys stop at 511 bytes, and PostgreSQL's near 2,700.
ORDERED_BYTES = 400
# A region's weight and box.
_PLACEMENT_FLOATS = 5


def text_key(text: str) -> bytes:
    """A key for text of any length, which sorts by the text's start."""
    encoded = text.encode()
    if len(encoded) <= ORDERED_BYTES:
        return encoded
    return encoded[:ORDERED_BYTES] + hashlib.sha256(encoded).digest()


def key_after(text: str | None) -> bytes:
    """The least key that sorts after this text's, or the least of all."""
    return b"" if text is None else text_key(text) + b"\0"


def _as_map(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else vars(value)


def pack(value: object) -> bytes:
    """MessagePack, with dataclasses as maps: a field added with a default needs no new format."""
    packed: bytes = msgpack.packb(value, default=_as_map, buf_size=1024)
    return packed


def unpack(packed: Packed) -> Any:
    try:
        return msgpack.unpackb(packed)
    except ValueError as error:
        raise damaged("a record cannot be decoded") from error


def unpack_item(packed: Packed) -> Item:
    return _item(unpack(packed))


def unpack_pruned(packed: Packed) -> list[Pruned]:
    return [Pruned(_item(each["item"]), each["heir"]) for each in unpack(packed)]


def _item(fields: dict[str, Any]) -> Item:
    try:
        if fields["picture"] is not None:
            fields["picture"] = PictureInfo(**fields["picture"])
        return Item(**fields)
    except (KeyError, TypeError) as error:
        raise damaged("an item's record has the wrong fields") from error


def unpack_fields(packed: Packed) -> Metadata:
    """`Item.fields`, without the cost of making an item."""
    fields = unpack(packed)
    try:
        metadata: Metadata = fields["metadata"]
        return metadata if fields["picture"] is None else {**metadata, **PictureInfo(**fields["picture"]).fields}
    except (KeyError, TypeError) as error:
        raise damaged("an item's record has the wrong fields") from error


def pack_arrays(arrays: Arrays) -> bytes:
    # safetensors ignores strides.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_arrays(packed: Packed) -> Arrays:
    try:
        return safetensors.numpy.load(bytes(packed))
    except safetensors.SafetensorError as error:
        raise damaged("a fitted model cannot be decoded") from error


def pack_array(array: Array) -> bytes:
    """An item's array. Unlike safetensors, it takes every type of number."""
    if array.dtype.kind not in "biufc":
        raise ValueError(f"An array must hold numbers or booleans, not {array.dtype}.")
    return pack([array.dtype.str, array.shape, array.tobytes()])


def unpack_array(packed: Packed) -> Array:
    try:
        dtype, shape, content = unpack(packed)
        return np.frombuffer(content, dtype).reshape(shape).copy()
    except (TypeError, ValueError) as error:
        raise damaged("an item's array cannot be decoded") from error


def array_tag(name: str, version: str) -> bytes:
    """What the arrays of one name and version are stored under."""
    return hashlib.sha256(pack([name, version])).digest()[:8]


def pack_regions(regions: Regions) -> bytes:
    """The vectors, then each region's weight and box."""
    placements = np.column_stack([regions.weights, regions.boxes])
    return regions.vectors.astype(FLOAT, copy=False).tobytes() + placements.astype(FLOAT).tobytes()


def unpack_regions(pictures: Sequence[Packed], dimensions: int) -> RegionBatch:
    """Copies each vector once, straight into the batch."""
    counts = [len(packed) // ((dimensions + _PLACEMENT_FLOATS) * FLOAT.itemsize) for packed in pictures]
    offsets = np.cumsum([0, *counts])
    vectors = np.empty((offsets[-1], dimensions), FLOAT)
    target = vectors.reshape(-1).view(np.uint8).data
    tails = bytearray()
    start = 0
    for packed, count in zip(pictures, counts, strict=True):
        size = count * dimensions * FLOAT.itemsize
        target[start : start + size] = memoryview(packed)[:size]
        tails += packed[size:]
        start += size
    placements = np.frombuffer(tails, FLOAT).reshape(-1, _PLACEMENT_FLOATS)
    return RegionBatch(vectors, placements[:, 0].copy(), placements[:, 1:].copy(), offsets)


def unpack_vectors(vectors: Sequence[bytes], dimensions: int) -> Floats:
    return np.frombuffer(bytearray().join(vectors), FLOAT).reshape(len(vectors), dimensions)
