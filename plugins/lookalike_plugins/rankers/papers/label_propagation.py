"""Independent and correlated probabilistic label propagation (Li, Dai, Xu and Er)."""

import numpy as np

from lookalike_plugins.rankers.papers.manifold import Manifold
from lookalike_plugins.rankers.papers.region_labels import RegionLabels
from lookalike_server.api import FeatureBatch, Floats, Model, Query
from lookalike_server.api.graph import Graph, propagate


class Iplp(Manifold):
    """Independent probabilistic label propagation: each kind of region in the examples spreads over a graph."""

    name = "iplp"
    needs_regions = True

    def models(self) -> list[Model]:
        return [RegionLabels()]

    def score(self, query: Query, graph: Graph, positives: FeatureBatch, negatives: FeatureBatch) -> Floats:
        from scipy.spatial.distance import cdist

        labels = query.fitted[RegionLabels.name].encode(FeatureBatch.join(positives, negatives)).astype(np.float64)
        y = self.seeds(labels, self.signs(positives, negatives))
        # Propagation is linear, so one column for each judged image does the work of one for each label.
        f = propagate(graph, np.eye(graph.shape[0], len(y)), self.options.alpha, self.options.steps) @ y
        to_positives, to_negatives = np.split(cdist(f, f[: len(y)]), [len(positives)], axis=1)
        scores: Floats = to_negatives.sum(axis=1) / max(len(negatives), 1) - to_positives.mean(axis=1)
        return scores

    def seeds(self, labels: Floats, signs: Floats) -> Floats:
        """The judged images' rows of Y. labels: (judged, labels). signs: (judged,)."""
        return signs[:, None] * labels


class Cplp(Iplp):
    """Correlated probabilistic label propagation: as `iplp`, but an image's rarer labels count for more."""

    name = "cplp"

    def seeds(self, labels: Floats, signs: Floats) -> Floats:
        """The paper takes the differences after propagating, which comes to the same."""
        by_frequency = labels[:, np.argsort(signs @ labels, kind="stable")]
        omega = 1 - np.exp(-by_frequency.cumsum(axis=1))
        return super().seeds(np.diff(omega, axis=1, prepend=0), signs)
