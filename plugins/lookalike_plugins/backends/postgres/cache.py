"""A server's memory of what cannot change: a key never holds other features."""

import threading
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from cachetools import LRUCache

# What Python spends on an entry besides its bytes.
_OVERHEAD = 400


def _size(value: Any) -> int:
    return _OVERHEAD + (len(value) if isinstance(value, bytes) else int(value.nbytes))


class Cache:
    """Holds bytes, and objects that have `nbytes`, each under a namespace and a number."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._entries: LRUCache[tuple[Hashable, int], Any] = LRUCache(most_bytes, _size)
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
                if _size(value) <= self.most_bytes:
                    self._entries[namespace, number] = value
