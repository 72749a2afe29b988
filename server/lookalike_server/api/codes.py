"""Binary codes of local features, by which a plugin finds items that their vectors would not bring near."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api.features import Array, Indices
from lookalike_server.api.plugin import Plugin


@dataclass(frozen=True, eq=False)
class Codes:
    """cells, tags: (codes,). bits: (codes, words). Only codes of one cell are compared. A tag is the plugin's byte."""

    cells: NDArray[np.uint16]
    bits: NDArray[np.uint64]
    tags: NDArray[np.uint8]


class CodeMatches(NamedTuple):
    """For each match: the place of the code sought, the item's key, the Hamming distance, and the stored code's tag."""

    places: Indices
    keys: Indices
    distances: Indices
    tags: NDArray[np.uint8]


class CodeIndex(Protocol):
    """An inverted file of a collection's codes."""

    def matches(self, codes: Codes, radius: int, budget: int) -> CodeMatches:
        """The stored codes within `radius` bits. It compares at most `budget`, starting with the rarest cells."""

    def postings(self, cells: NDArray[np.uint16], budget: int) -> tuple[Indices, NDArray[np.uint64]]:
        """The key and the bits of each code in the first of these cells that together hold `budget` codes."""


class CodeSource(Plugin):
    """A ranker or a reranker, for which the server may keep a `CodeIndex`."""

    indexes: ClassVar[str | None] = None
    """The stored array whose `codes` are indexed, so that it can `nominate`."""

    most_codes: ClassVar[int] = 1000
    """How many of an item's codes are indexed. A large collection keeps a half, a quarter or an eighth of that."""

    code_words: ClassVar[int] = 1
    """The length of a code's `bits`, in words of 64."""

    def codes(self, array: Array) -> Codes:
        """Of one item's array, which may have been imported. The best go first."""
        raise NotImplementedError
