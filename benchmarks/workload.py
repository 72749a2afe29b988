"""The items, queries and right answers that every system gets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.synthetic import synthetic
from lookalike import Item

HITS = 20
UNFILTERED = "no filter"
BY_CONTENT = "10% by content"
HALF = "50% at random"
_RANDOM_SHARES = {HALF: 0.5, "1% at random": 0.01, "0.01% at random": 0.0001}
CASES = (UNFILTERED, *_RANDOM_SHARES, BY_CONTENT)
_TUNING_QUERIES = 50
_AT_ONCE = 64

Vectors = NDArray[np.float32]


@dataclass
class Query:
    """At most one filter: a range of the items' random `draw`, or some of their categories."""

    vector: Vectors
    draws: range | None = None
    categories: list[int] | None = None
    nearest: frozenset[int] = frozenset()

    @property
    def where(self) -> dict[str, Any] | None:
        if self.draws:
            return {"draw": {"$gte": self.draws.start, "$lt": self.draws.stop}}
        return {"category": {"$in": self.categories}} if self.categories else None


class Workload:
    """`timed` and `tuning` have queries for each case. Each has its own filter, so that caching one gains nothing."""

    def __init__(self, vectors_file: Path, size: int, queries: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.vectors, self.categories = synthetic(vectors_file, size, seed)
        self._category_count = int(self.categories.max()) + 1
        random = np.random.default_rng([seed, 1])
        self.draws = random.permutation(size).astype(np.int32)
        points, _ = synthetic(vectors_file, _TUNING_QUERIES + queries, seed + 1)
        drawn: dict[str, list[Query]] = {case: [] for case in CASES}
        for start in range(0, len(points), _AT_ONCE):
            batch = points[start : start + _AT_ONCE]
            for point, scores in zip(batch, batch @ self.vectors.T, strict=True):
                for case in CASES:
                    query = self._query(case, point, random)
                    query.nearest = frozenset(best(scores, self.passing(query)))
                    drawn[case].append(query)
        self.tuning = {case: each[:_TUNING_QUERIES] for case, each in drawn.items()}
        self.timed = {case: each[_TUNING_QUERIES:] for case, each in drawn.items()}

    def rows(self) -> Iterator[tuple[int, Vectors, int, int]]:
        """Each item's number, vector, draw and category."""
        return zip(range(self.size), self.vectors, self.draws.tolist(), self.categories.tolist(), strict=True)

    def items(self) -> Iterator[Item]:
        for number, vector, draw, category in self.rows():
            yield Item(str(number), vector=vector, metadata={"draw": draw, "category": category})

    def passing(self, query: Query) -> NDArray[np.bool_] | None:
        if query.draws:
            return (self.draws >= query.draws.start) & (self.draws < query.draws.stop)
        if query.categories:
            return np.isin(np.arange(self._category_count), query.categories)[self.categories]
        return None

    def _query(self, case: str, point: Vectors, random: np.random.Generator) -> Query:
        if case == UNFILTERED:
            return Query(point)
        if case == BY_CONTENT:
            # Chosen without regard to the query, so nine times in ten its own neighbourhood is filtered out.
            return Query(
                point, categories=random.permutation(self._category_count)[: self._category_count // 10].tolist()
            )
        count = max(1, round(_RANDOM_SHARES[case] * self.size))
        start = int(random.integers(self.size - count + 1))
        return Query(point, draws=range(start, start + count))


def best(scores: Vectors, passing: NDArray[np.bool_] | None = None) -> list[int]:
    """The numbers of the highest scores among those passing, highest first."""
    if passing is not None:
        numbers = np.flatnonzero(passing)
        return numbers[best(scores[numbers])].tolist()
    top = scores.argpartition(-HITS)[-HITS:] if len(scores) > HITS else np.arange(len(scores))
    return top[np.argsort(-scores[top])].tolist()


def recall(found: Iterable[object], right: Iterable[object]) -> float:
    wanted = set(right)
    return len(wanted.intersection(found)) / len(wanted)
