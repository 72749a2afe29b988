"""The contract for comparing features."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from lookalike_server.api.features import FeatureBatch, Features, Floats
from lookalike_server.api.plugin import Plugin
from lookalike_server.api.records import Metric


class Measure(Plugin, ABC):
    """Says how close items are to a query. Higher is always closer."""

    metric: ClassVar[Metric] = "cosine"
    """The index metric of collections whose preset has this measure."""

    follows_metric: ClassVar[bool] = False
    """Whether it orders items exactly as `metric` does. If not, it re-ranks what the index finds."""

    needs_regions: ClassVar[bool] = False

    @abstractmethod
    def similarities(self, query: Features, items: FeatureBatch) -> Floats:
        """Returns (items,). An item's value must not depend on the other items."""

    def pairwise(self, queries: FeatureBatch, items: FeatureBatch) -> Floats:
        """Returns (queries, items). Override it where many queries at once can be faster."""
        rows = [self.similarities(query, items) for query in queries]
        return np.array(rows).reshape(len(queries), len(items))

    def from_index(self, scores: Floats) -> Floats | None:
        """With `follows_metric`, the similarities that the index's scores stand for, or None to have them computed.

        The scores are cosines, or minus the squared distances.
        """
        return None

    def distances(self, similarities: Floats) -> Floats:
        """The distances that these similarities stand for, for rankers that build a graph."""
        return np.maximum(1 - similarities, 0)
