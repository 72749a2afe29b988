import numpy as np
import pytest
from pydantic import Field, create_model

from lookalike import Id, Item, ServerError
from lookalike_server import embedded
from lookalike_server.api import Extractor, Features, Measure, Ranker, Ranking, RefusalError, Reranker
from lookalike_server.engine.plugins.registry import Registry
from tests.support.making import fill, ids, png, refused
from tests.support.processes import install
from tests.support.swatch import Swatch


def test_built_ins_come_through_entry_points_with_their_options(client):
    plugins = {(plugin.kind, plugin.name): plugin for plugin in client.plugins()}
    assert {("extractor", "dino"), ("measure", "l1"), ("preset", "vectors"), ("backend", "lmdb")} <= plugins.keys()
    assert plugins["ranker", "knn"].source == "lookalike_plugins.rankers"
    assert plugins["ranker", "knn"].options["negative_weight"]["maximum"] == 1
    assert client.plugins().problems == []


BROKEN = {
    "import no_such_module": "no_such_module",
    "raise SystemExit(3)": "SystemExit",
    "def lookalike_rankers(): return []": "@hookimpl",
    "@hookimpl\ndef lookalike_ranker(): return []": "lookalike_ranker",
    "@hookimpl\ndef lookalike_measures(): 1 / 0": "ZeroDivisionError",
    "@hookimpl\ndef lookalike_rankers(): return Knn": "return a list",
    "class R(Knn): pass": "'knn' is taken",
    "class R(Ranker): name = 'r'": "does not define rank",
    "class R(Knn): name, serves = 'r', None": "R.serves",
    "class R(Knn): name, serves = 'r', 'like'": "R.serves",
    "class R(Knn):\n name = 'r'\n class Options: k = 1": "R.Options",
    "class R(Knn):\n name = 'r'\n class Options(Knn.Options, arbitrary_types_allowed=True): k: Knn": "in JSON",
}


def test_broken_packages_are_named_and_skipped(tmp_path, monkeypatch):
    head = "from lookalike_server.api import *\nfrom lookalike_plugins.rankers.knn import Knn\n"
    for number, code in enumerate(BROKEN):
        hook = "\n@hookimpl\ndef lookalike_rankers(): return [R]" if code.startswith("class") else ""
        install(tmp_path / "site", f"broken{number:02}", f"broken{number:02}")
        (tmp_path / f"site/broken{number:02}.py").write_text(head + code + hook)
    monkeypatch.syspath_prepend(tmp_path / "site")
    with embedded(tmp_path / "data") as client:
        collection = client.create_collection("c", "vectors")
        fill(collection, 2)
        assert ids(collection.search(like=Id("00000"), ranker="knn")) == ["00001"]
        with refused("UNKNOWN_PLUGIN", "were skipped"):
            collection.search(like=Id("00000"), ranker="r")
        problems = client.plugins().problems
    for number, (cause, problem) in enumerate(zip(BROKEN.values(), problems, strict=True)):
        assert f"broken{number:02}" in problem
        assert cause in problem


def reranker(**members):
    return type("R", (Reranker,), {"name": "r", "rerank": lambda self, query, candidates: None, **members})


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        *(({"name": name}, "R.name") for name in ("a.b", "a+b", "a,b", "none")),
        *(({"depth": depth}, "R.depth") for depth in (0, 2.5, "50")),
        *(({"gives_arrays": arrays}, "R.gives_arrays") for arrays in (["a"], {"a": 1}, {"": "1"})),
        ({"gives_arrays": {"a": "1"}}, "define extract_arrays"),
        ({"serves": ()}, "R.serves"),
        ({"Options": create_model("O", __base__=Reranker.Options, k=(int, Field(1, alias="a.k")))}, "a dot"),
    ],
)
def test_a_reranker_that_is_declared_wrongly_is_refused(members, cause):
    with pytest.raises(RefusalError, match=cause):
        Registry([reranker(**members)], {})


@pytest.mark.parametrize("declared", [("absent",), "model"])
def test_weights_options_name_options(declared):
    options = create_model("O", __base__=Extractor.Options, model=(str, ""))
    with pytest.raises(RefusalError, match="weights_options"):
        Registry([type("E", (Swatch,), {"Options": options, "weights_options": declared})], {})


def test_settings_can_replace_the_rerankers_of_an_installed_preset_and_nothing_else():
    plain = Registry([], {})
    amended = {"classic": {"rerankers": ["r"]}, "hog": {"rerankers": []}, "dino": {"rerankers": [], "measure": "l1"}}
    registry = Registry([reranker(depth=None)], amended)
    for name, rerankers in ("classic", ("r",)), ("hog", ()):
        assert registry.presets[name] == plain.presets[name].model_copy(update={"rerankers": rerankers})
    assert registry.presets["dino"] == plain.presets["dino"]
    (problem,) = registry.problems
    assert "'dino' is taken" in problem


def test_rerankers_for_a_misspelt_preset_make_no_new_one():
    registry = Registry([], {"dinov2": {"rerankers": ["copies"]}, "own": {"parts": [], "rerankers": ["copies"]}})
    assert ("dinov2" in registry.presets.plugins, "own" in registry.presets.plugins) == (False, True)
    (problem,) = registry.problems
    assert "presets.dinov2" in problem
    assert "needs `parts`" in problem


def test_a_reranker_that_is_named_as_a_ranker_is_pointed_to_rerank():
    with pytest.raises(RefusalError, match="That is a reranker: name it in `rerank`"):
        Registry([], {}).rankers["copies"]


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
