"""Random histories, against a plain dictionary."""

import itertools
import operator
import time
from collections import Counter
from contextlib import ExitStack

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from lookalike import Client, Item, Vector
from tests.stress.rig import assert_nearest, report, serving, vector
from tests.support.making import ids

ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

item_ids = st.sampled_from([*"abcdefghijklmnopqrst", "A", "é", "a/b", "x" * 600, "x" * 601])
seeds = st.integers(0, 40)
names = st.sampled_from(["p", "q"])
scalars = st.sampled_from([0, 1, 1.0, 2.5, -3, 2**53 + 1, float(2**53), True, False, "", "1", "red", "é"])
fields = st.dictionaries(names, scalars | st.lists(scalars, max_size=3))
batches = st.lists(st.tuples(item_ids, seeds, fields), min_size=1, max_size=12)
conditions = st.one_of(
    st.dictionaries(st.sampled_from([*ORDERS, "$eq", "$ne"]), scalars, min_size=1, max_size=2),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=3), min_size=1, max_size=1),
    st.fixed_dictionaries({"$exists": st.booleans()}),
)
filters = st.recursive(
    st.dictionaries(names, conditions, min_size=1),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2), min_size=1)
    ),
    max_leaves=3,
)


def meets(value, name, operand):
    """`value` is None for a missing field."""
    match name:
        case "$exists":
            return (value is not None) == operand
        case "$ne" | "$nin":
            return not meets(value, "$eq" if name == "$ne" else "$in", operand)
        case "$in":
            return any(meets(value, "$eq", each) for each in operand)
    kinds = {int: float}
    return any(
        kinds.get(type(each), type(each)) is kinds.get(type(operand), type(operand))
        and ORDERS.get(name, operator.eq)(each, operand)
        for each in (value if isinstance(value, list) else [value])
    )


def passes(metadata, where):
    def member(name, operand):
        if name == "$not":
            return not passes(metadata, operand)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(passes(metadata, each) for each in operand)
        return all(meets(metadata.get(name), *condition) for condition in operand.items())

    return all(itertools.starmap(member, (where or {}).items()))


class Server(ExitStack):
    def __init__(self, cli):
        super().__init__()
        self.cli, self.steps, self.names = cli, Counter(), map(str, itertools.count())

    def start(self):
        self.process = self.enter_context(serving(self.cli, backend_options={"index_threshold": 12}))
        self.client = self.enter_context(Client(self.process.address))


class History(RuleBasedStateMachine):
    def __init__(self, server, most_restarts):
        super().__init__()
        self.server, self.restarts_left = server, most_restarts
        self.collection = server.client.create_collection(next(server.names), "vectors")
        self.items = {}

    def chosen(self, where):
        return sorted(item_id for item_id, (_, metadata) in self.items.items() if passes(metadata, where))

    @initialize(batch=batches)
    def begin(self, batch):
        self.add_or_replace(batch)

    @rule(batch=batches)
    def add_or_replace(self, batch):
        self.collection.add(Item(i, vector=vector(seed), metadata=new) for i, seed, new in batch).raise_for_failures()
        for item_id, seed, new in batch:
            self.items[item_id] = seed, self.items.get(item_id, (0, {}))[1] | new

    @rule(where=filters, name=names, value=st.none() | scalars)
    def update(self, where, name, value):
        chosen, change = self.chosen(where), {"unset": [name]} if value is None else {"set": {name: value}}
        assert self.collection.update(where=where, **change) == len(chosen)
        for item_id in chosen:
            seed, metadata = self.items[item_id]
            self.items[item_id] = seed, {k: v for k, v in (metadata | {name: value}).items() if v is not None}

    @rule(chosen=st.sets(item_ids, min_size=1, max_size=4))
    def delete_by_id(self, chosen):
        assert self.collection.delete(sorted(chosen)) == len(chosen & self.items.keys())
        self.items = {item_id: item for item_id, item in self.items.items() if item_id not in chosen}

    @rule(where=filters)
    def delete_by_filter(self, where):
        assert self.collection.delete(where=where) == len([self.items.pop(i) for i in self.chosen(where)])

    @rule(where=filters)
    def filter(self, where):
        assert sorted(ids(self.collection.items(where))) == self.chosen(where)
        assert self.collection.count(where) == len(self.chosen(where))

    @rule(seed=seeds, where=st.none() | filters, limit=st.integers(1, 30))
    def search(self, seed, where, limit):
        eligible = {item_id: vector(self.items[item_id][0]) for item_id in self.chosen(where)}
        query = {"like": Vector(vector(seed)), "where": where, "limit": limit}
        assert_nearest(self.collection.search(**query, ranker="knn", exact=True), vector(seed), eligible, limit)
        found = ids(self.collection.search(**query))
        assert len(found) == len(eligible.keys() & found) == min(limit, len(eligible))

    @precondition(lambda self: self.restarts_left)
    @rule(killed=st.booleans())
    def restart(self, killed):
        self.restarts_left -= 1
        self.server.steps["restarts"] += 1
        if killed:
            self.server.process.kill()
        self.server.close()
        self.server.start()
        self.collection = self.server.client.collection(self.collection.name)

    @invariant()
    def holds_what_the_dictionary_does(self):
        self.server.steps["steps"] += 1
        stored = self.collection.get(ids(self.collection.items()), with_vectors=True)
        # As text, since 1, 1.0 and True are equal.
        assert {item.id: (item.vector, repr(sorted(item.metadata.items()))) for item in stored} == {
            item_id: (vector(seed).tolist(), repr(sorted(metadata.items())))
            for item_id, (seed, metadata) in self.items.items()
        }


def test_any_history_agrees_with_a_dictionary(cli, size):
    started, histories = time.monotonic(), size(4, 15)
    # Shrinking would restart the server hundreds of times.
    bounds = settings(
        max_examples=histories,
        stateful_step_count=size(40, 100),
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with Server(cli) as server:
        server.start()
        run_machine(lambda: History(server, most_restarts=1), settings=bounds)
    report("Histories", {"histories": histories, **server.steps, "seconds": round(time.monotonic() - started)})
    assert server.steps["restarts"]
