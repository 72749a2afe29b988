"""The items that a search has found, as one value that goes from the index to the reply."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from PIL.Image import Image

from lookalike_server.api.features import Array, FeatureBatch, Floats, Indices, RegionBatch
from lookalike_server.api.records import Item


class ItemSource(Protocol):
    """Reads from a search's snapshot."""

    def vectors(self, keys: Indices) -> Floats: ...

    def regions(self, keys: Indices) -> RegionBatch | None: ...

    def items(self, keys: Indices) -> list[Item]: ...

    def arrays(self, keys: Indices, name: str, make: bool = True) -> list[Array | None]: ...

    def pictures(self, keys: Indices) -> list[Image | None]: ...


class Candidates(FeatureBatch):
    """Stored items with their features. keys, scores: (candidates,); a higher score is better.

    The scores are those of the step before: closeness to a probe for a ranker, and the ranker's for a reranker.
    What it was not made with is read when first asked for, so `take` the ones that matter first.
    A backend leaves `source` to the engine.
    """

    keys: Indices
    scores: Floats
    _vectors: Floats | None
    _regions: RegionBatch | None
    _source: ItemSource

    def __init__(
        self,
        vectors: Floats | None = None,
        regions: RegionBatch | None = None,
        *,
        keys: Indices,
        scores: Floats | None = None,
        source: ItemSource | None = None,
    ) -> None:
        # `dataclasses.replace` passes only the fields of a `FeatureBatch`.
        scores = np.zeros(len(keys)) if scores is None else scores
        vars(self).update(keys=keys, scores=scores, _vectors=vectors, _regions=regions, _source=source)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def vectors(self) -> Floats:
        if self._vectors is None:
            self._vectors = self._source.vectors(self.keys)
        return self._vectors

    @property
    def regions(self) -> RegionBatch | None:
        if self._regions is None and self._source:
            self._regions = self._source.regions(self.keys)
        return self._regions

    @property
    def items(self) -> list[Item]:
        """Each one's id, metadata and facts about its picture."""
        return self._source.items(self.keys)

    def arrays(self, name: str, *, make: bool = True) -> list[Array | None]:
        """Each one's array of this name, or None. A reranker's that is not stored is made, unless `make` is false."""
        return self._source.arrays(self.keys, name, make)

    def pictures(self) -> list[Image | None]:
        """Each one's working copy, upright and in RGB, or None if it has none."""
        return self._source.pictures(self.keys)

    def take(self, items: Indices) -> "Candidates":
        vectors = None if self._vectors is None else self._vectors[items]
        regions = None if self._regions is None else self._regions.take(items)
        return Candidates(vectors, regions, keys=self.keys[items], scores=self.scores[items], source=self._source)

    def scored(self, scores: Floats) -> "Candidates":
        return Candidates(self._vectors, self._regions, keys=self.keys, scores=scores, source=self._source)

    def read_from(self, source: ItemSource) -> "Candidates":
        return Candidates(self._vectors, self._regions, keys=self.keys, scores=self.scores, source=source)

    @staticmethod
    def concatenate(parts: Sequence["Candidates"]) -> "Candidates":
        """Puts one or more of the same search end to end."""
        if len(parts) == 1:
            return parts[0]
        vectors = [part._vectors for part in parts if part._vectors is not None]
        regions = [part._regions for part in parts if part._regions is not None]
        return Candidates(
            np.concatenate(vectors) if len(vectors) == len(parts) else None,
            RegionBatch.join(regions) if len(regions) == len(parts) else None,
            keys=np.concatenate([part.keys for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            source=parts[0]._source,
        )
