from types import SimpleNamespace

import numpy as np
import pytest

from lookalike import Id, Item, ServerError
from lookalike_server import embedded
from lookalike_server.api import Extractor, Features, Measure, Ranker, Ranking, hookimpl
from tests.support.making import fill, ids, png, refused
from tests.support.processes import install


def test_built_ins_come_through_entry_points_with_their_options(client):
    plugins = {(plugin.kind, plugin.name): plugin for plugin in client.plugins()}
    assert {("extractor", "dino"), ("measure", "l1"), ("preset", "vectors"), ("backend", "lmdb")} <= plugins.keys()
    assert plugins["ranker", "knn"].source == "lookalike_plugins.rankers"
    assert plugins["ranker", "knn"].options["negative_weight"]["maximum"] == 1
    assert client.plugins().problems == []


def test_broken_plugins_are_named_and_skipped(tmp_path, monkeypatch):
    class Impostor(Ranker):
        name = "knn"

        def rank(self, query, candidates):
            raise AssertionError

    class Unfinished(Ranker):
        name = "unfinished"

    install(tmp_path / "site", "absent", "no_such_module")
    monkeypatch.syspath_prepend(tmp_path / "site")
    misspelt = SimpleNamespace(lookalike_ranker=hookimpl(lambda: []))
    raising = SimpleNamespace(lookalike_measures=hookimpl(lambda: 1 / 0))
    with embedded(tmp_path / "data", plugins=[Impostor, Unfinished, misspelt, raising]) as client:
        collection = client.create_collection("c", "vectors")
        fill(collection, 2)
        assert ids(collection.search(like=Id("00000"), ranker="knn")) == ["00001"]
        problems = client.plugins().problems
    causes = ["no_such_module", "'knn' is taken", "does not define rank", "lookalike_ranker", "ZeroDivisionError"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


@pytest.mark.parametrize(
    "fault",
    [lambda n: np.full(n, np.nan), lambda n: np.ones((n, 2)), lambda n: open("/secret/path")],  # noqa: PTH123, SIM115
    ids=["nan", "shape", "raises"],
)
def test_a_faulty_plugin_is_named_without_its_details(tmp_path, fault):
    class BadRanker(Ranker):
        name = "bad"

        def rank(self, query, candidates):
            return Ranking(fault(len(candidates)))

    class BadMeasure(Measure):
        name = "bad"

        def similarities(self, query, items):
            return fault(len(items))

    class BadExtractor(Extractor):
        name = "bad"

        def extract(self, picture):
            return Features(fault(3))

    with embedded(tmp_path, plugins=[BadRanker, BadMeasure, BadExtractor]) as client:
        collection = client.create_collection("c", "vectors")
        fill(collection, 5)
        for kind in "ranker", "measure":
            with refused("PLUGIN_FAILED", f"{kind} 'bad'") as caught:
                collection.search(like=Id("00000"), **{kind: "bad"})
            assert isinstance(caught.value, ServerError)
            assert "secret" not in str(caught.value)
        assert "extractor 'bad'" in client.create_collection("p", "bad").add([Item("a", png(1))]).failed[0].reason
        assert len(collection.search(like=Id("00000"))) == 4
