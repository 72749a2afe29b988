import pickle
from copy import deepcopy
from dataclasses import FrozenInstanceError, asdict, replace

import pytest

from lookalike import Hit, Id, Item
from tests.support.making import png

METADATA = {"a": 1, "b": 1.0, "c": True, "d": "1", "e": [1, 1.0, True, ""], "f": [], "g": -(2**63), "h": False, "i": 0}


@pytest.mark.parametrize("query", [{"like": Id("0")}, {"all_of": [Id("0"), Id("1")], "explain": True}])
def test_a_hit_behaves_as_one_made_by_its_constructor(photos, query):
    photos.add(Item(str(n), png(n), metadata=METADATA) for n in range(3))
    hits = photos.search(**query)
    hit, made = hits[0], replace(hits[0])
    assert type(hit) is Hit
    assert (hit, hash(hit), repr(hit), asdict(hit)) == (made, hash(made), repr(made), asdict(made))
    assert repr(hit.metadata) == repr(METADATA)
    for copy in pickle.loads(pickle.dumps(hits)), deepcopy(hits):
        assert (copy, vars(copy)) == (hits, vars(hits))
    with pytest.raises(FrozenInstanceError):
        hit.front = 1
