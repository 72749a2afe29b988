"""The checks that rankers and rerankers share, which search through the real engine."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from unittest.mock import Mock, patch

import numpy as np

from lookalike_server import api
from lookalike_server.api import (
    PICTURE_FIELDS,
    Candidates,
    FeatureBatch,
    Item,
    Query,
    Ranker,
    Reason,
    RefusalError,
    Reranker,
    Value,
)
from lookalike_server.engine.search.request import Example
from lookalike_server.engine.wording import ignoring
from lookalike_server.testing import samples
from lookalike_server.testing.checklist import (
    Checklist,
    given,
    require,
    require_same,
    require_same_from_threads,
    unchanged,
)
from lookalike_server.testing.sandbox import Sandbox, example

THEMED, MIXED = 48, 8
_ODD_VALUES: tuple[Value, ...] = "red", 3, -0.5, True, "", 0, ["red", "blue"], []


@dataclass
class SearchSubject:
    """`choice` holds the arguments by which a search runs the plugin. `preset` has the features of `Stripes`."""

    sandbox: Sandbox
    plugin: type[Ranker] | type[Reranker]
    choice: Mapping[str, Any]
    preset: str = samples.Stripes.name

    @cached_property
    def collection(self) -> str:
        """Items of one theme each, then some that have both of the first two."""
        mixed = [samples.striped([0, 1], seed) for seed in range(MIXED)]
        return self.sandbox.collection(self.preset, [*samples.themed(THEMED), *mixed])

    def queries(self, first: Example, second: Example) -> list[dict[str, Any]]:
        """One for each mode that it serves."""
        examples = {"like": [first], "all_of": [first, second]}
        return [{mode: examples[mode], **self.choice} for mode in self.plugin.serves]

    def by_id(self, first: int = 0) -> list[dict[str, Any]]:
        return self.queries(Example(id=str(first)), Example(id=str(first + 1)))

    def uploaded(self) -> list[dict[str, Any]]:
        return self.queries(*(example(samples.striped([theme], 1000)) for theme in (0, 1)))

    def scores(self, query: Mapping[str, Any]) -> dict[int, float]:
        return self.sandbox.scores(self.collection, **query)

    def outcome(self, query: Mapping[str, Any]) -> object:
        return np.array([score for _, score in sorted(self.scores(query).items())])

    @property
    def _method(self) -> str:
        return "rank" if issubclass(self.plugin, Ranker) else "rerank"

    def score(self, instance: Any, query: Query, candidates: Candidates) -> Any:
        """The plugin's own `rank` or `rerank`."""
        return getattr(self.plugin, self._method)(instance, query, candidates)

    @contextmanager
    def wrapped(self, score: Callable[[Any, Query, Candidates], object], **members: object) -> Iterator[None]:
        """Has the engine call `score` in place of `rank` or `rerank`, and use `members` in place of the plugin's."""
        (table,) = (table for table in self.sandbox.engine.registry.tables if issubclass(self.plugin, table.contract))
        wrapper = type(self.plugin.__name__, (self.plugin,), {self._method: score, **members})
        with patch.dict(table.plugins, {self.plugin.name: wrapper}):
            yield


@contextmanager
def unless_refused(case: str) -> Iterator[None]:
    """A plugin may say that it does not serve a kind of query."""
    with given(case), ignoring(Reason.UNSUPPORTED_QUERY):
        yield


CHECKS: Checklist[SearchSubject] = Checklist()


@CHECKS.check(
    "In each mode that it `serves`, it gives one finite score for each candidate.",
    "Give scores of the shape (len(candidates),). For regions, set `uses_regions` or a ranker's `needs_regions`.",
)
def finite_scores(subject: SearchSubject) -> None:
    for query in *subject.by_id(), *subject.uploaded():
        subject.scores(query)


@CHECKS.check(
    "It serves feedback, crops, explanations, any measure and plain vectors, or refuses with UNSUPPORTED_QUERY.",
    "A query may hold any number of items, a similarity may be negative, and a picture or an array may be None.",
)
def every_query(subject: SearchSubject) -> None:
    extras: dict[str, dict[str, Any]] = {
        "items judged relevant": {"relevant": ["4", "8"]},
        "items judged irrelevant": {"irrelevant": ["2", "3"]},
        "`unlike` and judgements": {"unlike": [Example(id="6")], "relevant": ["4"], "irrelevant": ["2"]},
        "suggestions and `explain`": {"suggestions": 5, "explain": True},
        "the measure l1": {"measure": "l1"},
    }
    for case, extra in extras.items():
        for query in subject.by_id():
            with unless_refused(case):
                subject.scores(query | extra)
    for query in subject.queries(Example(id=str(THEMED), crop=(0, 0, 1, 0.5)), Example(id="1")):
        with unless_refused("a crop"):
            subject.scores(query)
    vectors = subject.sandbox.collection("vectors", samples.vectors(12))
    for query in subject.by_id():
        with unless_refused("vectors, which have no regions, pictures or arrays"):
            subject.sandbox.scores(vectors, **query)


@CHECKS.check(
    "A collection of any size, from none up, gives all its items as hits.",
    "Ask for no more neighbours than there are candidates, `min(k, len(candidates))`, and guard divisions by a spread.",
)
def tiny_collections(subject: SearchSubject) -> None:
    collection, pictures = subject.sandbox.collection(subject.preset), samples.themed(5)
    for size in range(len(pictures) + 1):
        with given(f"a collection of {size}"):
            for query in subject.uploaded():
                subject.sandbox.require_hits(collection, size, **query)
        subject.sandbox.add(collection, pictures[size : size + 1])


@CHECKS.check(
    "Items that are all equal, or whose features are zeros, get finite scores.",
    "Guard divisions by a spread, a distance or a norm. `unit` leaves zeros as they are.",
)
def odd_features(subject: SearchSubject) -> None:
    cases = {"equal items": samples.themed(1) * 6, "features of zeros": [samples.blank(), *samples.themed(5)]}
    for case, pictures in cases.items():
        with given(case):
            collection = subject.sandbox.collection(subject.preset, pictures)
            for query in *subject.by_id(), *subject.uploaded():
                subject.sandbox.scores(collection, **query)


@CHECKS.check(
    "A search gives the same scores each time, so that its pages join.",
    "Seed whatever is random, where it is used, and keep nothing between searches.",
)
def repeatable(subject: SearchSubject) -> None:
    for query, other in zip(subject.by_id(), subject.by_id(2), strict=True):
        first, _, again = map(subject.outcome, (query, other, query))
        require_same(first, again, "The scores of two equal searches")


@CHECKS.check(
    "Searches that run at once get the same scores as they do alone.",
    "Keep the work on `self`, which serves one search, and not in the class or the module.",
)
def thread_safe(subject: SearchSubject) -> None:
    require_same_from_threads(subject.outcome, [query for first in range(3) for query in subject.by_id(first)])


@CHECKS.check(
    "The query and the candidates are left as they were, since the engine goes on to use them.",
    "Write `x = x - y`, not `x -= y`, and pass no input as `out`. Copy metadata before changing it.",
)
def inputs_unchanged(subject: SearchSubject) -> None:
    def score(self: Any, query: Query, candidates: Candidates) -> Any:
        arrays = [candidates.arrays(name) for name in getattr(self, "gives_arrays", ())]
        items = repr(candidates.items)
        with unchanged([_batches(query), candidates, candidates.scores, arrays], "It"):
            answer = subject.score(self, query, candidates)
        require(items == repr(candidates.items), "It changed an item's metadata.")
        return answer

    def probes(self: Any, query: Query) -> Any:
        with unchanged(_batches(query), "`probes`"):
            return list(super(type(self), self).probes(query))

    with subject.wrapped(score, probes=probes):
        for query in subject.by_id():
            subject.scores(query)
            with unless_refused("judgements"):
                subject.scores(query | {"relevant": ["4"], "irrelevant": ["2"]})


@CHECKS.check(
    "A metadata field that it reads may be missing, or hold a text, a number, a bool or a list.",
    "Read it with `item.metadata.get(name)`, and test its type. For an example, `item` may be None.",
)
def odd_metadata(subject: SearchSubject) -> None:
    if not (names := _fields_read(subject)):
        return
    metadata = [*(dict.fromkeys(names, value) for value in _ODD_VALUES), {}]
    collection = subject.sandbox.collection(subject.preset, samples.themed(len(metadata)), metadata)
    for first in range(len(_ODD_VALUES)):
        for query in subject.by_id(first):
            with unless_refused(f"mixed values in {', '.join(map(repr, sorted(names)))}"):
                subject.sandbox.scores(collection, **query)


def _batches(query: Query) -> list[FeatureBatch]:
    return [query.examples, query.unlike, query.relevant, query.irrelevant]


def _fields_read(subject: SearchSubject) -> set[str]:
    """Searches with items whose metadata notes the names that are looked up in it."""
    names: set[object] = set()

    class Noting(Mapping[str, Value]):
        def __getitem__(self, name: str) -> Value:
            names.add(name)
            raise KeyError(name)

        def __iter__(self) -> Iterator[str]:
            return iter(())

        def __len__(self) -> int:
            return 0

    def score(self: Any, query: Query, candidates: Candidates) -> Any:
        item = Item("", b"", Noting())
        source = Mock(wraps=candidates._source, items=lambda keys: [item] * len(keys))
        examples = [spying_on(one, item=item) for one in query.given]
        return subject.score(self, replace(query, given=examples), candidates.read_from(source))

    with subject.wrapped(score), suppress(RefusalError):
        subject.scores(subject.by_id()[0])
    return {name for name in names if isinstance(name, str) and name not in PICTURE_FIELDS}


def spying_on(example: api.Example, **changes: object) -> Mock:
    """The example, with its calls recorded."""
    values = {
        name: getattr(example, name) for name, member in vars(api.Example).items() if isinstance(member, property)
    }
    return Mock(wraps=example, **values | changes)
