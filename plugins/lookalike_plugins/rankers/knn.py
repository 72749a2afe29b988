"""Plain nearest neighbours."""

import numpy as np
from pydantic import Field

from lookalike_plugins.rankers.probing import around, between, centre
from lookalike_server.api import FeatureBatch, Probe, Query, Ranker, Ranking

_POOL = 1000


class Knn(Ranker):
    """Nearest neighbours: mean similarity to the positives, less a share of that to the negatives.

    The examples of `all_of` count as one positive, whose similarity is the worst of theirs.
    """

    name = "knn"
    serves = ("like", "all_of")

    class Options(Ranker.Options):
        negative_weight: float = Field(default=0.5, ge=0, le=1, description="How much the negatives count.")

    options: Options

    def keeps_index_order(self, query: Query) -> bool:
        return len(query.examples) == 1 and not (query.unlike or query.relevant or query.irrelevant)

    def probes(self, query: Query) -> list[Probe]:
        pool = _POOL // 2 if query.measure.needs_regions else _POOL
        probes = [Probe(centre(query, self.options.negative_weight), pool)]
        if query.mode == "all_of":
            blends = between(query)
            probes += [Probe(blend, pool // len(blends)) for blend in blends]
        # Under cosine the score is the cosine to the centre; other measures peak near the positives too.
        if query.measure.name != "cosine":
            probes += around(query.positives, 8, pool)
        return probes

    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        similarities = query.measure.pairwise(query.positives, candidates)
        if query.mode == "all_of":
            to_examples, to_relevant = np.split(similarities, [len(query.examples)])
            similarities = np.vstack([to_examples.min(axis=0), to_relevant])
        scores = similarities.mean(axis=0, dtype=float)
        if len(query.negatives):
            scores -= self.options.negative_weight * query.measure.pairwise(query.negatives, candidates).mean(
                axis=0, dtype=float
            )
        return Ranking(scores)


class UfmKnn(Knn):
    """Nearest neighbours by unified feature matching, which compares regions."""

    name = "ufm"
    measure = "ufm"
    needs_regions = True
