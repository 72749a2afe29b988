"""Binary codes of local features, by which a reranker finds items that their vectors would not bring near."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lookalike_server.api.features import Indices


@dataclass(frozen=True, eq=False)
class Codes:
    """Each is (codes,). Only codes of the same cell are compared, by their `bits`. A tag is a byte for the plugin."""

    cells: NDArray[np.uint16]
    bits: NDArray[np.uint64]
    tags: NDArray[np.uint8]


class CodeMatches(NamedTuple):
    """For each match: the place of the code sought, the item's key, the Hamming distance, and the stored code's tag."""

    places: Indices
    keys: Indices
    distances: NDArray[np.uint8]
    tags: NDArray[np.uint8]


class CodeIndex(Protocol):
    """An inverted file of a collection's codes."""

    def matches(self, codes: Codes, radius: int, budget: int) -> CodeMatches:
        """The stored codes within `radius` bits. It compares at most `budget`, starting with the rarest cells."""
