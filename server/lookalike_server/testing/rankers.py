"""The checks for rankers, which search through the real engine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy as np

from lookalike_server.api import Candidates, Probe, Query, Ranker, Ranking, Reason, RefusalError
from lookalike_server.engine.search.request import Example
from lookalike_server.testing import samples
from lookalike_server.testing.bench import Bench, example
from lookalike_server.testing.checklist import Checklist, given, require
from lookalike_server.testing.comparing import require_same, require_same_from_threads, unchanged

_THEMED, _MIXED = 48, 8


class RankerTrial:
    def __init__(self, bench: Bench, ranker: type[Ranker], options: Mapping[str, Any]) -> None:
        self.bench = bench
        self.ranker = ranker
        self.choice: dict[str, Any] = {"ranker": ranker.name, "options": options}

    @cached_property
    def collection(self) -> str:
        """Items of one theme each, then some that have both of the first two."""
        mixed = [samples.striped([0, 1], seed) for seed in range(_MIXED)]
        return self.bench.collection(samples.Stripes.name, [*samples.themed(_THEMED), *mixed])

    def queries(self, first: Example, second: Example) -> list[dict[str, Any]]:
        """One for each mode that it serves."""
        examples = {"like": [first], "all_of": [first, second]}
        return [{mode: examples[mode], **self.choice} for mode in self.ranker.serves]

    def by_id(self, first: int = 0) -> list[dict[str, Any]]:
        return self.queries(Example(id=str(first)), Example(id=str(first + 1)))

    def uploaded(self) -> list[dict[str, Any]]:
        return self.queries(*(example(samples.striped([theme], 1000)) for theme in (0, 1)))

    def scores(self, query: Mapping[str, Any]) -> dict[int, float]:
        return self.bench.scores(self.collection, **query)

    def outcome(self, query: Mapping[str, Any]) -> object:
        return np.array([score for _, score in sorted(self.scores(query).items())])


@contextmanager
def _unless_refused(case: str) -> Iterator[None]:
    """A ranker may say that it does not serve a kind of query."""
    with given(case):
        try:
            yield
        except RefusalError as refusal:
            if refusal.reason != Reason.UNSUPPORTED_QUERY:
                raise


CHECKS: Checklist[RankerTrial] = Checklist()


@CHECKS.check(
    "In each mode that it `serves`, `rank` gives one finite score for each candidate.",
    "Return Ranking(scores), with the shape (len(candidates),). For regions, set `needs_regions`.",
)
def finite_scores(trial: RankerTrial) -> None:
    for query in *trial.by_id(), *trial.uploaded():
        trial.scores(query)


@CHECKS.check(
    "It serves feedback, crops, explanations, any measure and plain vectors, or refuses with UNSUPPORTED_QUERY.",
    "`query.positives` and `query.negatives` may hold any number of items, and similarities may be negative.",
)
def every_query(trial: RankerTrial) -> None:
    extras: dict[str, dict[str, Any]] = {
        "items judged relevant": {"relevant": ["4", "8"]},
        "items judged irrelevant": {"irrelevant": ["2", "3"]},
        "`unlike` and judgements": {"unlike": [Example(id="6")], "relevant": ["4"], "irrelevant": ["2"]},
        "suggestions and `explain`": {"suggestions": 5, "explain": True},
        "the measure l1": {"measure": "l1"},
    }
    for case, extra in extras.items():
        for query in trial.by_id():
            with _unless_refused(case):
                trial.scores(query | extra)
    for query in trial.queries(Example(id=str(_THEMED), crop=(0, 0, 1, 0.5)), Example(id="1")):
        with _unless_refused("a crop"):
            trial.scores(query)
    vectors = trial.bench.collection("vectors", list(samples.features_of(samples.themed(12), False).vectors))
    for query in trial.by_id():
        with _unless_refused("vectors that have no regions"):
            trial.bench.scores(vectors, **query)


@CHECKS.check(
    "A collection of any size, from none up, gives all its items as hits.",
    "Ask for no more neighbours than there are candidates, `min(k, len(candidates))`, and guard divisions by a spread.",
)
def tiny_collections(trial: RankerTrial) -> None:
    collection, pictures = trial.bench.collection(samples.Stripes.name), samples.themed(5)
    for size in range(len(pictures) + 1):
        with given(f"a collection of {size}"):
            for query in trial.uploaded():
                trial.bench.require_hits(collection, size, **query)
        trial.bench.add(collection, pictures[size : size + 1])


@CHECKS.check(
    "Items that are all equal, or whose features are zeros, get finite scores.",
    "Guard divisions by a spread, a distance or a norm. `unit` leaves zeros as they are.",
)
def odd_features(trial: RankerTrial) -> None:
    cases = {"equal items": samples.themed(1) * 6, "features of zeros": [samples.blank(), *samples.themed(5)]}
    for case, pictures in cases.items():
        with given(case):
            collection = trial.bench.collection(samples.Stripes.name, pictures)
            for query in *trial.by_id(), *trial.uploaded():
                trial.bench.scores(collection, **query)


@CHECKS.check(
    "A search gives the same scores each time, so that its pages join.",
    "Seed whatever is random, inside `rank`, and keep nothing between searches.",
)
def repeatable(trial: RankerTrial) -> None:
    for query, other in zip(trial.by_id(), trial.by_id(2), strict=True):
        first, _, again = map(trial.outcome, (query, other, query))
        require_same(first, again, "The scores of two equal searches")


@CHECKS.check(
    "Searches that run at once get the same scores as they do alone.",
    "Keep the work on `self`, which serves one search, and not in the class or the module.",
)
def thread_safe(trial: RankerTrial) -> None:
    require_same_from_threads(trial.outcome, [query for first in range(3) for query in trial.by_id(first)])


@CHECKS.check(
    "The query and the candidates are left as they were, since the engine goes on to use them.",
    "Write `x = x - y`, not `x -= y`, and pass no input as `out`.",
)
def inputs_unchanged(trial: RankerTrial) -> None:
    original = trial.ranker

    def probes(self: Ranker, query: Query) -> Sequence[Probe]:
        with unchanged(query, "probes"):
            return list(original.probes(self, query))

    def rank(self: Ranker, query: Query, candidates: Candidates) -> Ranking:
        with unchanged([query, candidates], "rank"):
            return original.rank(self, query, candidates)

    watched = type(original.__name__, (original,), {"probes": probes, "rank": rank})
    with patch.dict(trial.bench.engine.registry.rankers.plugins, {original.name: watched}):
        for query in trial.by_id():
            trial.scores(query)
            with _unless_refused("judgements"):
                trial.scores(query | {"relevant": ["4"], "irrelevant": ["2"]})


@CHECKS.check(
    "Items like the example, or like all the examples of `all_of`, come before items like none.",
    "Higher scores are better: return minus a distance or a rank, in the order of the candidates.",
)
def higher_is_closer(trial: RankerTrial) -> None:
    unrelated = [number for number in range(_THEMED) if number % samples.THEMES >= 2]
    for query in trial.uploaded():
        wanted = range(0, _THEMED, samples.THEMES) if "like" in query else range(_THEMED, _THEMED + _MIXED)
        scores = trial.scores(query)
        share = np.mean([scores.get(a, -np.inf) > scores.get(b, -np.inf) for a in wanted for b in unrelated])
        require(share >= 0.75, f"The item that was alike scored higher in {share:.0%} of pairs.")
