"""From a query to a page of hits: ranks, lifts copies, thins out, pages, suggests and explains."""

from itertools import islice, tee

import numpy as np

from lookalike_server.api import Indices, Query, Ranker
from lookalike_server.engine.search.copies_first import with_copies_first
from lookalike_server.engine.search.examples import resolve
from lookalike_server.engine.search.explanation import explained
from lookalike_server.engine.search.ordering import Ordering
from lookalike_server.engine.search.ranking import rank
from lookalike_server.engine.search.request import Hit, Search
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.search.suggestions import informative
from lookalike_server.engine.search.thinning import Thinner


def finish(
    search: Search, ranker: Ranker, query: Query, retriever: Retriever, relevant: Indices
) -> tuple[list[Hit], list[Hit]]:
    """The hits and the suggestions."""
    view = retriever.view
    pool = rank(ranker, query, retriever)
    if ranker.copies_first and len(search.like) == 1:
        pool = with_copies_first(pool, search.like[0], query, retriever)
    if (where := retriever.where) is not None:
        relevant = relevant[[where.matches(item.fields) for item in view.items(relevant)]]
    least = -np.inf if search.min_similarity is None else search.min_similarity
    ordering = Ordering(retriever, query, least, Thinner(search, view))
    stop = search.offset + search.limit
    ordered, again = tee(ordering.hits(relevant[:0] if search.unjudged_only else relevant, pool, stop))
    hits = list(islice(ordered, search.offset, stop))

    judged = set(relevant.tolist())
    unjudged = (hit for hit in again if hit.key not in judged)
    if not search.suggestions or (search.suggest or ranker.suggest) == "top":
        suggestions = list(islice(unjudged, search.suggestions))
    elif pool.suggested is not None:
        suggestions = ordering.read(pool, np.searchsorted(pool.keys, pool.suggested))[: search.suggestions]
    else:
        suggestions = informative(unjudged, query, view, search.suggestions)

    if search.explain:
        keys = view.find(search.example_ids)
        examples = [resolve([example], keys, view) for example in search.examples]
        hits, suggestions = (explained(found, query, examples, ranker, retriever) for found in (hits, suggestions))
    return hits, suggestions
