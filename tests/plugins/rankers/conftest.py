from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from lookalike_plugins.measures import Cosine, Ufm
from lookalike_server.api import Query


@pytest.fixture
def ask():
    """Ranks all the items that a query does not name. Gives the query, the items' indices and the ranking."""

    def ask(ranker, items, examples, unlike=(), relevant=(), irrelevant=(), mode="like", measure=None):
        fitted = {}
        for model in ranker.models():
            arrays = model.fit(items, len(items))
            fitted[model.name] = SimpleNamespace(arrays=arrays, encode=partial(model.encode, arrays))
        groups = [np.array(group, int) for group in (examples, unlike, relevant, irrelevant)]
        measure = measure or (Ufm() if ranker.measure == "ufm" else Cosine())
        query = Query(*map(items.take, groups), measure, mode, fitted)
        rest = np.setdiff1d(np.arange(len(items)), np.concatenate(groups))
        return query, rest, ranker.rank(query, items.take(rest))

    return ask
