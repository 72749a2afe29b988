"""A server's memory of what it has read from the database."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

from cachetools import LRUCache

T = TypeVar("T")

# What Python spends on an entry besides its bytes.
_OVERHEAD = 400


def _bytes_of(value: Any) -> int:
    if isinstance(value, tuple | list):
        return sum(map(_bytes_of, value))
    return int(value.nbytes) if hasattr(value, "nbytes") else sys.getsizeof(value)


class Cache:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._entries: LRUCache[Hashable, Any] = LRUCache(most_bytes, lambda value: _OVERHEAD + _bytes_of(value))
        self._lock = threading.Lock()

    def get(self, namespace: Hashable, numbers: Iterable[int]) -> dict[int, Any]:
        found = {}
        with self._lock:
            for number in numbers:
                try:
                    found[number] = self._entries[namespace, number]
                except KeyError:
                    continue
        return found

    def put(self, namespace: Hashable, values: Mapping[int, Any]) -> None:
        with self._lock:
            for number, value in values.items():
                if self._entries.getsizeof(value) <= self.most_bytes:
                    self._entries[namespace, number] = value

    def memo(self, name: Hashable, version: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, kept until another version of it is asked for."""
        held: tuple[Hashable, T] | None = self.get(name, [0]).get(0)
        if held is None or held[0] != version:
            held = version, make()
            self.put(name, {0: held})
        return held[1]
