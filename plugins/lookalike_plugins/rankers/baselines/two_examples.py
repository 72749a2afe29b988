"""The usual ways to search with examples of different things."""

import numpy as np

from lookalike_plugins.rankers.baselines.baseline import Baseline
from lookalike_plugins.rankers.baselines.recommendation import AverageVector
from lookalike_server.api import FeatureBatch, Probe, Query, Ranking, unit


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
