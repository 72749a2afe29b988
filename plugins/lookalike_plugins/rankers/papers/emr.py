"""Efficient manifold ranking (Xu and others)."""

import numpy as np
from pydantic import Field

from lookalike_plugins.rankers.papers.anchors import AnchorGraph, anchor_scores, item_scores
from lookalike_plugins.rankers.probing import around, centre
from lookalike_server.api import FeatureBatch, Features, Floats, Probe, Query, Ranker, Ranking

_PROBED_ANCHORS = 32
_NEAR_AN_ANCHOR = 60
_NEAR_THE_EXAMPLES = 300
# So far below any float32 that it only orders the items that score 0.
_NEGLIGIBLE = 1e-100


class Emr(Ranker):
    """Efficient manifold ranking: scores spread over the whole collection, through a few anchors."""

    name = "emr"
    serves = ("like", "all_of")

    class Options(Ranker.Options):
        negative_weight: float = Field(default=0.5, ge=0, le=1, description="γ: how much the negatives count.")
        unit_length: bool = Field(default=True, description="Scale vectors to length 1 first, as cosine does.")

    options: Options

    def models(self) -> list[AnchorGraph]:
        return [AnchorGraph(self.options.unit_length)]

    def probes(self, query: Query) -> list[Probe]:
        """An item's score is a blend of its anchors', so the best items lie round the best anchors."""
        best = np.argsort(-self.combine(self._anchor_scores(query)), kind="stable")[:_PROBED_ANCHORS]
        anchors = query.fitted[self.models()[0].name].arrays["anchors"][best].astype(np.float32)
        return [
            *(Probe(Features(anchor), _NEAR_AN_ANCHOR) for anchor in anchors),
            *around(query.positives, 8, _NEAR_THE_EXAMPLES),
            Probe(centre(query, 0), _NEAR_THE_EXAMPLES),
        ]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        encoded = query.fitted[self.models()[0].name].encode(candidates)
        scores = item_scores(self._anchor_scores(query), encoded).astype(np.float32).astype(np.float64)
        if not scores.all():
            # No path leads to some items: the graph is in pieces.
            scores += _NEGLIGIBLE * query.measure.pairwise(query.examples, candidates).astype(np.float64)
        return Ranking(self.combine(scores), scores if query.mode == "all_of" else None)

    def combine(self, scores: Floats) -> Floats:
        """(examples, items) to (items,)."""
        total: Floats = scores.sum(axis=0)
        return total

    def _anchor_scores(self, query: Query) -> Floats:
        """(examples, anchors). The examples share the judgements equally, so that the sum counts each once."""
        fitted = query.fitted[self.models()[0].name]
        examples = len(query.examples)
        judged = np.repeat([1, -self.options.negative_weight], [len(query.relevant), len(query.negatives)])
        y = np.hstack([np.eye(examples), np.tile(judged / examples, (examples, 1))])
        return anchor_scores(fitted.arrays, fitted.encode(FeatureBatch.join(query.positives, query.negatives)), y)
