"""What every protocol defines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lookalike import Collection
from lookalike_server.api import Floats, Mode
from lookalike_server.evaluation.datasets import Dataset, Labels
from lookalike_server.evaluation.methods import Method

DEPTH = 100

Examples = tuple[str, ...]


@dataclass(frozen=True)
class Axes:
    """What a curve shows. Its x counts up from `start`."""

    x: str
    y: str
    start: int = 1


@dataclass(frozen=True)
class Trial:
    """One method on one query, less any figure that does not apply to it. `seconds` has the time of each request."""

    figures: Mapping[str, float]
    curves: Mapping[str, Floats]
    seconds: list[float]


@dataclass(frozen=True)
class Protocol(ABC):
    name: ClassVar[str]
    default_queries: ClassVar[int]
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

    def _arguments(self, method: Method) -> dict[str, Any]:
        chosen = {"ranker": method.ranker, "rerank": method.rerank, "measure": method.measure}
        return {**chosen, "options": method.options, "exact": self.exact}
