"""Manifold ranking on a candidate set (Li, Dai, Xu and Er)."""

import math

import numpy as np
from pydantic import Field

from lookalike_plugins.rankers.probing import around, centre, spread
from lookalike_server.api import FeatureBatch, Floats, Measure, Probe, Query, Ranker, Ranking
from lookalike_server.api.graph import Graph, kth_best, neighbour_graph, normalised, propagate

_POOL = 400
# At most this many positives, and as many negatives, become vertices.
_MOST_JUDGED = 250
# The pool's items outside the candidate set are represented by a sample of this size.
_OUTSIDERS = 48


class Manifold(Ranker):
    """Manifold ranking: scores spread from the examples over a graph of their neighbours."""

    name = "manifold"
    measure = "ufm"
    suggest = "top"

    class Options(Ranker.Options):
        neighbours: int = Field(default=100, ge=1, le=500, description="How many nearest each image is linked to.")
        candidates: int = Field(default=50, ge=1, le=500, description="How many nearest each positive brings in.")
        max_candidates: int = Field(default=150, ge=1, le=1000, description="How many they bring in between them.")
        sigma: float = Field(default=2, ge=0.01, le=100, description="σ, as a multiple of the mean distance.")
        alpha: float = Field(default=0.99, ge=0, lt=1, description="α: the share of a score that is passed on.")
        steps: int = Field(default=50, ge=1, le=200, description="How many times scores are passed on.")
        negative_weight: float = Field(default=0.5, ge=0, le=1, description="γ: how much the negatives count.")

    options: Options

    def probes(self, query: Query) -> list[Probe]:
        options = self.options
        pool = max(_POOL, 2 * max(options.neighbours, options.candidates, options.max_candidates))
        if len(query.positives) == 1:
            return [Probe(query.examples[0], pool)]
        return [Probe(centre(query, 0), pool), *around(query.positives, 16, pool)]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        positives, negatives = spread(query.positives, _MOST_JUDGED), spread(query.negatives, _MOST_JUDGED)
        similarities = query.measure.pairwise(positives, candidates)
        closeness = similarities.mean(axis=0, dtype=np.float64)
        near = (similarities >= kth_best(similarities, self.options.candidates)[:, None]).any(axis=0)
        near &= closeness >= kth_best(closeness[near], self.options.max_candidates)

        vertices = FeatureBatch.join(positives, negatives, candidates.take(np.flatnonzero(near)))
        outsiders = np.flatnonzero(~near)[np.argsort(closeness[~near], kind="stable")]
        stride = max(math.ceil(len(outsiders) / _OUTSIDERS), 1)
        graph = self._graph(query.measure, vertices, candidates.take(outsiders[stride // 2 :: stride]), stride)

        # Rounding makes equal items tie, though their sums ran in different orders.
        inside = self.score(query, graph, positives, negatives)[len(positives) + len(negatives) :].astype(np.float32)
        scores = closeness - closeness.max() + inside.min() - 1
        scores[near] = inside
        return Ranking(scores)

    def score(self, query: Query, graph: Graph, positives: FeatureBatch, negatives: FeatureBatch) -> Floats:
        """(vertices,), which are the positives, the negatives and then the candidate set."""
        y = np.zeros(graph.shape[0])
        y[: len(positives) + len(negatives)] = self.signs(positives, negatives)
        return propagate(graph, y, self.options.alpha, self.options.steps)

    def signs(self, positives: FeatureBatch, negatives: FeatureBatch) -> Floats:
        """1 for each positive, then −γ for each negative."""
        return np.repeat([1, -self.options.negative_weight], [len(positives), len(negatives)])

    def _graph(self, measure: Measure, vertices: FeatureBatch, outsiders: FeatureBatch, stride: int) -> Graph:
        """The part of the pool's neighbour graph that joins the vertices. An outsider stands for `stride` items."""
        similarities = measure.pairwise(vertices, vertices)
        outside = np.repeat(measure.pairwise(vertices, outsiders), stride, axis=1)
        pairs = np.concatenate([similarities[~np.eye(len(vertices), dtype=bool)], outside.ravel()])
        sigma = self.options.sigma * float(measure.distances(pairs).mean(dtype=np.float64)) or 1.0

        def weigh(linked: Floats) -> Floats:
            return np.exp(-((measure.distances(linked) / sigma) ** 2) / 2)

        return normalised(neighbour_graph(similarities, self.options.neighbours, weigh, outside))
