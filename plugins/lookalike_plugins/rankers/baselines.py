"""What vector databases offer, as rankers, so that `lookalike eval` can run them on the same features.

Their probes are generous, so that none loses a comparison by missing an item that it would have scored well.
"""

import numpy as np

from lookalike_plugins.rankers.probing import centre
from lookalike_server.api import (
    FeatureBatch,
    Features,
    Floats,
    Probe,
    Query,
    Ranker,
    Ranking,
    Reason,
    RefusalError,
    hookimpl,
    unit,
)

# Enough candidates where a probe's order is already the ranker's.
_BEST = 300
_EVERYTHING = 20_000


class Baseline(Ranker):
    suggest = "top"

    def probes(self, query: Query) -> list[Probe]:
        """Every item, or in a large collection the 20,000 around the positives."""
        return [Probe(centre(query, negative_weight=0), _EVERYTHING)]

    def refusal(self, why: str) -> RefusalError:
        return RefusalError(Reason.UNSUPPORTED_QUERY, f"The baseline '{self.name}' {why}")


class AverageVector(Baseline):
    """Baseline, as in Qdrant: similarity to twice the positives' mean less the negatives' mean."""

    name = "average_vector"

    def _target(self, query: Query) -> Features:
        if query.measure.needs_regions:
            raise self.refusal(f"averages vectors, and '{query.measure.name}' compares regions. Use another measure.")
        return centre(query, negative_weight=0.5)

    def probes(self, query: Query) -> list[Probe]:
        return [Probe(self._target(query), _BEST)]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        return Ranking(query.measure.similarities(self._target(query), candidates))


class BestScore(Baseline):
    """Baseline, as in Qdrant: similarity to the closest positive; what is closer to a negative comes last."""

    name = "best_score"

    def probes(self, query: Query) -> list[Probe]:
        if len(query.negatives):
            # They can rule out any number of the positives' neighbours.
            return super().probes(query)
        return [Probe(positive, _BEST) for positive in query.positives]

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
        return [Probe(Features(signs @ unit(examples.vectors)), _BEST)]

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        examples, signs = _signed(query)
        return Ranking(signs @ query.measure.pairwise(examples, candidates))


def _signed(query: Query) -> tuple[FeatureBatch, Floats]:
    positives, negatives = query.positives, query.negatives
    return FeatureBatch.join(positives, negatives), np.repeat([1.0, -1.0], [len(positives), len(negatives)])


class MeanVector(AverageVector):
    """Baseline: similarity to the mean of the examples."""

    name = "mean_vector"
    serves = ("all_of",)


class _ExamplesOnly(Baseline):
    serves = ("all_of",)

    def probes(self, query: Query) -> list[Probe]:
        if len(query.unlike):
            raise self.refusal("has no use for `unlike`. Leave that out, or use another ranker.")
        return super().probes(query)


class WorstSimilarity(_ExamplesOnly):
    """Baseline, as in FiftyOne: similarity to the farthest example. It learns nothing from judgements."""

    name = "worst_similarity"

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        similarities = query.measure.pairwise(query.examples, candidates)
        return Ranking(similarities.min(axis=0), example_scores=similarities)


class MaxSim(_ExamplesOnly):
    """Baseline, as in Qdrant: each example region's best cosine to an item's regions, summed.
    It learns nothing from judgements.
    """

    name = "maxsim"
    needs_regions = True

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        sought, offered = query.examples.regions, candidates.regions
        assert sought is not None
        assert offered is not None
        # Dividing the products spares a unit-length copy of every region in the collection.
        lengths = np.sqrt(np.einsum("ij,ij->i", offered.vectors, offered.vectors))
        cosines = unit(sought.vectors) @ offered.vectors.T / np.where(lengths > 0, lengths, 1)
        best = np.maximum.reduceat(cosines, offered.starts, axis=1)  # (example regions, candidates)
        by_example = np.add.reduceat(best, sought.starts, axis=0)
        return Ranking(by_example.sum(axis=0), example_scores=by_example)


@hookimpl
def lookalike_rankers() -> list[type[Ranker]]:
    return [AverageVector, BestScore, SumScores, MeanVector, WorstSimilarity, MaxSim]
