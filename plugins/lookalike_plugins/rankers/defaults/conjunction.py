"""The default ranker for `all_of`."""

import numpy as np
from pydantic import Field

from lookalike_plugins.rankers.defaults.evidence import Evidence
from lookalike_plugins.rankers.defaults.kernel_ridge import kernel, ridge_weights
from lookalike_plugins.rankers.defaults.profile import Profile, Space
from lookalike_plugins.rankers.probing import around
from lookalike_server.api import FeatureBatch, Features, Floats, Indices, Probe, Query, Ranker, Ranking, unit
from lookalike_server.api.graph import neighbour_graph, smooth

# Candidates to fetch: between all the examples, leaning towards each in turn, and next to each.
_BETWEEN, _LEANING, _OWN = 600, 400, 60
_VERTICES, _NEIGHBOURS, _STEPS = 400, 10, 4
_JUDGEMENT_WEIGHT = 2.0


class Conjunction(Ranker):
    """Finds what holds all the examples: weighs the evidence for each, and goes most by the weakest."""

    name = "conjunction"
    serves = ("all_of",)
    uses_regions = True

    class Options(Ranker.Options):
        strictness: float = Field(
            default=0.5, ge=0.01, le=10, description="High goes by the weakest alone; low, by the mean."
        )
        alpha: float = Field(default=0.5, ge=0, lt=1, description="How much of a score comes from neighbours.")

    options: Options

    def models(self) -> list[Profile]:
        return [Profile()]

    def probes(self, query: Query) -> list[Probe]:
        """The answers are seldom among any example's own neighbours, so most of the search is between them."""
        self._evidence = Evidence(query)
        directions = self._evidence.directions()
        middle = directions.mean(axis=0)
        blends = [(middle, _BETWEEN), *((middle + one / 2, _LEANING // len(directions)) for one in directions)]
        # Only a cosine index can be searched by a direction. An L2 index gets the examples' mean.
        points = query.examples.vectors.mean(axis=0) if query.measure.metric == "l2" else None
        return [
            *(
                [Probe(Features(blend), count) for blend, count in blends]
                if points is None
                else [Probe(Features(points), _BETWEEN + _LEANING)]
            ),
            *(Probe(Features(vector), _OWN) for vector in query.examples.vectors),
            *(around(query.relevant, 4, _LEANING) if len(query.relevant) else []),
        ]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        space = Space.of(query)
        embedded = space.embed(candidates)
        evidence = self._evidence.of(candidates, embedded)
        scores = soft_minimum(evidence, self.options.strictness)
        directions = unit(embedded)
        if len(query.relevant) or len(query.negatives):
            scores += _JUDGEMENT_WEIGHT * _feedback(query, space, directions)
        best = np.argsort(-scores, kind="stable")[:_VERTICES]
        links = neighbour_graph(
            directions[best] @ directions[best].T, _NEIGHBOURS, lambda near: np.maximum(near, 0) ** 3
        )
        scores[best] = smooth((links + links.T).tocsr(), scores[best], self.options.alpha, _STEPS)
        return Ranking(scores, evidence)

    def best_regions(self, query: Query, hits: FeatureBatch) -> Indices | None:
        return None if hits.regions is None else self._evidence.best_regions(hits.regions)


def soft_minimum(scores: Floats, strictness: float) -> Floats:
    """(examples, items) to (items,)."""
    least = scores.min(axis=0).astype(np.float64)
    soft: Floats = least - np.log(np.exp(strictness * (least - scores)).mean(axis=0)) / strictness
    return soft


def _feedback(query: Query, space: Space, directions: Floats) -> Floats:
    """Near 1 for what is like the relevant, and near -1 for what is like the irrelevant and the `unlike`."""
    known = FeatureBatch.join(query.relevant, query.negatives)
    texts = query.kinds[len(query.examples) :] == "text"
    judged = unit(space.embed(known))
    if texts.any():
        # A text stands in as the mean of the candidates that it describes best.
        scores = known.vectors[texts] @ directions.T
        judged[texts] = unit((scores >= np.quantile(scores, 0.95, axis=1, keepdims=True)) @ directions)
    targets = np.repeat([1.0, -1.0], [len(query.relevant), len(query.negatives)])
    return ridge_weights(judged @ judged.T, targets) @ kernel(judged @ directions.T)
