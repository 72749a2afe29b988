"""Reads tensors from a part of a safetensors file."""

import json
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lookalike_plugins.extractors.vit.hub import Download, Span, fetch, reading
from lookalike_server.api import Floats, Indices

Weights = Mapping[str, Floats]

_LENGTH_SIZE = 8


class Tensors(Mapping[str, Floats]):
    """The float32 tensors that lie wholly in `span`, which began at byte `start` of the file that `header` begins.

    Each is read when asked for. The file is not mapped, as truncating a mapped file would kill the process.
    """

    def __init__(self, header: bytes, span: Span, start: int) -> None:
        data_start = _LENGTH_SIZE + int.from_bytes(header[:_LENGTH_SIZE], "little")
        self._places: dict[str, tuple[int, list[int]]] = {}
        for name, entry in json.loads(header[_LENGTH_SIZE:data_start]).items():
            if entry.get("dtype") == "F32":
                first, end = (data_start + offset - start for offset in entry["data_offsets"])
                if first >= 0 and end <= span.size:
                    self._places[name] = span.start + first, entry["shape"]
        # Held open, so that emptying the cache does not stop a running server.
        with reading():
            self._file = span.path.open("rb")
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Floats:
        position, shape = self._places[name]
        return self._read(position, np.empty(shape, "<f4"))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def rows(self, name: str, indices: Sequence[int] | Indices) -> Floats:
        """Some rows of a matrix, as (indices, columns). Any number of threads may call it."""
        position, (count, columns) = self._places[name]
        rows = np.empty((len(indices), columns), "<f4")
        for row, index in zip(rows, map(int, indices), strict=True):
            if not 0 <= index < count:
                raise IndexError(f"{name} has no row {index}")
            self._read(position + index * row.nbytes, row)
        return rows

    def _read(self, position: int, into: Floats) -> Floats:
        with self._lock, reading():
            self._file.seek(position)
            if self._file.readinto(into.data) < into.nbytes:
                raise EOFError(f"{self._file.name} was truncated")
        return into


def fetch_tensors(header: Download, *parts: Download) -> list[Tensors]:
    """The tensors in each part of the file that `header` begins."""
    first, *spans = fetch(header, *parts)
    return [Tensors(first.read(), span, part.start) for span, part in zip(spans, parts, strict=True)]
