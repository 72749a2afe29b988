"""From a query to a page of hits: ranks, lifts copies, thins out, pages, suggests and explains."""

from collections.abc import Iterator
from itertools import islice, tee

import numpy as np

from lookalike_server.api import Indices, Query, Ranker, View
from lookalike_server.api.filters import identity
from lookalike_server.engine.copies.matching import CopyCollapser
from lookalike_server.engine.search.copies_first import with_copies_first
from lookalike_server.engine.search.examples import resolve
from lookalike_server.engine.search.explanation import explained
from lookalike_server.engine.search.ordering import Ordering
from lookalike_server.engine.search.ranking import rank
from lookalike_server.engine.search.request import Hit, Search
from lookalike_server.engine.search.retrieval import Retriever
from lookalike_server.engine.search.suggestions import informative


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
    ordering = Ordering(retriever, query, -np.inf if search.min_similarity is None else search.min_similarity)
    stop = search.offset + search.limit
    ordered, again = tee(
        _thinned(ordering.hits(relevant[:0] if search.unjudged_only else relevant, pool, stop), search, view)
    )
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


def _thinned(hits: Iterator[Hit], search: Search, view: View) -> Iterator[Hit]:
    """Keeps the best hit of each group, and of each set of copies."""
    groups: set[object] = set()
    collapser = CopyCollapser(view) if search.collapse_copies else None
    for hit in hits:
        value = hit.item.fields.get(search.group_by)
        group = None if value is None else identity(value)
        if group in groups or (collapser and not collapser.is_new(hit.item, hit.key)):
            continue
        if group is not None:
            groups.add(group)
        yield hit
