"""Where to look for candidates when there are several examples and judgements."""

import numpy as np

from lookalike_server.api import FeatureBatch, Features, Floats, Probe, Query, unit


def centre(query: Query, negative_weight: float) -> Features:
    """The positives' mean, pushed away from the negatives' mean."""

    def mean(batch: FeatureBatch) -> Floats:
        middle: Floats = _as_measured(query, batch).mean(axis=0)
        return middle

    towards = mean(query.positives)
    if not len(query.negatives):
        return Features(towards)
    return Features(towards + negative_weight / (1 - min(negative_weight, 0.999)) * (towards - mean(query.negatives)))


def between(query: Query) -> list[Features]:
    """The examples' mean, and a point a quarter of the way from it to each.

    What holds all the examples is often near none of them, and seldom equally far from each.
    """
    vectors = _as_measured(query, query.examples)
    middle = vectors.mean(axis=0)
    return [Features(middle), *(Features(middle + (vector - middle) / 4) for vector in vectors)]


def around(batch: FeatureBatch, most: int, pool: int) -> list[Probe]:
    """Shares a pool among up to `most` of the items. They probe by vector, so regions are matched once, in ranking."""
    vectors = spread(batch, most).vectors
    return [Probe(Features(vector), pool // len(vectors)) for vector in vectors]


def spread(batch: FeatureBatch, count: int) -> FeatureBatch:
    """Up to `count` items that cover the batch: the first, then each time the farthest from those chosen."""
    if len(batch) <= count:
        return batch
    vectors = unit(batch.vectors)
    chosen, closest = [0], vectors @ vectors[0]
    while len(chosen) < count:
        chosen.append(int(closest.argmin()))
        closest = np.maximum(closest, vectors @ vectors[chosen[-1]])
    return batch.take(np.array(chosen))


def _as_measured(query: Query, batch: FeatureBatch) -> Floats:
    return unit(batch.vectors) if query.measure.metric == "cosine" else batch.vectors
