"""Checks the ids, metadata and vectors that callers send."""

import math

import numpy as np

from lookalike_server.api import PICTURE_FIELDS, Floats, Metadata, Reason, RefusalError, Value, over_limit
from lookalike_server.engine.wording import invalid, quoted
from lookalike_server.settings import Limits

# Sums of squares of larger values overflow float32; smaller ones lose their direction.
_LARGEST, _SMALLEST = 1e15, 1e-30


def check_id(item_id: str, limits: Limits) -> None:
    if not item_id:
        raise invalid("An item's id must not be empty.")
    if (size := len(item_id.encode())) > limits.id_bytes:
        raise over_limit(f"The id has {size:,} bytes", "id_bytes", limits.id_bytes)


def check_version(version: str, limits: Limits) -> None:
    if (size := len(version.encode())) > limits.id_bytes:
        raise over_limit(f"The version has {size:,} bytes", "id_bytes", limits.id_bytes)


def check_metadata(metadata: Metadata, limits: Limits) -> None:
    size = 0
    for name, value in metadata.items():
        if not name or name.startswith("$"):
            raise RefusalError(
                Reason.INVALID_METADATA,
                f"A field cannot be called {quoted(name)}: names are not empty and do not start with $.",
            )
        if name in PICTURE_FIELDS:
            raise RefusalError(
                Reason.INVALID_METADATA, f"The field '{name}' is read from the picture. Use another name."
            )
        size += len(name.encode()) + _checked_size(name, value)
    if size > limits.metadata_bytes:
        raise over_limit(f"The item's metadata has {size:,} bytes", "metadata_bytes", limits.metadata_bytes)


def _checked_size(name: str, value: Value) -> int:
    if isinstance(value, str):
        return len(value.encode())
    if isinstance(value, list):
        return sum(_checked_size(name, element) + 1 for element in value)
    if not math.isfinite(value):
        raise RefusalError(
            Reason.INVALID_METADATA, f"The field {quoted(name)} holds {value}. Leave out a field that has no value."
        )
    return 8


def unpack_vector(packed: bytes, limits: Limits) -> Floats:
    if not packed or len(packed) % 4:
        raise RefusalError(Reason.INVALID_VECTOR, f"A vector is one or more float32 values, not {len(packed)} bytes.")
    if len(packed) > 4 * limits.dimensions:
        raise over_limit(f"The vector has {len(packed) // 4:,} values", "dimensions", limits.dimensions)
    vector = np.frombuffer(packed, "<f4")
    largest = float(np.abs(vector).max())
    if not largest <= _LARGEST:
        raise RefusalError(
            Reason.INVALID_VECTOR, f"The vector holds {largest}. Values must be finite and within ±1e15."
        )
    if largest < _SMALLEST:
        raise RefusalError(Reason.INVALID_VECTOR, "The vector is all zeros, so it has no direction to compare.")
    return vector


def check_dimensions(vector: Floats, dimensions: int) -> None:
    """`dimensions` is 0 until a collection has had an item, and then any length is accepted."""
    if dimensions and len(vector) != dimensions:
        raise RefusalError(
            Reason.INVALID_VECTOR, f"The vector has {len(vector)} values, but this collection's have {dimensions}."
        )
