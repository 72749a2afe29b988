"""Lifts near-duplicates of the example. Features alone miss some small or blurred ones."""

import numpy as np

from lookalike_server.api import Candidates, Query, Reranker, Reranking
from lookalike_server.api.signatures import copies_of

_MOST_SIMILAR = 200


class Copies(Reranker):
    """Puts the identical, resized and recompressed copies of a single example first."""

    name = "copies"
    depth = None

    def rerank(self, query: Query, candidates: Candidates) -> Reranking | None:
        original = query.given[0].item if len(query.examples) == 1 else None
        if original is None or original.picture is None:
            return None
        places = np.argsort(-query.measure.pairwise(query.examples, candidates)[0], kind="stable")[:_MOST_SIMILAR]
        items = candidates.take(places).items
        identical = [place for place, item in enumerate(items) if item.digest == original.digest]
        alike = copies_of(original.picture, [item.picture for item in items]).tolist()
        if not (copies := list(dict.fromkeys([*identical, *alike]))):
            return None
        # Equal files tie.
        steps: dict[bytes, int] = {}
        behind = np.array([steps.setdefault(items[copy].digest, len(steps)) for copy in copies])
        scores = candidates.scores.astype(np.float64)
        scores[places[copies]] = max(scores.max(), 1) + 1e-3 * (len(steps) - behind)
        return Reranking(scores)
