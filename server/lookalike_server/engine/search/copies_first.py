"""Lifts the copies of a single example above all else. Features alone miss some small or blurred ones."""

from dataclasses import replace

import numpy as np

from lookalike_server.api import Query
from lookalike_server.api.signatures import copies_of
from lookalike_server.engine.search.ranking import Scored
from lookalike_server.engine.search.request import Example, Upload
from lookalike_server.engine.search.retrieval import Retriever

_MOST_SIMILAR = 200


def with_copies_first(pool: Scored, example: Example | Upload, query: Query, retriever: Retriever) -> Scored:
    view = retriever.view
    if isinstance(example, Upload):
        original = example.item
    else:
        assert query.examples.keys is not None
        (original,) = view.items(query.examples.keys)
    if original is None or original.picture is None or not len(pool.keys):
        return pool
    places = np.argsort(-retriever.similarities(query.examples, pool.keys)[0], kind="stable")[:_MOST_SIMILAR]
    items = view.items(pool.keys[places])
    same_file = [place for place, item in enumerate(items) if item.digest == original.digest]
    copies = list(dict.fromkeys([*same_file, *copies_of(original.picture, [item.picture for item in items]).tolist()]))
    if not copies:
        return pool
    # Equal files tie.
    steps: dict[bytes, int] = {}
    behind = np.array([steps.setdefault(items[copy].digest, len(steps)) for copy in copies])
    scores = pool.scores.copy()
    scores[places[copies]] = max(scores.max(), 1) + 1e-3 * (len(steps) - behind)
    return replace(pool, scores=scores)
