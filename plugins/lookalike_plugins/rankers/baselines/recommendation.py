"""Qdrant's three strategies for recommending from positive and negative examples."""

import numpy as np

from lookalike_plugins.rankers.baselines.baseline import BEST, Baseline
from lookalike_plugins.rankers.probing import centre
from lookalike_server.api import FeatureBatch, Features, Floats, Probe, Query, Ranking, unit


class AverageVector(Baseline):
    """Baseline, as in Qdrant: similarity to twice the positives' mean less the negatives' mean."""

    name = "average_vector"

    def _target(self, query: Query) -> Features:
        if query.measure.needs_regions:
            raise self.refusal(f"averages vectors, and '{query.measure.name}' compares regions. Use another measure.")
        return centre(query, negative_weight=0.5)

    def probes(self, query: Query) -> list[Probe]:
        return [Probe(self._target(query), BEST)]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        return Ranking(query.measure.similarities(self._target(query), candidates))


class BestScore(Baseline):
    """Baseline, as in Qdrant: similarity to the closest positive; what is closer to a negative comes last."""

    name = "best_score"

    def probes(self, query: Query) -> list[Probe]:
        if len(query.negatives):
            # They can rule out any number of the positives' neighbours.
            return super().probes(query)
        return [Probe(positive, BEST) for positive in query.positives]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        positives, negatives = query.positives, query.negatives
        similarities = query.measure.pairwise(FeatureBatch.join(positives, negatives), candidates).astype(float)
        positive = similarities[: len(positives)].max(axis=0)
        if not len(negatives):
            return Ranking(_sigmoid(positive))
        negative = similarities[len(positives) :].max(axis=0)
        return Ranking(np.where(positive > negative, _sigmoid(positive), -_sigmoid(negative)))


def _sigmoid(similarities: Floats) -> Floats:
    """Qdrant's increasing map onto (0, 1)."""
    squashed: Floats = (1 + similarities / (1 + np.abs(similarities))) / 2
    return squashed


class SumScores(Baseline):
    """Baseline, as in Qdrant: the sum of similarities to the positives, less that to the negatives."""

    name = "sum_scores"

    def probes(self, query: Query) -> list[Probe]:
        if query.measure.name != "cosine":
            return super().probes(query)
        # A sum of cosines is proportional to the cosine to the sum of the unit vectors.
        examples, signs = _signed(query)
        return [Probe(Features(signs @ unit(examples.vectors)), BEST)]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        examples, signs = _signed(query)
        return Ranking(signs @ query.measure.pairwise(examples, candidates))


def _signed(query: Query) -> tuple[FeatureBatch, Floats]:
    positives, negatives = query.positives, query.negatives
    return FeatureBatch.join(positives, negatives), np.repeat([1.0, -1.0], [len(positives), len(negatives)])
