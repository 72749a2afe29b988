"""How records become bytes."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgpack
import numpy as np
import safetensors.numpy

from lookalike_server.api import Arrays, Floats, Item, PictureInfo, Pruned, RegionBatch, Regions

FLOAT = np.dtype("<f4")
ORDERED_BYTES = 400
# A region's weight and box.
_PLACEMENT = 5


def place_of(text: str) -> bytes:
    """Stands for text of any length in a B-tree, and sorts by the text's start."""
    encoded = text.encode()
    return encoded if len(encoded) <= ORDERED_BYTES else encoded[:ORDERED_BYTES] + hashlib.sha256(encoded).digest()


def _as_map(value: object) -> dict[str, Any]:
    return dict(value) if isinstance(value, Mapping) else vars(value)


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=_as_map, buf_size=1024)
    return packed


def unpack_item(packed: bytes) -> Item:
    return _item(msgpack.unpackb(packed))


def unpack_pruned(packed: bytes) -> list[Pruned]:
    return [Pruned(_item(each["item"]), each["heir"]) for each in msgpack.unpackb(packed)]


def _item(fields: dict[str, Any]) -> Item:
    if fields["picture"] is not None:
        fields["picture"] = PictureInfo(**fields["picture"])
    return Item(**fields)


def pack_arrays(arrays: Arrays) -> bytes:
    # safetensors ignores strides.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_vectors(vectors: Sequence[bytes], dimensions: int) -> Floats:
    return np.frombuffer(bytearray().join(vectors), FLOAT).reshape(len(vectors), dimensions)


def pack_regions(regions: Regions | None) -> bytes | None:
    """The vectors, then each region's weight and box."""
    if regions is None:
        return None
    placements = np.column_stack([regions.weights, regions.boxes])
    return regions.vectors.astype(FLOAT).tobytes() + placements.astype(FLOAT).tobytes()


def unpack_regions(pictures: Sequence[bytes], dimensions: int) -> RegionBatch:
    counts = [len(packed) // ((dimensions + _PLACEMENT) * FLOAT.itemsize) for packed in pictures]
    cuts = [(memoryview(each), n * dimensions * FLOAT.itemsize) for each, n in zip(pictures, counts, strict=True)]
    vectors = np.frombuffer(bytearray().join(each[:cut] for each, cut in cuts), FLOAT).reshape(-1, dimensions)
    placements = np.frombuffer(b"".join(each[cut:] for each, cut in cuts), FLOAT).reshape(-1, _PLACEMENT)
    return RegionBatch(vectors, placements[:, 0].copy(), placements[:, 1:].copy(), np.cumsum([0, *counts]))
