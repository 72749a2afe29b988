import json

import numpy as np
import pytest
from PIL import Image

from lookalike_plugins.rerankers.geometry import Geometry
from lookalike_server.api import Reranker
from lookalike_server.cli.main import run
from lookalike_server.evaluation import evaluate
from lookalike_server.evaluation.datasets import read_dataset
from lookalike_server.evaluation.metrics import average_precision
from tests.support import swatch
from tests.support.layouts import poster
from tests.support.making import refused

SWATCH = {"preset": "swatch", "plugins": [swatch]}


@pytest.fixture
def table(tmp_path):
    """Items 0 to 3, of which 3 is a distractor. Of the queries, 0 to 2 have a right item, and 3 matches a wrong one."""
    rows = ["path,labels,Role"]
    for n in range(5):
        poster(n).rotate(12, Image.Resampling.BICUBIC).save(tmp_path / f"q{n}.png")
        poster(n).save(tmp_path / f"i{n}.png")
        label = n if n < 3 else ""
        rows += [f"q{n}.png,{label},Query", f"i{n}.png,{label},item"]
    (tmp_path / "labels.csv").write_text("\n".join(rows[:-1]))
    return tmp_path / "labels.csv"


def by_id(report, method, figure):
    return dict(zip((query for (query,) in report.queries), report.results[method].by_query[figure], strict=True))


def test_roles_choose_the_protocol_and_only_methods_that_verify_get_its_figures(table):
    report = evaluate(table, ["auto", "auto:rerank=none", "knn:rerank=geometry", "knn:rerank=copies"], **SWATCH)
    assert (report.protocol, report.items, report.unlabelled, len(report.queries)) == ("queries", 4, 1, 5)
    assert [len(result.figures) for result in report.results.values()] == [4, 2, 4, 2, 2]
    for figure in "top-1", "mAP", "verified":
        assert by_id(report, "auto", figure) == {"q0.png": 1, "q1.png": 1, "q2.png": 1, "q3.png": None, "q4.png": None}
    assert [query for query, wrong in by_id(report, "auto", "falsely").items() if wrong] == ["q3.png"]
    assert report.results["auto"].figures["falsely"].mean == 0.2
    assert list(report.results["average_vector"].differences) == ["top-1", "mAP"]


def test_a_damaged_query_is_reported_and_left_out(table, capsys):
    (table.parent / "q0.png").write_text("no picture")
    file = table.parent / "report.json"
    assert run(["eval", str(table), "--preset", "correlogram_l1", "--json", str(file)]) == 1
    said = capsys.readouterr()
    assert "failed, and left out: q0.png" in said.err
    assert said.out.splitlines()[2].split()[:5] == ["method", "top-1", "mAP", "verified", "falsely"]
    assert said.out.splitlines()[4].split().count("-") == 2
    assert len(json.loads(file.read_text())["queries"]) == 4


def test_vectors_take_roles_too(tmp_path):
    angles = np.array([0, 0.2, 0.4, 0.01, 0.39])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    np.savez(tmp_path / "set.npz", vectors=vectors, labels=list("abaab"), roles=["item"] * 3 + ["query"] * 2)
    report = evaluate(tmp_path / "set.npz", "knn")
    assert list(report.results["knn"].figures) == ["top-1", "mAP"]
    assert by_id(report, "knn", "top-1") == {"3": 1, "4": 0}
    assert by_id(report, "knn", "mAP") == pytest.approx({"3": (1 + 2 / 3) / 2, "4": 1 / 2})


def test_average_precision_counts_what_was_missed_as_far_as_the_depth_could_hold_it():
    assert average_precision([False, True], total=2, depth=5) == 0.25
    assert average_precision([True] * 5, total=9, depth=5) == 1


def test_a_subset_drops_the_queries_that_lose_their_answer(table):
    part = read_dataset(table).subset(2, seed=0)
    assert set(part.queries) == {item_id.replace("i", "q") for item_id in part.items} | {"q3.png", "q4.png"}


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("i0.png,a,item\nq0.png,a,probe", "Line 3 .* role 'probe'. Write query or item"),
        ("i0.png,a,item\nq0.png,a,", "Line 3 .* role ''"),
        ("i0.png,a,item\ni0.png,b,query", "both a query and an item"),
        ("q0.png,a,query\nq1.png,b,query", "only queries"),
        ("i0.png,a,item\ni1.png,b,item", "at least two queries"),
    ],
)
def test_bad_roles_are_refused_before_anything_is_extracted(table, cache, rows, words):
    table.write_text(f"path,labels,role\n{rows}")
    with refused("INVALID_ARGUMENT", words):
        evaluate(table, protocol="queries", **SWATCH)
    assert not cache.exists()


def test_no_search_has_to_make_an_items_keypoints(table, tmp_path, monkeypatch):
    class Sized(Reranker):
        name = "sized"
        gives_arrays = {"size": "1"}  # noqa: RUF012

        def extract_arrays(self, picture):
            return {"size": np.array(picture.size)}

        def rerank(self, query, candidates):
            return None

    class Variant(Geometry):
        name = "variant"

    lacking, rerank = [], Geometry.rerank

    def recording(self, query, candidates):
        lacking.extend(each is None for each in candidates.arrays(*self.gives_arrays, make=False))
        return rerank(self, query, candidates)

    monkeypatch.setattr(Geometry, "rerank", recording)
    arguments = {"preset": "swatch", "plugins": [swatch, Sized, Variant], "baselines": False, "queries": 4}
    # Leaves features without keypoints in the cache.
    (tmp_path / "bare.toml").write_text("[presets.swatch]\nrerankers = []")
    evaluate(table, config=tmp_path / "bare.toml", **arguments)
    report = evaluate(table, ["auto", "auto:rerank=sized+geometry"], **arguments)
    assert not any(result.problem for result in report.results.values())
    assert lacking
    assert not any(lacking)
    # Its array has the same name as the preset's own.
    assert evaluate(table, "auto:rerank=variant", **arguments).results["auto:rerank=variant"].figures["verified"].mean
