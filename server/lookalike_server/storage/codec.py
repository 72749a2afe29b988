"""How records and keys become bytes."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
import safetensors.numpy

from lookalike_server.api import Arrays, Item, Metadata, PictureInfo, Pruned, RegionBatch, Regions
from lookalike_server.storage.failures import damaged

FLOAT = np.dtype("<f4")
# LMDB's keys stop at 511 bytes.
_ORDERED_BYTES = 400
# A region's weight and box.
_PLACEMENT_FLOATS = 5


def number_key(number: int) -> bytes:
    """Big-endian, so that keys sort as their numbers do."""
    return int(number).to_bytes(8, "big")


def text_key(text: str) -> bytes:
    """A key for text of any length, which sorts by the text's start."""
    encoded = text.encode()
    if len(encoded) <= _ORDERED_BYTES:
        return encoded
    return encoded[:_ORDERED_BYTES] + hashlib.sha256(encoded).digest()


def digest_key(digest: bytes) -> bytes:
    """The length comes first, so that no digest's key starts with another's."""
    return bytes([len(digest)]) + digest


def _as_map(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else vars(value)


def pack(value: object) -> bytes:
    """MessagePack, with dataclasses as maps: a field added with a default needs no new format."""
    packed: bytes = msgpack.packb(value, default=_as_map, buf_size=1024)
    return packed


def unpack(packed: memoryview) -> Any:
    try:
        return msgpack.unpackb(packed)
    except ValueError as error:
        raise damaged("a record cannot be decoded") from error


def unpack_item(packed: memoryview) -> Item:
    return _item(unpack(packed))


def unpack_pruned(packed: memoryview) -> list[Pruned]:
    return [Pruned(_item(each["item"]), each["heir"]) for each in unpack(packed)]


def _item(fields: dict[str, Any]) -> Item:
    try:
        if fields["picture"] is not None:
            fields["picture"] = PictureInfo(**fields["picture"])
        return Item(**fields)
    except (KeyError, TypeError) as error:
        raise damaged("an item's record has the wrong fields") from error


def unpack_fields(packed: memoryview) -> Metadata:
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


def unpack_arrays(packed: memoryview) -> Arrays:
    try:
        return safetensors.numpy.load(bytes(packed))
    except safetensors.SafetensorError as error:
        raise damaged("a fitted model cannot be decoded") from error


def pack_regions(regions: Regions) -> bytes:
    """The vectors, then each region's weight and box."""
    placements = np.column_stack([regions.weights, regions.boxes])
    return regions.vectors.astype(FLOAT, copy=False).tobytes() + placements.astype(FLOAT).tobytes()


def unpack_regions(pictures: Sequence[memoryview], dimensions: int) -> RegionBatch:
    """Copies each vector once, straight from LMDB's pages into the batch."""
    counts = [len(packed) // ((dimensions + _PLACEMENT_FLOATS) * FLOAT.itemsize) for packed in pictures]
    offsets = np.cumsum([0, *counts])
    vectors = np.empty((offsets[-1], dimensions), FLOAT)
    target = vectors.reshape(-1).view(np.uint8).data
    tails = bytearray()
    start = 0
    for packed, count in zip(pictures, counts, strict=True):
        size = count * dimensions * FLOAT.itemsize
        target[start : start + size] = packed[:size]
        tails += packed[size:]
        start += size
    placements = np.frombuffer(tails, FLOAT).reshape(-1, _PLACEMENT_FLOATS)
    return RegionBatch(vectors, placements[:, 0].copy(), placements[:, 1:].copy(), offsets)
