"""What a reranker is shown, and what becomes of its answer."""

from dataclasses import replace

import numpy as np
import pytest

from lookalike import Id, Item, Vector
from lookalike_server import embedded
from lookalike_server.api import FeatureBatch, Part, Preset, Probe, Ranker, Ranking, Reranker, Reranking
from tests.support.making import fill, ids, png, refused
from tests.support.swatch import Swatch

COUNT = 300
EXAMPLE = Id("00000")
shown = []


class Panic(BaseException):
    """As PyO3 raises for a panic in Rust."""


def numbers(candidates):
    return np.array([item.metadata["n"] for item in candidates.items])


class Highest(Reranker):
    """Orders by the field n, divided by `step` so that some tie."""

    name = "highest"
    serves = ("like", "all_of")

    class Options(Reranker.Options):
        depth: int = 10
        step: int = 1
        shift: float = 0

    def __init__(self, options=None):
        super().__init__(options)
        self.depth = self.options.depth

    def rerank(self, query, candidates):
        shown.append([item.id for item in candidates.items])
        return Reranking(numbers(candidates) // self.options.step + self.options.shift)


class Near(Reranker):
    name = "near"

    class Options(Reranker.Options):
        to: int

    def rerank(self, query, candidates):
        return Reranking(-abs(numbers(candidates) - self.options.to))


class ByNumber(Ranker):
    name = "by_number"

    def probes(self, query):
        return [Probe(query.examples[0], 15)]

    def rank(self, query, candidates):
        return Ranking(numbers(candidates))


class Plain(Ranker):
    name = "plain"

    def keeps_index_order(self, query):
        return True

    def probes(self, query):
        raise AssertionError

    def rank(self, query, candidates):
        raise AssertionError


class Reversed(Plain):
    name = "reversed"
    probes = Ranker.probes

    def rank(self, query, candidates):
        return Ranking(-query.measure.pairwise(query.examples, candidates)[0])


class Replacing(Ranker):
    """Treats its candidates as the dataclass that they were in the first release."""

    name = "replacing"

    def rank(self, query, candidates):
        opposite = replace(candidates, vectors=-candidates.vectors)
        assert isinstance(opposite, FeatureBatch)
        return Ranking(-query.measure.pairwise(query.examples, opposite.take(np.arange(len(opposite))))[0])


def reranker(name, answer, **members):
    return type(name, (Reranker,), {"name": name, "depth": 6, "rerank": lambda _, q, found: answer(found), **members})


def raising(error):
    def fail(*_):
        raise error

    return fail


def even_located(found):
    is_even = numbers(found) % 2 == 0
    return Reranking(found.scores, np.where(is_even[:, None], [0.25, 0.5, 0.75, 1.5], np.nan), is_even)


def giving(name, value):
    """Verifies the candidates whose array is its own."""
    return reranker(
        name,
        lambda found: Reranking(found.scores, verified=np.array([each[0] == value for each in found.arrays("mark")])),
        gives_arrays={"mark": "1"},
        extract_arrays=lambda self, picture: {"mark": np.array([value])},
    )


FAULTS = {
    "raises": raising(ValueError("secret")),
    "exits": raising(SystemExit()),
    "panics": raising(Panic("secret")),
    "bare": lambda found: found.scores,
    "short": lambda found: Reranking(found.scores[1:]),
    "nan": lambda found: Reranking(found.scores * np.nan),
    "words": lambda found: Reranking(["a"] * len(found)),
    "soft_verdicts": lambda found: Reranking(found.scores, verified=found.scores),
    "one_box": lambda found: Reranking(found.scores, np.array([0, 0, 1, 1])),
    "pixels": lambda found: Reranking(found.scores, np.tile([10, 10, 50, 50], (len(found), 1))),
}
PLUGINS = [
    *(Swatch, Highest, Near, ByNumber, Plain, Reversed, Replacing),
    *(reranker(name, answer) for name, answer in FAULTS.items()),
    reranker("idle", lambda found: None),
    reranker("even", even_located),
    reranker("doubter", lambda found: Reranking(found.scores, verified=np.zeros(len(found), bool)), depth=3),
    reranker("unbuildable", None, __init__=raising(OSError())),
    giving("ones", 1),
    giving("twos", 2),
    Preset(name="reranked", rerankers=("even", "highest")),
    Preset(name="broken", rerankers=("unbuildable",)),
    Preset(name="marked", parts=(Part(extractor="swatch"),), rerankers=("ones",)),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("data"), plugins=PLUGINS) as client:
        yield client


@pytest.fixture(scope="module")
def items(server):
    collection = server.create_collection("items", "reranked")
    stored = fill(collection, COUNT)
    collection.add(Item(f"{n:05}", vector=v, metadata={"n": n, "group": n % 40}) for n, v in enumerate(stored))
    return collection


def highest(**options):
    return {"rerank": ["highest"], "options": {f"highest.{name}": value for name, value in options.items()}}


@pytest.mark.parametrize("ranker", ["knn", "diffusion", "by_number"])
@pytest.mark.parametrize("depth", [1, 10, 32, 33, 1000])
def test_it_reorders_the_best_of_its_depth_and_no_others(items, ranker, depth):
    plain = ids(items.search(like=EXAMPLE, ranker=ranker, rerank=[], limit=COUNT))
    hits = items.search(like=EXAMPLE, ranker=ranker, limit=COUNT, **highest(depth=depth, shift=-1000))
    assert shown[-1] == plain[:depth]
    assert ids(hits) == sorted(plain[:depth], reverse=True) + plain[depth:]
    assert hits == sorted(hits, key=lambda hit: -hit.score)


@pytest.mark.parametrize("depth", [7, 150])
@pytest.mark.parametrize(
    "query",
    [
        {"like": EXAMPLE, "ranker": "knn"},
        {"like": EXAMPLE, "ranker": "knn", "measure": "l1", "group_by": "group"},
        {"like": EXAMPLE, "ranker": "by_number", "relevant": "00004", "min_similarity": 0.1},
        {"all_of": [EXAMPLE, Id("00001")], "where": {"n": {"$gte": 100}}},
    ],
)
def test_pages_join_into_one_order_with_ties_by_id(items, query, depth):
    query = query | highest(depth=depth, step=50)
    whole, candidates = items.search(**query, limit=COUNT), shown[-1]
    assert whole == sorted(whole, key=lambda hit: (-hit.score, hit.id))
    assert len(set(ids(whole))) == len(whole)
    for offset, limit in (0, 1), (5, 4), (30, 10), (140, 30):
        assert items.search(**query, offset=offset, limit=limit) == whole[offset : offset + limit]
        assert shown[-1] == candidates


@pytest.mark.parametrize("depth", [5, 1000])
def test_filters_judgements_groups_and_the_least_similarity_still_hold(items, depth):
    query = {"like": EXAMPLE, "ranker": "knn", "where": {"n": {"$lt": 200}}, "limit": COUNT, **highest(depth=depth)}
    query |= {"relevant": "00003", "irrelevant": "00199"}
    whole = items.search(**query)
    assert whole[0].id == "00003"
    assert sorted(ids(whole)) == [f"{n:05}" for n in range(1, 199)]
    assert set(shown[-1]) <= set(ids(whole[1:]))
    assert items.search(**query, min_similarity=0.3) == [hit for hit in whole if hit.similarity >= 0.3]
    best = {}
    for hit in whole:
        best.setdefault(hit.metadata["group"], hit.id)
    assert ids(items.search(**query, group_by="group")) == list(best.values())


def test_the_preset_names_the_rerankers_of_auto_alone(items):
    assert items.search(like=EXAMPLE).rerankers == ["even", "highest"]
    assert items.search(all_of=[EXAMPLE, Id("00001")]).rerankers == ["highest"]
    assert items.search(like=EXAMPLE, ranker="diffusion").rerankers == ["copies"]
    assert items.search(like=EXAMPLE, ranker="knn").rerankers == []
    assert items.search(like=EXAMPLE, rerank=["idle"]) == items.search(like=EXAMPLE, rerank=[])


def test_verdicts_and_boxes_reach_the_hits_and_later_verdicts_replace_earlier_ones(items):
    hits = items.search(like=EXAMPLE, ranker="knn", rerank=["even"], explain=True)
    expected = [place < 6 and hit.metadata["n"] % 2 == 0 for place, hit in enumerate(hits)]
    assert any(expected[:3])
    assert any(expected[3:])
    assert [hit.verified for hit in hits] == expected
    assert [hit.matches[0].box for hit in hits] == [(0.25, 0.5, 0.75, 1) if found else None for found in expected]
    doubted = items.search(like=EXAMPLE, ranker="knn", rerank=["even", "doubter"])
    assert [hit.verified for hit in doubted] == [False] * 3 + expected[3:]


@pytest.mark.parametrize(
    ("query", "reason", "words"),
    [
        ({"rerank": ["best"]}, "UNKNOWN_PLUGIN", "highest"),
        ({"rerank": ["even", "even"]}, "INVALID_ARGUMENT", "twice"),
        ({"rerank": [], "options": {"highest.step": 2}}, "INVALID_ARGUMENT", "does not run"),
        (highest(stride=2), "INVALID_ARGUMENT", "Its options: depth, step, shift"),
        (highest(depth=0), "PLUGIN_FAILED", "'highest' has a `depth`"),
        ({"like": None, "all_of": [EXAMPLE, Id("00001")], "rerank": ["even"]}, "UNSUPPORTED_QUERY", "highest"),
    ],
)
def test_bad_requests_name_the_cause(items, query, reason, words):
    with refused(reason, words):
        items.search(**{"like": EXAMPLE} | query)


def test_an_option_may_lack_a_default(items):
    to = int(items.search(like=EXAMPLE, ranker="knn")[9].id)
    assert items.search(like=EXAMPLE, ranker="knn", rerank=["near"], options={"near.to": to})[0].metadata["n"] == to
    with refused("INVALID_ARGUMENT", "to: Field required"):
        items.search(like=EXAMPLE, rerank=["near"])


@pytest.mark.parametrize("name", [*FAULTS, "unbuildable"])
def test_a_fault_names_the_reranker(items, name):
    with refused("PLUGIN_FAILED", f"The reranker '{name}'") as caught:
        items.search(like=EXAMPLE, ranker="knn", rerank=[name])
    assert "secret" not in str(caught.value)


def test_a_presets_broken_reranker_fails_only_the_searches_that_run_it(server):
    collection = server.create_collection("broken", "broken")
    fill(collection, 3)
    assert len(collection.search(like=EXAMPLE, rerank=[])) == len(collection.search(like=EXAMPLE, ranker="knn")) == 2
    with refused("PLUGIN_FAILED", "unbuildable"):
        collection.search(like=EXAMPLE)


def test_a_reranker_never_gets_anothers_array_of_the_same_name(server):
    photos = server.create_collection("marked", "marked")
    photos.add(Item(str(n), png(n)) for n in range(3))
    for name in "ones", "twos":
        assert all(hit.verified for hit in photos.search(like=png(0), rerank=[name]))
    with refused("INVALID_ARGUMENT", "'twos' and 'ones' both give an array named 'mark'"):
        photos.search(like=png(0), rerank=["twos", "ones"])


def test_it_is_not_called_without_candidates(items):
    assert items.search(like=Vector(np.ones(8)), where={"n": -1}, rerank=["raises"]) == []


def test_a_ranker_sees_ids_and_metadata(items):
    nearest = ids(items.search(like=EXAMPLE, ranker="knn", limit=15))
    assert ids(items.search(like=EXAMPLE, ranker="by_number", limit=15)) == sorted(nearest, reverse=True)


def test_a_ranker_may_replace_a_field_of_its_candidates(items):
    assert ids(items.search(like=EXAMPLE, ranker="replacing")) == ids(items.search(like=EXAMPLE, ranker="knn"))


def test_a_ranker_that_keeps_the_index_order_is_asked_no_more_unless_a_subclass_ranks(items):
    nearest = items.search(like=EXAMPLE, ranker="knn", limit=COUNT)
    assert items.search(like=EXAMPLE, ranker="plain", limit=COUNT) == nearest
    assert ids(items.search(like=EXAMPLE, ranker="reversed", limit=COUNT)) == ids(nearest)[::-1]


def test_a_huge_negative_score_leaves_the_order_of_the_rest(items):
    query = {"like": EXAMPLE, "ranker": "knn", "limit": 60}
    buried = items.search(**query, rerank=["highest"], options={"highest.shift": -1e20})
    assert ids(buried)[10:] == ids(items.search(**query))[10:]


@pytest.mark.parametrize(
    ("query", "words"),
    [({"rerank": ["none"]}, "empty list"), ({"rerank": ["highest"], "options": {"step": 2}}, "'highest.step'")],
)
def test_slips_in_naming_rerankers_show_the_way_out(items, query, words):
    with refused("INVALID_ARGUMENT", words):
        items.search(like=EXAMPLE, **query)
