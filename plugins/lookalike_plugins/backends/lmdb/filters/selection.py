"""The items of a snapshot that pass a filter."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api import Floats, Indices

Mask = NDArray[np.bool_]


class Selection:
    """Those of the ascending `candidates` that `mask` marks. Views share it, so its arrays are never written to.

    `spreads` is where each index notes how many of them lie in each of its lists.
    """

    def __init__(self, candidates: Indices, mask: Mask, revision: int, next_key: int) -> None:
        self._candidates = candidates
        self._next_key = next_key
        self.mask = mask
        self.revision = revision
        self.count = int(np.count_nonzero(mask))
        self.spreads: WeakKeyDictionary[object, Floats] = WeakKeyDictionary()

    @property
    def nbytes(self) -> int:
        """Once all is worked out."""
        return self.mask.nbytes + 8 * self.count + self._next_key // 8

    @cached_property
    def keys(self) -> Indices:
        return self.keys_from(0)

    def every(self, step: int) -> Indices:
        """The selected among every `step`-th candidate."""
        return self.keys if step == 1 else self._candidates[::step].compress(self.mask[::step])

    def keys_from(self, first_key: int) -> Indices:
        start = self._candidates.searchsorted(first_key)
        return self._candidates[start:].compress(self.mask[start:])

    @cached_property
    def bitmap(self) -> NDArray[np.uint8]:
        """A bit for each key ever given out, lowest first."""
        by_key = self.mask
        if len(by_key) != self._next_key:
            by_key = np.zeros(self._next_key, bool)
            by_key[self._candidates] = self.mask
        return np.packbits(by_key, bitorder="little")

    def holds(self, keys: Indices) -> Mask:
        """The keys may be of any snapshot."""
        known = keys < self._next_key
        keys = keys[known]
        known[known] = self.bitmap[keys >> 3] >> (keys & 7) & 1
        return known
