"""The protocol for the same thing: each query, which is not stored, is sought among the items."""

import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lookalike import Collection, Hits, LookalikeError, Vector
from lookalike.errors import invalid
from lookalike_server.api import Reason
from lookalike_server.evaluation.methods import Method
from lookalike_server.evaluation.metrics import average_precision
from lookalike_server.evaluation.protocols.base import DEPTH, Axes, Examples, Protocol, Trial


class Queries(Protocol):
    """An item that shares a label with the query is right. A query with no right item counts only in "falsely"."""

    name = "queries"
    default_queries = 1000
    axes: ClassVar = {"found-by-k": Axes("k", "queries with a right item among the first k")}

    def baselines(self) -> list[Method]:
        return [Method("average_vector")]

    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        ids = sorted(self.data.queries)
        if len(ids) < 2:
            raise invalid(
                f"The protocol queries needs at least two queries, and {self.data.path} gives {len(ids)}. Mark each "
                "row as query or item in a `role` column of labels.csv, or in `roles` of an .npz, or raise --subset."
            )
        return [(ids[n],) for n in random.permutation(len(ids))[:count]]

    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial:
        query, sought = self.data.queries[examples[0]]
        like = Path(str(query.image)) if query.vector is None else Vector(query.vector)
        arguments: dict[str, Any] = {**self._arguments(method), "like": like, "limit": DEPTH}
        started = time.perf_counter()
        hits = collection.search(**arguments)
        seconds = time.perf_counter() - started

        def right(found: Hits) -> list[bool]:
            return [not sought.isdisjoint(self.labels[hit.id]) for hit in found]

        figures, curves = dict[str, float](), {}
        if answers := sum(count for labels, count in self._label_sets.items() if labels & sought):
            found = (np.arange(DEPTH) >= [*right(hits), *[False] * DEPTH, True].index(True)).astype(float)
            figures = {"top-1": found[0], "mAP": average_precision(right(hits), answers, DEPTH)}
            curves = {"found-by-k": found}
        if (verified := _verified_only(collection, arguments, hits.rerankers)) is not None:
            if answers:
                figures["verified"] = any(right(verified)[:1])
            figures["falsely"] = not all(right(verified))
        return Trial(figures, curves, [seconds])

    @cached_property
    def _label_sets(self) -> Counter[frozenset[str]]:
        return Counter(self.labels.values())


def _verified_only(collection: Collection, arguments: dict[str, Any], rerankers: list[str]) -> Hits | None:
    """None if none of the method's rerankers verifies. They are named, or a baseline would borrow the preset's."""
    if not rerankers:
        return None
    named: dict[str, Any] = {**arguments, "rerank": rerankers}
    try:
        return collection.search(**named, verified_only=True)
    except LookalikeError as error:
        if error.reason != Reason.UNSUPPORTED_QUERY:
            raise
        return None
