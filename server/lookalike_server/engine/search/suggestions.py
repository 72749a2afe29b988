"""Chooses the hits that are most worth judging next."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from lookalike_server.api import FeatureBatch, Query, View, unit
from lookalike_server.engine.items import key_array
from lookalike_server.engine.search.request import Hit

_POOL = 150
_COST_OF_RANK = 0.003


def informative(unjudged: Iterable[Hit], query: Query, view: View, count: int) -> list[Hit]:
    """Picks in turn the good hit that is least like anything judged or picked."""
    best = list(islice(unjudged, max(_POOL, count)))
    if not best:
        return []
    vectors = unit(view.vectors(key_array([hit.key for hit in best])))
    known = unit(FeatureBatch.join(query.positives, query.negatives).vectors)
    closest = (vectors @ known.T).max(axis=1)
    # The more that were judged wrong, the fewer relevant items there must be, and the nearer the top to look.
    wrong_per_right = (len(query.irrelevant) + 3) / (len(query.relevant) + 3)
    rank_cost = _COST_OF_RANK * np.clip(wrong_per_right, 1 / 2, 4) * np.arange(len(best))
    picks = []
    for _ in range(min(count, len(best))):
        picks.append(int((closest + rank_cost).argmin()))
        closest = np.maximum(closest, vectors @ vectors[picks[-1]])
        closest[picks[-1]] = np.inf
    return [best[pick] for pick in picks]
