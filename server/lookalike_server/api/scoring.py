"""Exact closeness, by which backends order what their indexes find. Higher is closer: cosine, or −distance²."""

import numpy as np

from lookalike_server.api.backend import Reader
from lookalike_server.api.cancellation import checkpoint
from lookalike_server.api.candidates import Candidates, ItemSource
from lookalike_server.api.features import Floats, Indices
from lookalike_server.api.records import Metric

# Scores that agree to this many digits tie.
_DIGITS = 12
_TINY = 1e-300
_IDS_AT_ONCE = 1024
MOST_VECTORS = 4096


def exact_scores(metric: Metric, vectors: Floats, probe: Floats) -> Floats:
    # Unlike a matrix product, `vecdot` gives a row the same last bits wherever it stands.
    vectors, probe = vectors.astype(np.float64), probe.astype(np.float64)
    if metric == "cosine":
        lengths = np.sqrt(np.vecdot(vectors, vectors) * probe.dot(probe))
        cosines: Floats = np.vecdot(vectors, probe) / np.maximum(lengths, _TINY)
        return cosines.round(_DIGITS)
    vectors -= probe
    fractions, exponents = np.frexp(-np.vecdot(vectors, vectors))
    rounded: Floats = np.ldexp(fractions.round(_DIGITS), exponents)
    return rounded


def best(snapshot: Reader, keys: Indices, scores: Floats, k: int, vectors: Floats | None = None) -> Candidates:
    """The k of highest score. Their vectors are read unless they are given, or would take much memory."""
    order = best_first(snapshot, keys, scores, k)
    keys = keys[order]
    if vectors is not None:
        vectors = vectors.take(order, axis=0)
    elif len(keys) <= MOST_VECTORS:
        vectors = snapshot.vectors(keys)
    return Candidates(vectors, keys=keys, scores=scores[order])


def best_first(source: Reader | ItemSource, keys: Indices, scores: Floats, k: int) -> Indices:
    """The places of the k highest scores. Ids are read only to break ties among them."""
    losses = -scores
    order = losses.argsort()
    losses = losses[order]
    same = (losses[1:] == losses[:-1]).nonzero()[0]
    if len(same) and len(same := same[losses[same] <= losses[min(k, len(order)) - 1]]):
        tied = np.union1d(same, same + 1)
        ids: list[str] = []
        for start in range(0, len(tied), _IDS_AT_ONCE):
            checkpoint()
            ids += [item.id for item in source.items(keys[order[tied[start : start + _IDS_AT_ONCE]]])]
        settled = sorted(zip(losses[tied].tolist(), ids, order[tied].tolist(), strict=True))
        order[tied] = [place for _, _, place in settled]
    return order[:k]


def nothing(dimensions: int) -> Candidates:
    return Candidates(np.empty((0, dimensions), np.float32), keys=np.empty(0, np.int64), scores=np.empty(0))
