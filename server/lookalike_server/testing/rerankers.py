"""The checks for rerankers."""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from lookalike_server.api import ArraySource, Candidates, Query
from lookalike_server.engine.search.request import Example
from lookalike_server.testing import samples, searches
from lookalike_server.testing.checklist import Checklist, require
from lookalike_server.testing.sandbox import example
from lookalike_server.testing.searches import THEMED, SearchSubject, spying_on, unless_refused

CHECKS: Checklist[SearchSubject] = Checklist(searches.CHECKS)


@CHECKS.check(
    "It serves examples and candidates that have no picture and no arrays, or refuses with UNSUPPORTED_QUERY.",
    "`picture`, `pictures`, `array` and `arrays` give None for those. With nothing to go by, return None.",
)
def missing_pictures(subject: SearchSubject) -> None:
    bare = subject.sandbox.collection(samples.Stripes.name, samples.themed(6), keep_copies=False)
    for query in *subject.by_id(), *subject.uploaded():
        with unless_refused("items that have no working copies"):
            subject.sandbox.scores(bare, **query)
    for query in subject.queries(*map(example, samples.vectors(2))):
        with unless_refused("a vector as the example"):
            subject.scores(query)


@CHECKS.check(
    "It calls `picture` on an example only if it has `uses_pictures`.",
    "Set `uses_pictures = True`. Without it, an uploaded example's picture is None.",
)
def pictures_declared(subject: SearchSubject) -> None:
    def score(self: Any, query: Query, candidates: Candidates) -> Any:
        examples = [spying_on(one) for one in query.given]
        answer = subject.score(self, replace(query, given=examples), candidates)
        require(self.uses_pictures or not any(one.picture.called for one in examples), "It called `picture`.")
        return answer

    with subject.wrapped(score):
        subject.scores(subject.by_id()[0])


@CHECKS.check(
    "If it makes arrays, it reads them by the names that it declares.",
    "Use the same name in `gives_arrays`, `extract_arrays` and `arrays`. An unknown name gives None for every item.",
)
def arrays_declared(subject: SearchSubject) -> None:
    if getattr(subject.plugin, "extract_arrays", None) is ArraySource.extract_arrays:
        return

    def score(self: Any, query: Query, candidates: Candidates) -> Any:
        with patch.object(Candidates, "arrays", autospec=True, side_effect=Candidates.arrays) as arrays:
            answer = subject.score(self, query, candidates)
        # It may read an extractor's arrays as well as its own.
        read = sorted({call.kwargs.get("name") or call.args[1] for call in arrays.mock_calls})
        own = sorted(self.gives_arrays)
        require(not read or any(name in own for name in read), f"It reads {read}, but `gives_arrays` names {own}.")
        return answer

    with subject.wrapped(score):
        subject.scores(subject.by_id()[0])


@CHECKS.check(
    "Items like the example are not put behind the others.",
    "Higher scores are better: return minus a distance or a rank, in the order of the candidates.",
)
def order_not_reversed(subject: SearchSubject) -> None:
    if "like" not in subject.plugin.serves:
        return
    # Every theme has a turn, so that an order that ignores the example, as by date, comes out even.
    ahead = []
    for theme in range(samples.THEMES):
        order = subject.scores({**subject.choice, "like": [Example(id=str(theme))]})
        alike = np.array([number % samples.THEMES == theme for number in order if number < THEMED])
        ahead += (np.flatnonzero(alike)[:, None] < np.flatnonzero(~alike)).ravel().tolist()
    require(np.mean(ahead) >= 0.35, f"The item that was alike came first in {np.mean(ahead):.0%} of pairs.")
