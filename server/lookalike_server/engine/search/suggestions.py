"""Chooses the hits that are most worth judging next."""

import numpy as np

from lookalike_server.api import Floats, Indices, Query, unit

POOL = 150
_COST_OF_RANK = 0.003


def informative(unjudged: Floats, query: Query, count: int) -> Indices:
    """Picks in turn the good hit that is least like anything judged or picked. unjudged: vectors, best first."""
    vectors = unit(unjudged)
    closest = (vectors @ unit(np.concatenate([query.positives.vectors, query.negatives.vectors])).T).max(axis=1)
    # The more that were judged wrong, the fewer relevant items there must be, and the nearer the top to look.
    wrong_per_right = (len(query.irrelevant) + 3) / (len(query.relevant) + 3)
    rank_cost = _COST_OF_RANK * min(max(wrong_per_right, 1 / 2), 4) * np.arange(len(vectors))
    picks = []
    for _ in range(min(count, len(vectors))):
        picks.append(int((closest + rank_cost).argmin()))
        closest = np.maximum(closest, vectors @ vectors[picks[-1]])
        closest[picks[-1]] = np.inf
    return np.array(picks, np.int64)
