"""The checks for rankers and their models."""

from typing import Any

import numpy as np

from lookalike_server.api import Candidates, Model, Query, Ranker, Sample
from lookalike_server.engine.search.request import Example
from lookalike_server.testing import samples, searches
from lookalike_server.testing.checklist import Checklist, given, require, require_same, unchanged
from lookalike_server.testing.searches import MIXED, THEMED, SearchSubject, unless_refused

CHECKS: Checklist[SearchSubject] = Checklist(searches.CHECKS)
MODEL_CHECKS: Checklist[Model] = Checklist()


@CHECKS.check(
    "Items like the example, or like all the examples of `all_of`, come before items like none.",
    "Higher scores are better: return minus a distance or a rank, in the order of the candidates.",
)
def higher_is_closer(subject: SearchSubject) -> None:
    unrelated = [number for number in range(THEMED) if number % samples.THEMES >= 2]
    for query in subject.uploaded():
        wanted = range(0, THEMED, samples.THEMES) if "like" in query else range(THEMED, THEMED + MIXED)
        scores = subject.scores(query)
        share = np.mean([scores.get(a, -np.inf) > scores.get(b, -np.inf) for a in wanted for b in unrelated])
        require(share >= 0.75, f"The item that was alike scored higher in {share:.0%} of pairs.")


@CHECKS.check(
    "Whenever `keeps_index_order` is true, `rank` would give just the similarities to the one example.",
    "Return False for queries with several examples, `unlike` or judgements, and for options that change the scores.",
)
def index_order_agrees(subject: SearchSubject) -> None:
    ranker = subject.plugin
    if not issubclass(ranker, Ranker) or ranker.keeps_index_order is Ranker.keeps_index_order:
        return

    def score(self: Any, query: Query, candidates: Candidates) -> Any:
        ranking = subject.score(self, query, candidates)
        if ranker.keeps_index_order(self, query):
            similarities = query.measure.pairwise(query.examples, candidates)
            require_same(similarities, np.array([ranking.scores]), "The similarities and the scores of `rank`")
        return ranking

    extras: list[dict[str, Any]] = [{}, {"measure": "l1"}, {"relevant": ["4"]}, {"unlike": [Example(id="2")]}]
    with subject.wrapped(score, keeps_index_order=lambda self, query: False):
        for extra in extras:
            for query in subject.by_id():
                with unless_refused(", ".join(f"`{name}`" for name in extra) or "examples alone"):
                    subject.scores(query | extra)


def _sample(model: Model, count: int = 40) -> Sample:
    features = samples.features_of(samples.themed(count), model.uses_regions)
    return Sample(features.vectors, features.regions, arrays=[None] * count if model.needs_array else [])


def _encodes(model: Model) -> bool:
    return type(model).encode is not Model.encode


@MODEL_CHECKS.check(
    "A model's `fit` gives finite arrays by name, from as little as one item.",
    "Return a dict of arrays. Ask for no more clusters or components than there are items, and guard divisions.",
)
def model_fits(model: Model) -> None:
    for count in 40, 2, 1:
        with given(f"'{model.name}' fitted to {count} items"):
            for name, array in model.fit(_sample(model, count), count).items():
                require(np.isfinite(array).all(), f"'{name}' held NaN or infinity.")


@MODEL_CHECKS.check("The same sample gives the same model.", "Seed whatever is random, inside `fit`.")
def model_repeatable(model: Model) -> None:
    require_same(model.fit(_sample(model), 40), model.fit(_sample(model), 40), f"Two fits of '{model.name}'")


@MODEL_CHECKS.check(
    "`Model.encode` gives an item the same row alone as in any batch, since rows are cached.",
    "Take means and scales from the fitted arrays, not from the items being encoded.",
)
def model_batch_free(model: Model) -> None:
    if _encodes(model):
        arrays, items = model.fit(_sample(model), 40), _sample(model, 12)
        alone = np.concatenate([model.encode(arrays, items.take(np.array([place]))) for place in range(len(items))])
        require_same(model.encode(arrays, items), alone, f"The rows of '{model.name}' in a batch and one at a time")


@MODEL_CHECKS.check("A model leaves its sample, arrays and items as they were.", "Write `x = x - y`, not `x -= y`.")
def model_inputs_unchanged(model: Model) -> None:
    with unchanged(sample := _sample(model), "`fit`"):
        arrays = model.fit(sample, 40)
    if _encodes(model):
        with unchanged([arrays, sample], "`encode`"):
            model.encode(arrays, sample)
