"""Measures on whole-image vectors.

They work in float64 and round to float32, so that equal vectors tie exactly wherever they are in a batch.
"""

from typing import ClassVar, Literal

import numpy as np

from lookalike_server.api import FeatureBatch, Features, Floats, Measure, unit


class PairwiseMeasure(Measure):
    """Defines `similarities` by `pairwise`."""

    def similarities(self, query: Features, items: FeatureBatch) -> Floats:
        row: Floats = self.pairwise(FeatureBatch.of([query]), items)[0]
        return row


class Cosine(PairwiseMeasure):
    """The cosine of the angle between two vectors, from -1 to 1."""

    name = "cosine"
    follows_metric = True

    def pairwise(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        vectors = items.vectors.astype(np.float64)
        lengths = np.sqrt(np.vecdot(vectors, vectors))
        cosines: Floats = unit(queries.vectors.astype(np.float64)) @ vectors.T / np.where(lengths > 0, lengths, 1)
        return cosines.astype(np.float32)

    def from_index(self, scores: Floats) -> Floats:
        return scores.astype(np.float32)

    def distances(self, similarities: Floats) -> Floats:
        """The straight-line distance between the unit vectors."""
        return np.sqrt(np.maximum(2 - 2 * similarities, 0))


class _Distance(PairwiseMeasure):
    metric = "l2"
    norm: ClassVar[Literal["cityblock", "euclidean"]]

    def pairwise(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        # SciPy takes longer to import than the rest of the server takes to start.
        from scipy.spatial.distance import cdist

        return (0 - cdist(queries.vectors, items.vectors, self.norm)).astype(np.float32)

    def distances(self, similarities: Floats) -> Floats:
        return -similarities


class L1(_Distance):
    """Minus the sum of absolute differences between two vectors; 0 is the closest."""

    name = "l1"
    norm = "cityblock"


class L2(_Distance):
    """Minus the straight-line distance between two vectors; 0 is the closest."""

    name = "l2"
    norm = "euclidean"
    follows_metric = True

    def from_index(self, scores: Floats) -> Floats:
        return (0 - np.sqrt(-scores)).astype(np.float32)
