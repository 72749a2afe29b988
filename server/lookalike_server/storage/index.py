"""What a view asks of a vector index."""

from typing import Protocol

from lookalike_server.api import Floats, Indices
from lookalike_server.storage.reader import LmdbReader


class VectorIndex(Protocol):
    """A cache of one collection's vectors. Views of any revision share it, from many threads."""

    def nearest(
        self, snapshot: LmdbReader, probes: Floats, k: int, among: Indices | None, *, exact: bool
    ) -> list[Indices]:
        """As `View.nearest`, among the given ascending keys or else the whole snapshot; never among none."""

    def vectors(self, keys: Indices) -> Floats | None:
        """The vectors exactly as stored, if all are at hand."""
