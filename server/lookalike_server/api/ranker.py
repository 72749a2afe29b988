"""The contract for ordering candidates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from lookalike_server.api.features import FeatureBatch, Features, Floats
from lookalike_server.api.measure import Measure
from lookalike_server.api.plugin import Plugin


@dataclass(frozen=True, eq=False)
class Query:
    """What is sought. `examples` holds at least one item; the other batches may be empty."""

    examples: FeatureBatch
    unlike: FeatureBatch
    relevant: FeatureBatch
    irrelevant: FeatureBatch
    measure: Measure

    @property
    def positives(self) -> FeatureBatch:
        return FeatureBatch.join(self.examples, self.relevant)

    @property
    def negatives(self) -> FeatureBatch:
        return FeatureBatch.join(self.unlike, self.irrelevant)


@dataclass(frozen=True, eq=False)
class Probe:
    """Asks for the `count` eligible, unjudged items that are closest to `features`."""

    features: Features
    count: int


@dataclass(frozen=True, eq=False)
class Ranking:
    """A ranker's answer. scores: (candidates,), finite; higher is better."""

    scores: Floats


class Ranker(Plugin, ABC):
    """Scores the candidates that its probes found. An instance serves one search.

    Filters, exclusions, ties and paging are the engine's job.
    """

    needs_regions: ClassVar[bool] = False

    def probes(self, query: Query) -> Sequence[Probe]:
        """Where to look for candidates. By default, near each example."""
        return [Probe(example, max(1000 // len(query.examples), 100)) for example in query.examples]

    @abstractmethod
    def rank(self, query: Query, candidates: FeatureBatch) -> Ranking:
        """Scores one or more candidates, none of which is an example given by id or has been judged."""
