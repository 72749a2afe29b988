"""The items' arrays of one name and version.

LMDB rounds a long value up to whole pages, which would make 5 KB take 8. So an array's head, which fills its pages,
is stored under the item's key, and the tails of neighbouring keys are stored together.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from lookalike_plugins.backends.lmdb.store.tables import Table, number_key
from lookalike_server.api.codec import Packed, pack, unpack_views

_PAGE_BYTES, _PAGE_HEADER_BYTES = 4096, 16
# Part of the format, since it decides which block holds a key's tail.
_TAILS_PER_BLOCK = 8


class ArrayColumn:
    def __init__(self, heads: Table, tails: Table) -> None:
        self._heads = heads
        self._tails = tails

    def keys(self, start: int) -> Iterator[int]:
        """Those that have an array, ascending from `start`."""
        return map(int.from_bytes, self._heads.keys(number_key(start)))

    def get(self, key: int) -> bytes | None:
        if (head := self._heads.get(number_key(key))) is None:
            return None
        number, slot = divmod(key, _TAILS_PER_BLOCK)
        return b"".join([head, self._block(number)[slot]])

    def put(self, arrays: Mapping[int, bytes]) -> None:
        tails = {}
        for key, packed in sorted(arrays.items()):
            pages = (len(packed) + _PAGE_HEADER_BYTES) // _PAGE_BYTES
            cut = max(pages * _PAGE_BYTES - _PAGE_HEADER_BYTES, 0)
            self._heads.put(number_key(key), packed[:cut])
            tails[key] = packed[cut:]
        self._set_tails(tails)

    def delete(self, keys: Iterable[int]) -> list[int]:
        """Gives the keys that had an array."""
        removed = [key for key in keys if self._heads.delete(number_key(key))]
        self._set_tails(dict.fromkeys(removed, b""))
        return removed

    def _block(self, number: int) -> list[Packed]:
        packed = self._tails.get(number_key(number))
        return [b""] * _TAILS_PER_BLOCK if packed is None else [*unpack_views(packed)]

    def _set_tails(self, tails: Mapping[int, bytes]) -> None:
        for number, keys in groupby(sorted(tails), lambda key: key // _TAILS_PER_BLOCK):
            block = self._block(number)
            for key in keys:
                block[key % _TAILS_PER_BLOCK] = tails[key]
            if any(block):
                self._tails.put(number_key(number), pack(block))
            else:
                self._tails.delete(number_key(number))
