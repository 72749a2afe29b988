"""The items that a search has found, as one value that goes from the index to the reply."""

from dataclasses import dataclass, field
from typing import Protocol

from PIL.Image import Image

from lookalike_server.api.features import Array, FeatureBatch, Floats, Indices
from lookalike_server.api.records import Item


class ItemSource(Protocol):
    """Reads from a search's snapshot, each thing at most once."""

    def items(self, keys: Indices) -> list[Item]: ...

    def arrays(self, keys: Indices, name: str) -> list[Array | None]: ...

    def pictures(self, keys: Indices) -> list[Image | None]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidates(FeatureBatch):
    """Stored items with their features. keys, scores: (candidates,); a higher score is better.

    The scores are those of the step before: the index's for a ranker, and the ranker's for a reranker.
    Items, arrays and pictures are read only when asked for, so `take` the ones that matter first.
    A backend leaves `source` to the engine.
    """

    keys: Indices
    scores: Floats
    source: ItemSource | None = field(default=None, repr=False)

    @property
    def items(self) -> list[Item]:
        """Each one's id, metadata and facts about its picture."""
        return self._source.items(self.keys)

    def arrays(self, name: str) -> list[Array | None]:
        """Each one's array of this name, or None if it has none yet."""
        return self._source.arrays(self.keys, name)

    def pictures(self) -> list[Image | None]:
        """Each one's working copy, upright and in RGB, or None if it has none."""
        return self._source.pictures(self.keys)

    def take(self, items: Indices) -> "Candidates":
        regions = None if self.regions is None else self.regions.take(items)
        vectors = self.vectors.take(items, axis=0)
        return Candidates(vectors, regions, keys=self.keys[items], scores=self.scores[items], source=self.source)

    @property
    def _source(self) -> ItemSource:
        assert self.source is not None, "only the candidates of a search can be read from"
        return self.source
