"""What every protocol defines."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lookalike import Collection, Crop, Failure, Id
from lookalike_server.api import Floats, Mode
from lookalike_server.evaluation.datasets import Dataset, Labels
from lookalike_server.evaluation.methods import Method

DEPTH, SUGGESTIONS = 100, 10

Examples = tuple[str, ...]


@dataclass(frozen=True)
class Axes:
    """What a curve shows. Its x counts up from `start`."""

    x: str
    y: str
    start: int = 1


@dataclass(frozen=True)
class Trial:
    """One method on one query, less any figure that does not apply to it. `seconds` has the time of each request.

    `refused` says why the server would not take the query, which then counts as a miss.
    """

    figures: Mapping[str, float]
    curves: Mapping[str, Floats]
    seconds: list[float]
    refused: Failure | None = None


@dataclass(frozen=True)
class Protocol(ABC):
    name: ClassVar[str]
    default_queries: ClassVar[int]
    default_rounds: ClassVar[int] = 4
    default_preset: ClassVar[str | None] = None
    axes: ClassVar[Mapping[str, Axes]]
    mode: ClassVar[Mode] = "like"

    data: Dataset
    rounds: int
    min_shared: int
    exact: bool
    seed: int

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @abstractmethod
    def baselines(self) -> list[Method]: ...

    @abstractmethod
    def draw(self, count: int, random: np.random.Generator) -> list[Examples]:
        """Up to `count` queries. Asking for more leaves the first ones as they were."""

    @abstractmethod
    def trial(self, collection: Collection, method: Method, examples: Examples) -> Trial: ...

    def cluster(self, examples: Examples) -> str | None:
        """A name shared by queries that are not independent, for standard errors. None if all of them are."""
        return None

    def _arguments(self, method: Method) -> dict[str, Any]:
        chosen = {"ranker": method.ranker, "rerank": method.rerank, "measure": method.measure}
        return {**chosen, "options": method.options, "exact": self.exact}

    def _session(
        self, collection: Collection, method: Method, example: Id | Crop, limit: int, right: Callable[[str], bool]
    ) -> tuple[list[tuple[list[str], set[str]]], list[float]]:
        """For each round from 0, the hits' ids with those judged so far; and how long each took."""
        arguments: dict[str, Any] = {**self._arguments(method), "like": example, "limit": limit}
        started = time.perf_counter()
        if not self.rounds:
            hits = collection.search(**arguments)
            seconds = [time.perf_counter() - started]
            return [([hit.id for hit in hits], set())], seconds
        arguments |= {"suggest": method.suggest, "suggestions": SUGGESTIONS}
        with collection.session(**arguments) as session:
            seconds = [time.perf_counter() - started]
            pages = [([hit.id for hit in session.hits], set[str]())]
            for _ in range(self.rounds):
                shown = [hit.id for hit in session.suggestions]
                relevant, irrelevant = [i for i in shown if right(i)], [i for i in shown if not right(i)]
                if shown:
                    started = time.perf_counter()
                    session.feedback(relevant=relevant, irrelevant=irrelevant)
                    seconds.append(time.perf_counter() - started)
                pages.append(([hit.id for hit in session.hits], pages[-1][1].union(shown)))
        return pages, seconds
